"""The results that a lab shares, in a folder or under a URL.

Each result is one uncompressed zip file, `results-1/FAMILY/CODE/TASK-INPUTS-REST.zip`. It holds `entry.json`, and each
output under its position in the record. Other people write these files, so nothing in them is unpickled or run.
"""

import contextlib
import os
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO

import msgspec

from contrib.digests import digest_of
from contrib.engine.base import extensions
from contrib.engine.base.masking import masked_urls
from contrib.engine.base.settings import expanded, greenpipe
from contrib.engine.state import stamps
from contrib.engine.state.entries import Record, Stamped, Use
from contrib.engine.state.kept_store import files_of
from contrib.errors import UserError
from contrib.files import make_parent, whole_file

_FORMAT = "results-1"
_ENTRY = "entry.json"
_LARGEST_ENTRY = 64 << 20
DAMAGE = (OSError, EOFError, RuntimeError, UserError, ValueError, KeyError, zipfile.BadZipFile, msgspec.DecodeError)
"""What reading a damaged or half-written result can raise."""


class Entry(msgspec.Struct):
    record: Record
    uses: list[Use]
    folder: str
    """Where the project lay."""
    home: str
    """The home folder of the person who made it."""


def _task_part(key: str) -> str:
    return digest_of(key)[:16]


def _start_of_name(key: str, inputs: list[Stamped]) -> str:
    return f"{_task_part(key)}-{digest_of(inputs)[:16]}"


class SharedStore:
    def __init__(self, place: str) -> None:
        self.shown = masked_urls(place)
        self._place = place.rstrip("/")
        self._top = f"{self._place}/{_FORMAT}"
        self._files = extensions.file_access()
        self._listings: dict[str, dict[str, list[str]]] = {}
        self.trouble = ""
        """Why the store could not be read. A run then goes on without it."""

    @classmethod
    def configured(cls) -> "SharedStore | None":
        place = expanded(greenpipe().shared_results, "[greenpipe] shared_results")
        if not place:
            return None
        if "://" not in place and not os.path.isdir(place):
            raise UserError(f"shared_results = {place}: there is no such folder. Make it first, or give an s3:// URL.")
        return cls(place)

    def locations(self, family: str, code: str, key: str, inputs: list[Stamped]) -> list[str]:
        """Return where results of this task from these inputs lie, the newest first."""
        folder = f"{self._top}/{family}/{code}"
        if folder not in self._listings:
            self._listings[folder] = {}
            for location in self._listed(folder):
                start = os.path.basename(location).rpartition("-")[0]
                self._listings[folder].setdefault(start, []).append(location)
        return self._listings[folder].setdefault(_start_of_name(key, inputs), [])

    def _listed(self, folder: str) -> list[str]:
        if self.trouble:
            return []
        try:
            found = self._files.list_files(folder)
        except FileNotFoundError:
            return []
        except (OSError, UserError) as error:
            self.trouble = str(error)
            return []
        return [entry.location for entry in sorted(found, key=lambda entry: entry.modified, reverse=True)]

    def location_for(self, entry: Entry) -> str:
        record = entry.record
        rest = digest_of([sorted(record.facts.items()), record.reads, entry.uses])[:16]
        return f"{self._top}/{record.family}/{record.code}/{_start_of_name(record.key, record.inputs)}-{rest}.zip"

    def _neighbours(self, record: Record) -> list[str]:
        return self.locations(record.family, record.code, record.key, record.inputs)

    def has(self, entry: Entry) -> bool:
        return os.path.basename(self.location_for(entry)) in map(os.path.basename, self._neighbours(entry.record))

    def pass_over(self, location: str) -> None:
        """This result is damaged. The one that this run makes will replace it."""
        for listing in self._listings.values():
            with contextlib.suppress(KeyError, ValueError):
                listing[os.path.basename(location).rpartition("-")[0]].remove(location)

    @contextlib.contextmanager
    def _opened(self, location: str) -> Iterator[zipfile.ZipFile]:
        with self._files.open_binary(location) as stream, zipfile.ZipFile(stream) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise zipfile.BadZipFile("a compressed member could fill the disk")
            yield archive

    def read(self, location: str) -> Entry:
        with self._opened(location) as archive, archive.open(_ENTRY) as file:
            return msgspec.json.decode(file.read(_LARGEST_ENTRY), type=Entry)

    def extract(self, location: str, position: int, folder: str) -> str:
        """Unpack one file or folder of a result inside `folder`, and return its path."""
        with self._opened(location) as archive:
            for member in archive.infolist():
                if member.filename.partition("/")[0] == str(position):
                    path = archive.extract(member, folder)
                    if member.external_attr >> 16 & stat.S_IXUSR:
                        mode = os.stat(path).st_mode
                        os.chmod(path, mode | (mode & 0o444) >> 2)
        return os.path.join(folder, str(position))

    def write(self, entry: Entry) -> None:
        with (
            self._new_file(self.location_for(entry)) as file,
            zipfile.ZipFile(file, "w", strict_timestamps=False) as archive,
        ):
            for position, (name, _) in enumerate(files_of(entry.record)):
                for path in _with_content(name):
                    _add(archive, path, str(position) + path.removeprefix(name))
            archive.writestr(_ENTRY, msgspec.json.encode(entry))

    @contextlib.contextmanager
    def _new_file(self, location: str) -> Iterator[IO[bytes]]:
        if "://" in location:
            with tempfile.NamedTemporaryFile() as draft:
                yield draft
                draft.flush()
                self._files.upload(draft.name, location)
        else:
            make_parent(location)
            with whole_file(location) as file:
                yield file

    @contextlib.contextmanager
    def with_the_rights_of_its_folder(self) -> Iterator[None]:
        """Whoever may read or write the store's folder may do the same with what is added inside this block."""
        if "://" in self._place:
            yield
            return
        before = os.umask(~os.stat(self._place).st_mode & 0o077)
        try:
            yield
        finally:
            os.umask(before)

    def results_of(self, keys: set[str]) -> list[str]:
        """Return where any result of these tasks lies, whatever its code and inputs."""
        starts = set(map(_task_part, keys))
        families = sorted({key.partition("(")[0] for key in keys})
        found = [location for family in families for location in self._listed(f"{self._top}/{family}")]
        if self.trouble:
            raise UserError(self.trouble)
        return [location for location in found if os.path.basename(location).partition("-")[0] in starts]


def _with_content(name: str) -> list[str]:
    if not os.path.isdir(name):
        return [name]
    folders = [name]
    files = [path for path, _ in stamps.walk(name, folders)]
    return [*folders, *files]


def _add(archive: zipfile.ZipFile, path: str, name: str) -> None:
    if os.path.isdir(path):
        archive.mkdir(name)
        return
    member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
    with open(path, "rb") as source, archive.open(member, "w") as copy:
        shutil.copyfileobj(source, copy, 1 << 20)
