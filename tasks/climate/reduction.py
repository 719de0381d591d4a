"""The reduction of many files: each by itself, then again together wherever they share a station and a month."""

import datetime
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from contrib import UserError, digest_of
from contrib.clusters.dask import Pool
from contrib.storage import is_remote
from tasks.climate import kernel_layout, summaries
from tasks.climate.listing import Listing
from tasks.climate.progress import Progress
from tasks.climate.reducer import File, Reducer
from tasks.climate.streams import Opener
from tasks.climate.summaries import Summary

Memoise = Callable[..., dict[str, bytes]]
"""A task's `memoise`."""
Group = Sequence[File]
"""Files that are reduced together."""
_OPENING_COST = 50_000
_SMALLEST_PARTITION, _LARGEST_PARTITION = 4 << 20, 512 << 20
_WORTH_THREADS = 100 << 20
"""Less text than this is read before Dask could be imported."""
_COMPRESSION = 8


def date_number(date: datetime.date) -> int:
    return kernel_layout.DAYS * (12 * date.year + date.month - 1) + date.day - 1


def text_size(path: str, size: int) -> int:
    """Estimate the bytes of text in a file."""
    if path.endswith(("dly", "csv", "tar")):
        return size
    return size * _COMPRESSION


def _weight(group: Group) -> int:
    return sum(_OPENING_COST + text_size(path, size) for path, size in group)


def partition(weights: Sequence[int], slots: int) -> list[list[int]]:
    """Cut the indices into runs of about equal weight. The heaviest come first, so that workers end together."""
    left = sum(weights)
    runs: list[tuple[int, list[int]]] = []
    weight, run = 0, list[int]()
    for index, cost in enumerate(weights):
        # Runs shrink towards the end, where a large one would leave the other workers idle.
        if run and weight + cost > min(_LARGEST_PARTITION, max(_SMALLEST_PARTITION, left / (4 * slots))):
            runs.append((weight, run))
            left -= weight
            weight, run = 0, []
        weight += cost
        run.append(index)
    if run:
        runs.append((weight, run))
    return [run for _, run in sorted(runs, key=lambda item: -item[0])]


def _neighbours(spans: np.ndarray, files: np.ndarray) -> Iterable[tuple[int, int]]:
    """Return pairs of files that overlap. Chains of these pairs join all the files that overlap."""
    order = np.lexsort((spans["first"], spans["station"]))
    stations, files = spans["station"][order], files[order]
    # Stations are laid end to end on one axis, so that a single running maximum serves them all.
    offsets = np.r_[0, np.cumsum(stations[1:] != stations[:-1])][: len(order)] << 20
    reach = np.maximum.accumulate(offsets + spans["last"][order])
    joined = np.flatnonzero((offsets + spans["first"][order])[1:] <= reach[:-1])
    return zip(files[joined].tolist(), files[joined + 1].tolist(), strict=True)


def overlapping(spans: np.ndarray, files: np.ndarray) -> list[list[int]]:
    """Return the sets of files in which a station's spans cover a month in common. `files` has each span's file.

    A set may be one archive, two of whose members overlap.
    """
    parts = 1 + len(spans) // summaries.SORTED_AT_ONCE
    last_letters = spans.view(np.uint8).reshape(-1, spans.itemsize)[:, 8:11]
    part_of = last_letters.sum(axis=1, dtype=np.int32) % parts
    pairs: set[tuple[int, int]] = set()
    for part in range(parts):
        chosen = part_of == part
        pairs.update(_neighbours(spans[chosen], files[chosen]))
    return connected(pairs)


def connected(pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Return the sets of numbers that chains of these pairs join."""
    sets: dict[int, list[int]] = {}
    for pair in pairs:
        small, large = sorted((sets.setdefault(file, [file]) for file in pair), key=len)
        if small is not large:
            large += small
            sets.update(dict.fromkeys(small, large))
    return sorted(map(sorted, {id(members): members for members in sets.values()}.values()))


@dataclass(frozen=True)
class _Work:
    """What a worker needs to know. It travels to other processes, whose current folder may be any."""

    summary: Summary
    dates: tuple[int, int]
    cache: str | None
    home: str
    alone: bool
    progress: Progress | None

    def __call__(self, groups: Sequence[Group]) -> list[bytes]:
        reducer = Reducer(self.summary, self.dates, self.cache)
        if self.progress:
            reducer.rows.advance = self.progress.advance
        if os.getcwd() != self.home:
            groups = [[(self._from_home(path), size) for path, size in group] for group in groups]
        reducer.rows.open = Opener(file for group in groups for file in group)
        if self.alone:
            results = reducer.each_alone([file for (file,) in groups])
        else:
            results = [reducer.together(group) for group in groups]
        if self.progress:
            self.progress.finish(_bytes(groups))
        return results

    def _from_home(self, path: str) -> str:
        return path if is_remote(path) else os.path.join(self.home, path)


def _bytes(groups: Sequence[Group]) -> int:
    return sum(size for group in groups for _, size in group)


@dataclass
class Reduction:
    """The files of one source, and the workers that read them."""

    source: str
    listing: Listing
    pool: Pool
    start: datetime.date = datetime.date.min
    end: datetime.date = datetime.date.max
    cache: str | None = None
    """A folder for the compiled kernel."""
    progress: Progress | None = None
    memoise: Memoise = lambda stamps, compute, files=None: dict(compute(list(stamps)))

    @functools.cached_property
    def paths(self) -> list[str]:
        return sorted(self.listing.stamps)

    def stamp_of(self, files: Iterable[int]) -> str:
        return digest_of([(self.paths[file], self.listing.stamps[self.paths[file]]) for file in files])

    def each_file(self, summary: Summary) -> tuple[list[bytes], np.ndarray, np.ndarray]:
        """Return the summary of each of `paths`, the spans in them all, and for each span the number of its file."""
        if not any(self.listing.sizes.values()):
            raise UserError(f"{self.source}: every file is empty.")

        def compute(stale: list[str]) -> Iterator[tuple[str, bytes]]:
            stale.sort()
            yield from zip(stale, self.read(summary, [[path] for path in stale], alone=True), strict=True)

        known = self.memoise(self.listing.stamps, compute)
        packed = [known[path] for path in self.paths]
        spans, counts = summary.spans(packed)
        return packed, spans, np.repeat(np.arange(len(packed), dtype=np.int32), counts)

    def each_month_once(self, summary: Summary) -> list[bytes]:
        """Return summaries that cover the source. No two of them hold the same month of a station."""
        packed, spans, files = self.each_file(summary)
        # No path holds a NUL, so these keys are no file's.
        sets = {f"\0{self.paths[members[0]]}": members for members in overlapping(spans, files)}

        def compute(stale: list[str]) -> Iterator[tuple[str, bytes]]:
            groups = [[self.paths[file] for file in sets[key]] for key in stale]
            yield from zip(stale, self.read(summary, groups, alone=False, again=True), strict=True)

        together = self.memoise({key: self.stamp_of(members) for key, members in sets.items()}, compute)
        for members in sets.values():
            for file in members:
                packed[file] = b""
        return [*packed, *together.values()]

    def read(self, summary: Summary, paths: list[list[str]], *, alone: bool, again: bool = False) -> list[bytes]:
        """Summarise each group of paths. With `alone`, a group is one file, and an archive's members stay apart."""
        groups = [[(path, self.listing.sizes[path]) for path in group] for group in paths]
        weights = [_weight(group) for group in groups]
        runs = partition(weights, self.pool.slots)
        partitions = [[groups[index] for index in run] for run in runs]
        dates = date_number(self.start), date_number(self.end)
        progress, is_here = self.progress, self.pool.in_process
        cache = self.cache and os.path.abspath(self.cache)
        work = _Work(summary, dates, cache, os.getcwd(), alone, progress if is_here else None)
        results = [b""] * len(groups)

        def take(number: int, packed: list[bytes]) -> None:
            for index, item in zip(runs[number], packed, strict=True):
                results[index] = item
            if progress and not is_here:
                progress.finish(_bytes(partitions[number]))

        if progress:
            progress.expect(_bytes(groups), sum(map(len, groups)), again=again)
        if is_here and sum(weights) < _WORTH_THREADS:
            return work(groups)
        if groups:
            self.pool.each(work, partitions, take)
        return results
