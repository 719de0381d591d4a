"""An artifact is the engine's view of a Luigi target. The engine can stamp it, stage it and publish it.

Local targets are handled here. Another kind of target can give its own artifact from an `artifact(external=...)`
method. Of any other target we know only whether it exists.
"""

import copy
import os
import shutil
import stat
import time
from collections.abc import Callable, Hashable
from typing import Any

import luigi

from contrib.digests import digest_of
from contrib.engine.base.naming import file_name
from contrib.engine.outputs import staging
from contrib.engine.state import file_view, leftovers, stamps
from contrib.engine.state.entries import Hash
from contrib.engine.state.journal import Journal
from contrib.errors import UserError
from contrib.files import STAGING_PREFIX, remove_path

Look = tuple[str | None, Hashable]
"""A stamp (None when absent), and a version that also differs after a change that was undone."""
ABSENT: Look = (None, None)
LEFT_OUT = "left out"
"""This stands for the result of `seal` if the task has not written an optional output."""


class Artifact:
    """A target that can only say whether it exists. Tasks write it in place."""

    tracked = False
    """Whether the stamp follows the content."""
    dispensable = False
    """It is a temporary output that is never deleted."""
    admits_others = False
    """It is a folder inside which other tasks may write."""
    _reuse: tuple[float, Look] = (0, ABSENT)

    def __init__(self, name: str, target: Any) -> None:
        self.name = name
        self.target = target
        self.temporary: bool = getattr(target, "temporary", False)
        self.protected: bool = getattr(target, "protected", False)
        self.optional: bool = getattr(target, "optional", False)

    def exists(self) -> bool:
        return bool(self.target.exists())

    def look(self, journal: Journal) -> Look:
        return ("exists", None) if self.exists() else ABSENT

    def expire(self) -> None:
        """Make the next look a new one."""
        self._reuse = (0, ABSENT)

    @property
    def is_looked_at_sparingly(self) -> bool:
        return self._reuse[0] > 0

    def _sparingly(self, look: Callable[[], Look]) -> Look:
        """Reuse a costly look for a while, or 10,000 readers of a 10,000-file folder would each walk it."""
        began = time.monotonic()
        if began >= self._reuse[0]:
            seen = look()
            self._reuse = (began + 30 * (time.monotonic() - began), seen)
        return self._reuse[1]

    def stage(self, tag: str) -> Any:
        """In the task's process: the target that `run()` writes, private to the attempt `tag`."""
        return self.target

    def seal(self, tag: str) -> str | None:
        """In the task's process: a note for `publish` (a digest, or empty), or None if nothing was written."""
        return "" if self.exists() else None

    def publish_sidecars(self, tag: str, sealed: str, is_taken: Callable[[str], bool]) -> None:
        """In the driver, before `publish`: put in place what `seal` sent along with the output."""

    def publish(self, tag: str, sealed: str, journal: Journal) -> str | None:
        """In the driver: put the staged output in place, whole, and give its stamp."""
        return self.look(journal)[0]

    def leave_out(self, tag: str) -> None:
        """In the driver: the task has left this optional output out, so remove what an earlier run has made."""
        if self.exists():
            self.remove()

    def discard(self, tag: str) -> None:
        """Remove whatever the attempt staged."""

    def undo(self, tag: str) -> None:
        """The attempt has failed, and may have been killed at any point."""
        self.discard(tag)

    def remove(self) -> None:
        self.target.remove()


def signature(path: str) -> str | None:
    """Describe a file or folder in a way that is cheap, and is the same on every host that sees the same."""
    try:
        status = file_view.fresh_stat(path)
        return _signature(list(stamps.walk(path)) if stat.S_ISDIR(status.st_mode) else [(path, status)])
    except OSError:
        return None


def _signature(files: stamps.Listing) -> str:
    size = sum(status.st_size for _, status in files)
    return f"{len(files)} {size} {sum(status.st_mtime_ns for _, status in files)}"


class LocalArtifact(Artifact):
    """A file or a folder."""

    tracked = True
    is_unhashed = False
    """It is bulk data, and at the last look some of it had no digest."""
    file_count = 0
    _folder_signature: str | None = None

    def __init__(self, target: Any, external: bool) -> None:
        name = file_name(target.path)
        super().__init__(target.path if name == target.path else name, target)  # one string serves both
        self._external = external
        self.size: int | None = None
        """Its size when it was last looked at or published, if it is a file."""
        self._mtime = 0

    def exists(self) -> bool:
        return file_view.exists(self.name)

    @property
    def last_signature(self) -> str | None:
        """Its `signature` when it was last looked at."""
        return self._folder_signature if self.size is None else f"1 {self.size} {self._mtime}"

    def look(self, journal: Journal) -> Look:
        self.size = None
        try:
            status = file_view.fresh_stat(self.name)
            if stat.S_ISDIR(status.st_mode):
                return self._sparingly(lambda: self._look_inside(journal))
            self.size, self._mtime = status.st_size, status.st_mtime_ns
            if self._external and status.st_size > stamps.BULK_BYTES:
                return self._bulk_stamps(journal, [(self.name, status)])[self.name], None
            return stamps.content_stamp(journal, self.name, status), (status.st_mtime_ns, status.st_ino)
        except (FileNotFoundError, NotADirectoryError):
            self._folder_signature = None
            return ABSENT

    def _bulk_stamps(self, journal: Journal, files: stamps.Listing) -> dict[str, str]:
        found = stamps.bulk_stamps(journal, files)
        known = journal.hashes
        self.is_unhashed = not all(name in known and stamps.describes(known[name], status) for name, status in files)
        return found

    def _look_inside(self, journal: Journal) -> Look:
        folders: list[str] = []
        files = list(stamps.walk(self.name, folders))
        if self._external and sum(status.st_size for _, status in files) > stamps.BULK_BYTES:
            found = self._bulk_stamps(journal, files)
        else:
            found = {name: stamps.content_stamp(journal, name, status) for name, status in files}
        found.update(dict.fromkeys(folders, "folder"))
        self.file_count = len(files)
        self._folder_signature = _signature(files)
        return stamps.combined(found), sum(status.st_mtime_ns for _, status in files)

    def staging_folder(self, tag: str) -> str:
        return leftovers.staging_folder(self.name, tag)

    def staged_path(self, tag: str) -> str:
        head, slash, base = self.name.rpartition("/")
        return f"{head}{slash}{STAGING_PREFIX}{tag}/{base}"

    def stage(self, tag: str) -> Any:
        staged = copy.copy(self.target)
        staged.path = self.staged_path(tag)
        if os.path.isabs(self.target.path):  # some targets take a relative path from a folder of their own
            staged.path = os.path.abspath(staged.path)
        try:
            _make_folder(staged.path if getattr(staged, "directory", False) else staged.path.rpartition("/")[0])
        except OSError as error:
            raise UserError(f"it cannot write {self.name}: {error.strerror}.") from None
        if getattr(staged, "marker", False):
            open(staged.path, "w").close()
        return staged

    def seal(self, tag: str) -> str | None:
        path = self.staged_path(tag)
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            return None
        if stat.S_ISREG(status.st_mode):
            return staging.sealed_file(path, status.st_size)
        for inner in list(staging.entries(path)):
            if os.path.islink(inner):
                staging.repoint(inner)
            elif os.path.isfile(inner) and (size := os.path.getsize(inner)) < 1 << 20:
                staging.sealed_file(inner, size)
        return ""

    def hashes_inside(self, tag: str) -> list[Hash]:
        """In a cluster job: hash the files of a staged folder, so that the login node need not read them."""
        path = self.staged_path(tag)
        if os.path.islink(path) or not os.path.isdir(path):
            return []
        return [
            stamps.new_hash(self.name + file.removeprefix(path), status, stamps.hash_file(file))
            for file, status in stamps.walk(path)
            if stat.S_ISREG(status.st_mode) and file.isprintable()
        ]

    def is_foreign(self, made: str | None, journal: Journal) -> bool:
        """Say whether this is a folder that is not as a task made it."""
        self.expire()
        if os.path.islink(self.name) or not os.path.isdir(self.name) or self.look(journal)[0] == made:
            return False
        if not getattr(self.target, "directory", False) and made is None and os.listdir(self.name):
            raise UserError(f"{self.name} is a folder that no task made. Remove it, or declare it a directory().")
        return True

    def replaced_path(self) -> str:
        """Return where the last result lies while an attempt makes the next."""
        return self.name

    def keep_lost_files(self, tag: str) -> str | None:
        """Save the files of the last result that the new one lacks. Return the place where they are now."""
        old, place = self.replaced_path(), f"{self.name}.kept-{tag}"
        files = (path for path in staging.entries(old) if os.path.islink(path) or os.path.isfile(path))
        lost = [path for path in files if not os.path.lexists(self.staged_path(tag) + path.removeprefix(old))]
        staging.keep(lost, old, place)
        return place if lost else None

    def publish(self, tag: str, sealed: str, journal: Journal) -> str | None:
        self._move_into_place(tag, sealed)
        if self.protected:
            self.set_writable(False)
        self.expire()
        if not sealed:
            return self.look(journal)[0]
        status = os.stat(self.name)
        self.size, self._mtime = status.st_size, status.st_mtime_ns
        stamps.remember(journal, self.name, status, sealed)
        return sealed

    def _move_into_place(self, tag: str, sealed: str) -> None:
        staged = self.staged_path(tag)
        if os.path.isdir(self.name) or (not sealed and os.path.lexists(self.name)):
            # A folder cannot be renamed over: set the old one aside, to go with the staging folder.
            self.set_writable(True)
            os.rename(self.name, os.path.join(os.path.dirname(staged), "." + os.path.basename(staged)))
        os.replace(staged, self.name)

    def set_writable(self, writable: bool) -> None:
        for path in staging.entries(self.name):
            status = os.lstat(path)
            if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:  # a hard link shares its mode with an input
                continue
            if writable:
                os.chmod(path, status.st_mode | 0o200)
            else:
                os.chmod(path, status.st_mode & ~0o222)

    def discard(self, tag: str) -> None:
        try:
            os.rmdir(self.staging_folder(tag))
        except OSError:
            shutil.rmtree(self.staging_folder(tag), ignore_errors=True)

    def remove(self) -> None:
        remove_path(self.name)
        self.expire()


class InPlaceArtifact(LocalArtifact):
    """A file or folder that its task writes at its real path. It counts as absent until the task has succeeded."""

    def exists(self) -> bool:
        return super().exists() and not leftovers.is_open(self.name)

    def look(self, journal: Journal) -> Look:
        seen = super().look(journal)
        return ABSENT if leftovers.is_open(self.name) else seen

    def staged_path(self, tag: str) -> str:
        return self.name

    def replaced_path(self) -> str:
        return leftovers.previous_path(self.name)

    def stage(self, tag: str) -> Any:
        try:
            os.makedirs(self.staging_folder(tag), exist_ok=True)
            leftovers.open_in_place(self.name, tag)
        except OSError as error:
            raise UserError(f"it cannot write {self.name}: {error.strerror}.") from None
        return self.target

    def seal(self, tag: str) -> str | None:
        if getattr(self.target, "marker", False):
            open(self.name, "a").close()
        if not os.path.lexists(self.name):
            return None
        is_plain_file = os.path.isfile(self.name) and not os.path.islink(self.name)
        return stamps.hash_file(self.name) if is_plain_file else ""

    def _move_into_place(self, tag: str, sealed: str) -> None:
        leftovers.close_in_place(self.name)

    def leave_out(self, tag: str) -> None:
        leftovers.close_in_place(self.name)

    def undo(self, tag: str) -> None:
        file_view.refresh_folder(os.path.dirname(self.name))
        leftovers.undo_in_place(self.name, tag)
        self.discard(tag)


def _make_folder(path: str) -> None:
    if not os.path.isdir(path):  # on NFS the cache answers this, and a needless mkdir would ask the server
        os.makedirs(path, exist_ok=True)


class Derived(Artifact):
    """Several stamps combined into one, so that n readers do not each store n stamps."""

    def __init__(self, name: str, looks: Callable[[], list[tuple[str, Look]]]) -> None:
        super().__init__(name, None)
        self._looks = looks

    def look(self, journal: Journal) -> Look:
        def together() -> Look:
            looks = self._looks()
            return digest_of([(name, stamp) for name, (stamp, _) in looks]), digest_of(looks)

        return self._sparingly(together)


def artifact_of(target: Any, *, external: bool = False) -> Artifact:
    if hasattr(target, "artifact"):
        made: Artifact = target.artifact(external=external)
        return made
    if isinstance(target, luigi.LocalTarget):
        is_in_place = getattr(target, "in_place", False) and not external
        return InPlaceArtifact(target, external) if is_in_place else LocalArtifact(target, external)
    if not isinstance(target, luigi.Target):
        raise UserError(f"output() gave {target!r}, which is not a target. Wrap a path in luigi.LocalTarget().")
    place = getattr(target, "path", None) or getattr(target, "update_id", "")
    is_own_kind = not type(target).__module__.startswith("luigi.") and not hasattr(target, "fs")
    if external and is_own_kind and isinstance(place, str | os.PathLike) and os.path.exists(place) and target.exists():
        return LocalArtifact(target, external)
    return Artifact(f"{type(target).__name__}:{place}", target)
