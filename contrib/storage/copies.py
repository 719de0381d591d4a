"""An attempt's local copies of remote files. A file and its index stay in one folder, as on the server."""

import functools
import os
from collections.abc import Iterable

from contrib.digests import digest_of
from contrib.engine.worker import attempt
from contrib.engine.worker.scratch import scratch_folder
from contrib.storage import transfer, urls


class Copies:
    def __init__(self, home: str) -> None:
        self._home = home
        self._fetched: dict[str, str] = {}
        self._folders: set[str] = set()

    def _place(self, side: str, url: str) -> str:
        # Two URLs that differ only in their query, or in how a name is encoded, have one base name.
        is_plain = url.endswith("/" + (name := urls.base_name(url)))
        folder = os.path.join(self._home, side, digest_of(url.rpartition("/")[0] if is_plain else [url])[:12])
        if folder not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        return os.path.join(folder, name)

    def to_write(self, url: str) -> str:
        return self._place("out", url)

    def fetched(self, url: str) -> str:
        if url not in self._fetched:
            transfer.copy_to(url, path := self._place("in", url))
            self._fetched[url] = path
        return self._fetched[url]

    def fetch_all(self, wanted: Iterable[str]) -> None:
        places = {url: self._place("in", url) for url in sorted(wanted) if url not in self._fetched}
        transfer.copy_each(places)
        self._fetched |= places


@functools.lru_cache(maxsize=1)
def of(running: attempt.Attempt) -> Copies:
    return Copies(running.cleanup.enter_context(scratch_folder()))
