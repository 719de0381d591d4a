"""Servers with real folders. An upload goes into a hidden folder beside its place, and is then renamed."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from contrib.digests import digest_of
from contrib.engine.state import stamps
from contrib.errors import UserError
from contrib.files import STAGING_PREFIX
from contrib.storage import servers
from contrib.storage.store import Entry, Store


def _staging(url: str) -> str:
    """Each output has its own folder, so an upload finds what a killed one left without listing its neighbours."""
    parent, _, name = url.rpartition("/")
    return f"{parent}/{STAGING_PREFIX}{digest_of(name)[:16]}"


class RenamingStore(Store):
    can_write = True

    def make_folders(self, url: str) -> None:
        raise NotImplementedError

    def put(self, path: str, url: str) -> None:
        raise NotImplementedError

    def put_each(self, files: Mapping[str, str]) -> None:
        """`files` has the URL for each path."""
        list(servers.several_at_once(lambda path: self.put(path, files[path]), files, self.parallel))

    def rename(self, old: str, new: str) -> None:
        """Replaces a file that is there."""
        raise NotImplementedError

    def remove_file(self, url: str) -> None:
        raise NotImplementedError

    def remove_empty_folder(self, url: str) -> None:
        raise NotImplementedError

    def contents(self, url: str) -> list[Entry]:
        """Like `children`, but a link to a folder counts as a file."""
        return list(self.children(url))

    def _found(self, url: str) -> Entry | None:
        try:
            return self.stat(url)
        except FileNotFoundError:
            return None

    def send(self, path: str, url: str, tag: str) -> Any:
        staged = f"{_staging(url)}/{tag}"
        self.make_folders(_staging(url))
        self._empty(_staging(url))
        files, folders = [path], list[str]()
        if os.path.isdir(path):
            folders.append(path)
            files = [file for file, _ in stamps.walk(path, folders)]
        for folder in folders:
            self.make_folders(staged + folder[len(path) :])
        self.put_each({file: staged + file[len(path) :] for file in files})
        return {"is_folder": os.path.isdir(path), "begun": False}

    def commit(self, url: str, tag: str, sent: Any) -> None:
        staged = f"{_staging(url)}/{tag}"
        if sent["begun"] and not self._found(staged):
            return  # the rename took place, and its answer was lost
        old = self._found(url)
        if old and old.is_folder and not sent["is_folder"]:
            raise UserError(f"{url} is a folder. Remove it, or declare it a directory().")
        if old and sent["is_folder"] and self.stat(staged):
            self.rename(url, staged + ".replaced")
        sent["begun"] = True
        self.rename(staged, url)

    def discard(self, url: str, tag: str) -> None:
        self._empty(_staging(url), only=tag)
        self.remove_empty_folder(_staging(url))

    def _empty(self, folder: str, only: str = "") -> None:
        for entry in self.contents(folder):
            if not only or entry.location.removesuffix(".replaced") == f"{folder}/{only}":
                with contextlib.suppress(FileNotFoundError):
                    self._remove(entry)

    def _remove(self, entry: Entry) -> None:
        if entry.is_folder:
            self._empty(entry.location)
            self.remove_empty_folder(entry.location)
        else:
            self.remove_file(entry.location)

    def erase(self, url: str) -> None:
        self.remove(url)
        staging = self._found(_staging(url))
        if staging:
            self._remove(staging)

    def remove(self, url: str) -> None:
        entry = self._found(url)
        if entry and entry.is_folder:  # set aside first, so that nobody sees half of it
            self.make_folders(_staging(url))
            self.rename(url, f"{_staging(url)}/removed")
            self.discard(url, "removed")
        elif entry:
            self.remove_file(url)
