"""Python lists each folder on its search path to find modules. We must tell that from a program's own listing.

Otherwise every new file beside a script would rerun it. The calls are the same, but their order is not:

- When Python first meets a folder, it calls `stat` on it three times, and then lists it.
- When the folder has changed, it calls `stat` once and lists it. It then goes on to a module or to the next folder.
"""

from collections.abc import Callable, Iterable

from contrib.engine.tracking import system

_STATS_ON_FIRST_MEETING = 3


class ImportListings:
    def __init__(self, folders: Iterable[str], on_listing: Callable[[int, str], None]) -> None:
        """`on_listing` is called for each listing that turns out to be the program's own."""
        self._folders, self._on_listing = set(folders), on_listing
        self._looks: dict[int, tuple[str, int]] = {}
        """For each thread: the path of its last call, if that was a `stat`, and how often it was repeated."""
        self.undecided: dict[int, str] = {}

    def looked(self, thread: int, path: str) -> None:
        if thread in self.undecided and self._continues_search(self.undecided[thread], path):
            del self.undecided[thread]
        self.decide(thread)
        last, times = self._looks.get(thread, ("", 0))
        self._looks[thread] = path, times + 1 if last == path else 1

    def _continues_search(self, folder: str, path: str) -> bool:
        if path == folder:
            return False
        if path in self._folders or system.is_python_itself(path):
            return True
        return path.startswith(folder + "/") and path.endswith((".py", ".so"))

    def listed(self, thread: int, path: str) -> None:
        """A Python process lists a folder by its absolute path."""
        self.decide(thread)
        last, times = self._looks.pop(thread, ("", 0))
        if last == path and times >= _STATS_ON_FIRST_MEETING:
            self._folders.add(path)
        elif last == path and path in self._folders:
            self.undecided[thread] = path
        else:
            self._on_listing(thread, path)

    def did_something_else(self, thread: int) -> None:
        self._looks.pop(thread, None)
        self.decide(thread)

    def decide(self, thread: int) -> None:
        if thread in self.undecided:
            self._on_listing(thread, self.undecided.pop(thread))
