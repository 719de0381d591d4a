"""The reduction of many files: each by itself, then again together wherever they share a station and a month."""

import datetime
import functools
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from contrib import UserError
from contrib.clusters.dask import Pool
from contrib.storage import is_remote
from tasks.climate import kernel_layout, months
from tasks.climate.listing import Listing
from tasks.climate.months import SUMMARY, File, Reducer, combine
from tasks.climate.streams import Opener

Memoise = Callable[[Mapping[str, str], Callable[[list[str]], Iterable[tuple[str, bytes]]]], dict[str, bytes]]
Group = Sequence[File]
"""Files that are reduced together."""
_OPENING_COST = 50_000
_SMALLEST_PARTITION, _LARGEST_PARTITION = 4 << 20, 512 << 20
_COMPRESSION = 8


def date_number(date: datetime.date) -> int:
    return kernel_layout.DAYS * (12 * date.year + date.month - 1) + date.day - 1


def partition(groups: Sequence[Group], slots: int) -> list[list[int]]:
    """The groups' indices, in runs of about equal bytes. The largest come first, so that workers end together."""
    weights = [
        sum(
            _OPENING_COST + size * (1 if path.endswith(("dly", "csv", "tar")) else _COMPRESSION) for path, size in group
        )
        for group in groups
    ]
    left, runs = sum(weights), list[tuple[int, list[int]]]()
    weight, run = 0, list[int]()
    for index, cost in enumerate(weights):
        # Runs shrink towards the end, where a large one would leave the other workers idle.
        if run and weight + cost > min(_LARGEST_PARTITION, max(_SMALLEST_PARTITION, left / (4 * slots))):
            runs.append((weight, run))
            left, weight, run = left - weight, 0, []
        weight += cost
        run.append(index)
    return [run for _, run in sorted([*runs, (weight, run)], key=lambda item: -item[0]) if run]


def _neighbours(summaries: np.ndarray, files: np.ndarray) -> Iterable[tuple[int, int]]:
    """Pairs of files, whose chains join all that overlap."""
    order = np.lexsort((summaries["first"], summaries["station"]))
    stations, files = summaries["station"][order], files[order]
    # Stations are laid end to end on one axis, so that a single running maximum serves them all.
    offsets = np.r_[0, np.cumsum(stations[1:] != stations[:-1])][: len(order)] << 20
    reach = np.maximum.accumulate(offsets + summaries["last"][order])
    joined = np.flatnonzero((offsets + summaries["first"][order])[1:] <= reach[:-1])
    return zip(files[joined].tolist(), files[joined + 1].tolist(), strict=True)


def overlapping(summaries: np.ndarray, files: np.ndarray) -> list[list[int]]:
    """The sets of files, joined by any chain, whose summaries for a station cover a month in common.

    A set may be one archive, two of whose members overlap.
    """
    parts = 1 + len(summaries) // months.SORTED_AT_ONCE
    last_letters = summaries.view(np.uint8).reshape(-1, SUMMARY.itemsize)[:, 8:11]
    part_of = last_letters.sum(axis=1, dtype=np.int32) % parts
    chosen = (part_of == part for part in range(parts))
    pairs = {pair for some in chosen for pair in _neighbours(summaries[some], files[some])}
    sets: dict[int, list[int]] = {}
    for pair in pairs:
        small, large = sorted((sets.setdefault(file, [file]) for file in pair), key=len)
        if small is not large:
            large += small
            sets.update(dict.fromkeys(small, large))
    return sorted(map(sorted, {id(members): members for members in sets.values()}.values()))


class Progress:
    """Bytes read so far, told to `show` a few times a second from whichever thread has news."""

    def __init__(self, show: Callable[[float, str], None]) -> None:
        self._show, self._lock = show, threading.Lock()
        self._under_way: dict[int, int] = {}
        self._began = self._shown = 0.0
        self._expected = self.bytes = self.files = self.again = 0
        self.seconds = 0.0

    def expect(self, size: int, files: int, *, again: bool) -> None:
        self.files, self.again = self.files + files * (not again), self.again + files * again
        self._expected, self._began = self._expected + size, time.perf_counter() - self.seconds

    def advance(self, size: int, *, whole: bool = False) -> None:
        """So many bytes of the file that this thread is reading, or of a `whole` partition."""
        with self._lock:
            self._under_way[threading.get_ident()] = 0 if whole else size
            self.bytes += size * whole
            self.seconds = time.perf_counter() - self._began
            if self.seconds - self._shown > 0.2:
                self._shown, done = self.seconds, self.bytes + sum(self._under_way.values())
                text = f"{_amount(done)} of {_amount(self._expected)}, {_amount(done / self.seconds)}/s"
                self._show(min(100.0, 100 * done / max(self._expected, 1)), text)

    def __str__(self) -> str:
        return f"{_amount(self.bytes)} in {self.seconds:.2f} s, {_amount(self.bytes / max(self.seconds, 1e-6))}/s"


def _amount(size: float) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB" if size >= 1e5 else f"{size / 1e3:.1f} kB"


@dataclass(frozen=True)
class _Work:
    """What a worker needs to know. It travels to other processes, whose current folder may be any."""

    dates: tuple[int, int]
    cache: str | None
    home: str
    alone: bool
    progress: Progress | None

    def __call__(self, groups: Sequence[Group]) -> list[bytes]:
        reducer = Reducer(self.dates, self.cache)
        reducer.rows.advance = self.progress.advance if self.progress else None
        if os.getcwd() != self.home:
            groups = [[(self._from_home(path), size) for path, size in group] for group in groups]
        reducer.rows.open = Opener(file for group in groups for file in group)
        results = reducer.each_alone([file for (file,) in groups]) if self.alone else [*map(reducer.together, groups)]
        if self.progress:
            self.progress.advance(_bytes(groups), whole=True)
        return results

    def _from_home(self, path: str) -> str:
        return path if is_remote(path) else os.path.join(self.home, path)


def _bytes(groups: Sequence[Group]) -> int:
    return sum(size for group in groups for _, size in group)


@dataclass
class Reduction:
    pool: Pool
    start: datetime.date = datetime.date.min
    end: datetime.date = datetime.date.max
    cache: str | None = None
    """A folder for the compiled kernel."""
    progress: Progress | None = None
    memoise: Memoise = lambda stamps, compute: dict(compute(list(stamps)))

    def stations(self, source: str, listing: Listing) -> np.ndarray:
        """A summary for each station that has a row of temperatures, in the order of their ids."""
        if not any(listing.sizes.values()):
            raise UserError(f"{source}: every file is empty.")
        paths = sorted(listing.stamps)
        alone = self.memoise(listing.stamps, functools.partial(self._reduce, listing, None))
        counts = np.fromiter((len(alone[path]) // SUMMARY.itemsize for path in paths), np.int64, len(paths))
        summaries = np.frombuffer(b"".join(map(alone.pop, paths)), SUMMARY)
        files = np.repeat(np.arange(len(paths), dtype=np.int32), counts)
        sets = overlapping(summaries, files)
        if not sets:
            return combine(summaries)
        # No path holds a NUL, so these keys are no file's.
        groups = {f"\0{paths[members[0]]}": [paths[member] for member in members] for members in sets}
        stamps = {
            key: hashlib.sha256(repr([(path, listing.stamps[path]) for path in members]).encode()).hexdigest()
            for key, members in groups.items()
        }
        together = self.memoise(stamps, functools.partial(self._reduce, listing, groups))
        replaced = np.isin(files, [member for members in sets for member in members])
        return combine(np.concatenate([summaries[~replaced], np.frombuffer(b"".join(together.values()), SUMMARY)]))

    def _reduce(
        self, listing: Listing, members: Mapping[str, list[str]] | None, keys: list[str]
    ) -> Iterator[tuple[str, bytes]]:
        keys, sizes, pool, progress = sorted(keys), listing.sizes, self.pool, self.progress
        groups = [[(path, sizes[path]) for path in (members[key] if members else [key])] for key in keys]
        runs, results = partition(groups, pool.slots), list[tuple[str, bytes]]()
        partitions = [[groups[index] for index in run] for run in runs]
        dates, cache = (date_number(self.start), date_number(self.end)), self.cache and os.path.abspath(self.cache)
        work = _Work(dates, cache, os.getcwd(), members is None, progress if pool.in_process else None)

        def take(index: int, summaries: list[bytes]) -> None:
            results.extend(zip(map(keys.__getitem__, runs[index]), summaries, strict=True))
            if progress and not pool.in_process:
                progress.advance(_bytes(partitions[index]), whole=True)

        if progress:
            progress.expect(_bytes(groups), sum(map(len, groups)), again=members is not None)
        pool.each(work, partitions, take)
        yield from results
