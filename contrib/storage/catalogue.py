"""What the driver knows of each server. Tasks ask about one file at a time, and get answers from bulk listings."""

import contextlib
import time
from collections.abc import Callable, Iterator

from contrib.errors import UserError
from contrib.storage import listing, servers, urls
from contrib.storage.store import DANGLING, Entry, Missing, ServerError, folder_entry

_ASKED_BEFORE_LISTING = 3
_LEAST_SECONDS = 5
_MOST_DOUBTED = 20
_ASKED_TOGETHER = 256
_unlistable: list[str] = []
_positions: dict[str, int] = {}


class _Folder:
    """A folder in which files are asked about. Once several are, it is listed instead."""

    def __init__(self) -> None:
        self.asked: set[str] = set()
        self.questions = self.pages = 0
        self.token = ""
        self.complete = self.forbidden = False

    @property
    def is_worth_a_page(self) -> bool:
        """A few inputs among millions of other objects must not have them all listed."""
        allowed = min(self.questions, 20) + self.questions // 50
        return len(self.asked) >= _ASKED_BEFORE_LISTING and not self.forbidden and self.pages < allowed


class Catalogue:
    def __init__(self, server: str) -> None:
        self._server = server
        self._entries: dict[str, Entry | None] = {}
        self._folders: dict[str, _Folder] = {}
        self._listings: dict[str, dict[str, list[Entry]]] = {}
        """Listings are kept by the folder in which they start, and then by what was asked."""
        self._doubted: set[str] = set()
        self._asked_ahead: set[str] = set()
        self._failure: ServerError | None = None
        self._expires = time.monotonic() + _LEAST_SECONDS

    @property
    def is_current(self) -> bool:
        return time.monotonic() < self._expires and len(self._doubted) <= _MOST_DOUBTED

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """Answers are kept for 30 times what they took, so a long run notices changes and spends little on it."""
        if self._failure:
            raise ServerError(str(self._failure))
        began = time.monotonic()
        try:
            yield
        except ServerError as error:
            self._failure = error
            raise
        finally:
            self._expires += 30 * (time.monotonic() - began)

    def entry(self, url: str) -> Entry | None:
        doubted = url in self._doubted
        above = [] if doubted else self._above(url)
        if doubted or (url not in self._entries and not any(folder.complete for _, folder in above)):
            with self._asking():
                if not any(self._lists(name, folder, url) for name, folder in above):
                    self._entries[url] = listing.settled_stat(url)
                    if not doubted:
                        self._ask_ahead(url)
            self._doubted.discard(url)
        return self._entries.get(url)

    def _ask_ahead(self, url: str) -> None:
        """Where nothing can be listed, the inputs that come next are asked about together."""
        if url not in _positions or url in self._asked_ahead:
            return
        following = _unlistable[_positions[url] + 1 : _positions[url] + _ASKED_TOGETHER]
        wanted = [other for other in following if other.startswith(f"{self._server}/") and other not in self._entries]
        self._asked_ahead.update(wanted)
        store = servers.store_for(url)
        found = listing.settled(lambda: [entry for entry, _ in store.read_starts(wanted, 1).values()])
        self._entries.update((entry.location, entry) for entry in found)

    def keep_only_targets(self) -> None:
        self._entries = {url: entry for url, entry in self._entries.items() if url in _positions}
        self._asked_ahead.clear()
        self._failure = None

    def _above(self, url: str) -> list[tuple[str, _Folder]]:
        """Return the folders whose listings would hold a URL, outermost first."""
        store, above = servers.store_for(self._server), []
        while store.can_list and len(url) > len(self._server) and "?" not in url:
            inner, url = url, url.rpartition("/")[0]
            folder = self._folders.get(url) or self._folders.setdefault(url, _Folder())
            folder.questions += 1
            if len(folder.asked) < _ASKED_BEFORE_LISTING:
                folder.asked.add(inner)
            above.append((url, folder))
            if not store.is_flat:
                break
        return above[::-1]

    def _lists(self, name: str, folder: _Folder, url: str) -> bool:
        """List more of a folder, if that is worth it, and say whether this settles what is at `url`."""
        while folder.is_worth_a_page and not folder.complete and url not in self._entries:
            try:
                if servers.store_for(name).is_flat:
                    entries, folder.token = listing.page(name + "/", folder.token)
                else:
                    entries = listing.settled(lambda: listing.children(name))
            except Missing:
                entries = []
            except ServerError:
                raise
            except UserError:  # one may be allowed to read files, and not to list them
                folder.forbidden = True
                return False
            folder.pages, folder.complete = folder.pages + 1, not folder.token
            self._learn(entries)
        return folder.complete or url in self._entries

    def _learn(self, entries: list[Entry]) -> None:
        for entry in entries:
            url = entry.location
            self._entries[url] = entry if entry.stamp != DANGLING else None
            while len(url := url.rpartition("/")[0]) > len(self._server) and not self._entries.get(url):
                self._entries[url] = folder_entry(url)

    def listed(self, folder: str, question: str, ask: Callable[[], list[Entry]]) -> list[Entry]:
        known = self._listings.setdefault(folder, {})
        if question not in known:
            with self._asking():
                known[question] = listing.settled(ask)
            self._learn(known[question])
        return known[question]

    def doubt(self, url: str) -> None:
        """Ask about this URL anew. After many such, everything is listed anew."""
        self._doubted.add(url)
        self._unlist(url)

    def note(self, url: str, entry: Entry | None) -> None:
        """This run has just written or removed a file."""
        self._entries[url] = entry
        self._learn([entry] if entry else [])
        self._doubted.discard(url)
        self._unlist(url)

    def _unlist(self, url: str) -> None:
        while len(url) >= len(self._server):
            self._listings.pop(url, None)
            url = url.rpartition("/")[0]


_catalogues: dict[str, Catalogue] = {}


def of(url: str) -> Catalogue:
    server = urls.split(url)[0]
    if server not in _catalogues or not _catalogues[server].is_current:
        _catalogues[server] = Catalogue(server)
    return _catalogues[server]


def expect(url: str) -> None:
    """A plan will ask about this file on a server that cannot be listed."""
    if _positions.setdefault(url, len(_unlistable)) == len(_unlistable):
        _unlistable.append(url)


def begin_plan() -> None:
    """Forget all but the targets on web servers. The plan itself doubts those that it has not just seen."""
    for server, known in list(_catalogues.items()):
        if urls.is_web(server):
            known.keep_only_targets()
        else:
            del _catalogues[server]


def forget() -> None:
    _catalogues.clear()
