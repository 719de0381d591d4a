"""repo:// as one of the servers that `contrib.storage.access` reads and writes."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from contrib.engine.worker import attempt
from contrib.errors import UserError
from contrib.repos import views
from contrib.repos.objects import Entry
from contrib.repos.uploads import Upload
from contrib.storage import store


def _described(url: str, entry: Entry) -> store.Entry:
    return store.Entry(url, entry.size, entry.stamp, entry.is_folder)


def _existing(url: str) -> Entry:
    if entry := views.entry_at(url):
        return entry
    raise store.Missing(f"{url} does not exist.")


def _message() -> str:
    return f"From {attempt.current.order.key}" if attempt.current else ""


class RepoStore(store.Store):
    parallel = 1
    can_write = True

    def stat(self, url: str) -> store.Entry | None:
        return _described(url, entry) if (entry := views.entry_at(url)) else None

    def children(self, url: str) -> Iterator[store.Entry]:
        folder = _existing(url)
        if folder.is_folder:
            for name, entry in views.database().trees.children(folder).items():
                yield _described(f"{url}/{name}", entry)

    def walk(self, url: str) -> Iterator[store.Entry]:
        for parts, entry in views.database().trees.files(_existing(url)):
            if parts:
                yield _described("/".join((url, *parts)), entry)

    def open(self, url: str) -> BinaryIO:
        if (entry := _existing(url)).is_folder:
            raise UserError(f"{url} is a folder.")
        return views.database().objects.open(entry)

    def send(self, path: str, url: str, tag: str) -> Any:
        return path

    def commit(self, url: str, tag: str, sent: Any) -> None:
        db = views.database()
        with db.holding_objects(), Upload(db.objects) as upload:
            views.write({url: upload.only(sent)}, _message())

    def discard(self, url: str, tag: str) -> None:
        pass

    def remove(self, url: str) -> None:
        _existing(url)
        views.write({url: None}, _message())
