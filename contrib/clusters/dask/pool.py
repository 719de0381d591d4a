"""What a pool of Dask workers offers, and the simplest one: threads in this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

ShowProgress = Callable[[float | None, str], None]


class Pool(Protocol):
    """The workers on which a Dask task runs its calls."""

    slots: int
    """How many calls can run at once, when every worker has started."""
    in_process: bool
    """Whether calls run in this process. If not, functions, items and results are pickled."""

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], take: Callable[[int, Result], object]
    ) -> None:
        """Call `function` on each item, earlier ones first, and `take(index, result)` in this thread as each ends.

        No result is kept. The first exception is raised here, and nothing more starts.
        """


class Threads:
    in_process = True

    def __init__(self, slots: int) -> None:
        self.slots = slots

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], take: Callable[[int, Result], object]
    ) -> None:
        from dask.threaded import get

        # Dask would keep every result and choose its own order, so each of its tasks just takes the next item.
        waiting, finished = iter(enumerate(items)), []

        def turn() -> None:
            index, item = next(waiting)
            finished.append((index, function(item)))

        def after(*_: object) -> None:
            while finished:
                take(*finished.pop(0))

        graph = {("turn", number): (turn,) for number in range(len(items))}
        with ThreadPoolExecutor(self.slots) as threads:
            get(graph, list(graph), pool=threads, callbacks=[(None, None, None, after, None)])
