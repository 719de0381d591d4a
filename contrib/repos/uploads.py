"""Storing local files, URLs and streams as a tree, ready to be laid over a commit."""

import functools
import io
import json
import os
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

from contrib.errors import UserError
from contrib.repos.addresses import Parts, check_depth, check_file_name, joined, split_path
from contrib.repos.objects import SMALL, THREADS, Entry, Objects
from contrib.repos.splitting import Split, piece_name
from contrib.repos.trees import Draft, Trees, folder_in

Source = str | os.PathLike[str] | bytes | BinaryIO
_MOST_UNDER_WAY = 256


def _servers() -> Any:
    import contrib.public  # noqa: F401  it tidies the servers' sections of luigi.cfg
    from contrib.storage import access

    return access


def _opened(location: str) -> BinaryIO:
    if "://" not in location:
        return open(location, "rb")
    stream: BinaryIO = _servers().open_binary(location)
    return stream


def read_source(location: str) -> bytes:
    with _opened(location) as file:
        return file.read()


def upload_to(path: str, url: str) -> None:
    access = _servers()
    if not access.is_remote(url):
        raise UserError(f"{url} is not a URL that greenpipe knows.")
    access.upload(path, url)


def listed_sources(location: str) -> list[str]:
    """Return the paths and URLs in a list, one on each line. `-` is standard input."""
    data = sys.stdin.buffer.read() if location == "-" else read_source(location)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise UserError(f"{location}: not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{location}: not a list of paths and URLs. To store the file itself, use -f.")
    if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
        raise UserError(f"{location} lists no file.")
    return lines


def _own_path(location: str) -> str:
    if "://" not in location:
        return os.path.normpath(location)
    return unquote(urlsplit(location).path) if location.startswith("http") else "/".join(location.split("/")[3:])


def _places(location: str, target: str, *, is_alone: bool) -> tuple[Parts, Parts]:
    """Return the path that a source gets if it is a file, and the path that it gets if it is a folder."""
    if not location:
        raise UserError("A source's name is empty.")
    if location.startswith("repo://"):
        raise UserError(f"{location} is already in a repo. Use `copy file`.")
    own = _own_path(location)
    if target and is_alone:
        folder = split_path(target)
        if target.endswith("/") or not folder:
            return split_path(f"{target}/{os.path.basename(own)}"), folder
        return folder, folder
    if own.split("/")[0] == "..":
        raise UserError(f"{location}: a path in a repo cannot contain '..'. Put it alone, to repo@branch:/path.")
    parts = split_path(f"{target}/{own}")
    return parts, parts


def _as_stream(source: bytes | BinaryIO) -> BinaryIO:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise UserError(f"A source is a path, a URL, bytes or a binary stream, not {type(source).__name__}.")
    return source


class Upload:
    """With the store's own objects, use it inside `holding_objects`.

    `placeholders` has the real paths of empty files that stand for stored ones.
    """

    def __init__(self, objects: Objects, *, append: bool = False, placeholders: Mapping[str, Entry] = {}) -> None:
        self._objects = objects
        self._trees = Trees(objects)
        self._append = append
        self._placeholders = placeholders
        self.folders: dict[Parts, str] = {}
        """The source of each folder that was added whole."""
        self._store = os.path.realpath(objects.store)
        self._draft: Draft = {}
        self._pool = ThreadPoolExecutor(THREADS)
        self._under_way: list[tuple[Draft, str, Future[Entry | bytes]]] = []

    def __enter__(self) -> "Upload":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._objects.is_abandoned = True
        self._pool.shutdown(cancel_futures=True)
        self._objects.is_abandoned = False

    def tree(self) -> Entry:
        self._collect()
        return self._trees.stored(self._draft)

    def only(self, path: str) -> Entry:
        """Store one local file or folder, and give its own entry."""
        if os.path.isdir(path):
            self.add_local(path, ())
            return self.tree()
        return self._objects.settled(self._take(path))

    def _collect(self) -> None:
        for folder, name, future in self._under_way:
            folder[name] = self._objects.settled(future.result())
        self._under_way = []

    def _start(self, folder: Draft, parts: Parts, take: Callable[[str], Entry | bytes], location: str) -> None:
        """Store a large file or a URL in the background."""
        if parts[-1] in folder:
            self._place(folder, parts, self._objects.settled(take(location)))
            return
        folder[parts[-1]] = Entry(b"", 0)
        self._under_way.append((folder, parts[-1], self._pool.submit(take, location)))
        if len(self._under_way) == _MOST_UNDER_WAY:
            self._collect()

    def add_all(self, target: str, sources: Sequence[Source], *, recursive: bool, split: Split | None = None) -> None:
        """One source takes the target as its name. Several keep their own paths, under the target."""
        for source in sources:
            if isinstance(source, str | os.PathLike):
                location = os.fspath(source)
                file, folder = _places(location, target, is_alone=len(sources) == 1)
                if split:
                    with _opened(location) as stream:
                        self._add_pieces(stream, file, split, location)
                else:
                    self._add_location(location, file, folder if recursive else None)
                continue
            file = split_path(target)
            if len(sources) > 1 or not file:
                raise UserError("Data from standard input or memory goes alone, to a path: repo@branch:/file.")
            if split:
                self._add_pieces(_as_stream(source), file, split, "The data")
            else:
                self.add_entry(file, self._objects.add(_as_stream(source).read))

    def _add_location(self, location: str, file: Parts, folder: Parts | None) -> None:
        """`folder` is where the source goes if it is a folder. If that is None, it must be a file."""
        if "://" in location:
            self._add_url(location, file, folder)
        elif not os.path.isdir(location):
            with open(location, "rb", buffering=0) as opened:  # a pipe will do, as in -f <(command)
                if stat.S_ISREG(os.fstat(opened.fileno()).st_mode):
                    self.add_local(location, file)
                else:
                    self.add_entry(file, self._objects.add(opened.read))
        elif folder is None:
            raise UserError(f"{location} is a folder. Pass -r to put all that is in it.")
        else:
            self.folders[folder] = location
            self.add_local(location, folder)

    def _add_pieces(self, stream: BinaryIO, parts: Parts, split: Split, name: str) -> None:
        if parts in self.folders:
            raise UserError(f"Two of the sources would be stored as {joined(parts)}.")
        self.folders[parts] = name
        for number, piece in enumerate(split.pieces(stream, name)):
            self.add_bytes((*parts, piece_name(number)), piece)

    def add_bytes(self, parts: Parts, content: bytes) -> None:
        self.add_entry(parts, self._objects.add(io.BytesIO(content).read))

    def _add_url(self, url: str, file: Parts, folder: Parts | None) -> None:
        access = _servers()
        found = access.stat(url) if folder is not None else None
        if found and found.is_folder and folder is not None:
            self.folders[folder] = url
            names = [entry.location for entry in access.list_files(url)]
            places = {name: split_path(f"{joined(folder)}/{name.removeprefix(url.rstrip('/'))}") for name in names}
        else:
            places = {url: file}
        for location, parts in places.items():
            self._start(self._folder_for(parts), parts, self._fetch, location)

    def _fetch(self, url: str) -> Entry | bytes:
        with _opened(url) as stream:
            return self._objects.taken(stream.read)

    def _folder_for(self, parts: Parts) -> Draft:
        if not parts:
            raise UserError("A file needs a name. Give a path: repo@branch:/file.")
        check_depth(len(parts), joined(parts))
        return folder_in(self._draft, parts[:-1])

    def add_entry(self, parts: Parts, entry: Entry) -> None:
        for inner, file in self._trees.files(entry, parts):
            self._place(self._folder_for(inner), inner, file)

    def _place(self, folder: Draft, parts: Parts, entry: Entry) -> None:
        if parts[-1] in folder:
            self._collect()
            other = folder[parts[-1]]
            if isinstance(other, dict) or not (self._append or other == entry):
                raise UserError(f"Two of the sources would be stored as {joined(parts)}.")
            entry = self._objects.concatenate(other, entry) if self._append else entry
        folder[parts[-1]] = entry

    def add_local(self, path: str, parts: Parts) -> None:
        """Add a file, or a folder with all that is in it. Symbolic links are followed."""
        if os.path.isdir(path):
            self._add_folder(path, parts, ())
        else:
            self._add_file(path, self._folder_for(parts), parts)

    def _add_folder(self, path: str, parts: Parts, above: tuple[str, ...]) -> None:
        if (real := os.path.realpath(path)) == self._store:
            return
        if real in above:
            raise UserError(f"{path} is a symbolic link to a folder that contains it.")
        folder = folder_in(self._draft, parts)
        with os.scandir(path) as listing:
            items = sorted(listing, key=os.DirEntry.inode)  # as they lie on the disk
        for item in items:
            check_file_name(item.name, item.path)
            check_depth(len(parts) + 1, item.path)
            if item.is_file():
                self._add_file(item.path, folder, (*parts, item.name))
            elif item.is_dir():
                self._add_folder(item.path, (*parts, item.name), (*above, real))
            else:
                raise UserError(f"{item.path} is a broken link, a pipe or a device, which cannot be stored.")

    def _add_file(self, path: str, folder: Draft, parts: Parts) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            size = os.fstat(descriptor).st_size
            if size > SMALL:
                self._start(folder, parts, self._take, path)
            elif size == 0 and self._placeholders and os.path.realpath(path) in self._placeholders:
                self._place(folder, parts, self._placeholders[os.path.realpath(path)])
            else:
                self._place(folder, parts, self._objects.add(functools.partial(os.read, descriptor)))
        finally:
            os.close(descriptor)

    def _take(self, path: str) -> Entry | bytes:
        with open(path, "rb", buffering=0) as file:
            before = os.fstat(file.fileno())
            if before.st_size <= SMALL:
                return self._objects.taken(file.read)
            entry = self._objects.add_large(file)
            if (entry.size, os.fstat(file.fileno()).st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise UserError(f"{path} changed while it was being stored. Try again once nothing writes to it.")
        return entry
