"""A query's result outside Python: in the file that the command or the task was given."""

import contextlib
import itertools
import json
import os
import pickle
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from contrib.errors import UserError
from contrib.query.cache import Cache
from contrib.query.execution import execute, finish, running
from contrib.query.request import Request
from contrib.query.sinks import Checking, Reduction, Shape, common
from contrib.query.sources import DataFile
from contrib.query.writers import replacing

PARTIAL_FORMAT = 2
_SMALL_SKIM = 0.05
"""Up to this share of a file's events, storing them costs less than reading the file again for each merge."""


def save(value: Any, target: str) -> None:
    """Histograms as ROOT's own, or those or one value as JSON."""
    with replacing(target) as path:
        if target.lower().endswith(".root"):
            from contrib.query.root_writer import create

            with create(path) as file:
                for name, histogram in (value if isinstance(value, dict) else {"hist": value}).items():
                    file[name] = histogram
        else:
            with open(path, "w") as stream:
                json.dump({"format": 1, "result": value}, stream, default=_histogram_as_json)


def _histogram_as_json(histogram: Any) -> dict[str, Any]:
    edges = [axis.edges.tolist() for axis in histogram.axes]
    return {"edges": edges, "values": histogram.values().tolist(), "variances": histogram.variances().tolist()}


class Partial(Checking):
    """Keeps what one file adds to a result, for `merge`."""

    reads = True

    def __init__(self, request: Request, path: str) -> None:
        super().__init__(request.sink())
        self._path = path
        self._limited = request.limit is not None

    def fold(self, blocks: Iterator[Any], cache: Cache) -> Iterator[Any]:
        """With Take, which rows count is known only when the files are merged."""
        return blocks if self._limited else self._other.fold(blocks, cache)

    def finish(self, shape: Shape, parts: Iterator[Any]) -> None:
        _store(self._path, shape, parts)


def _store(path: str, shape: Shape, parts: Iterable[Any] | None) -> None:
    with open(path, "wb") as file:
        pickle.dump((PARTIAL_FORMAT, shape, parts is not None), file, 5)
        for part in parts or ():
            pickle.dump(part, file, 5)


def _keeps_much(request: Request, file: DataFile, threads: int) -> bool:
    passing = execute(Request(request.steps, result="Count"), [file], threads=threads, sink=_QuietCount("Count"))
    events = execute(Request(result="Count"), [file], threads=threads)
    return bool(passing > _SMALL_SKIM * events)


class _QuietCount(Reduction):
    reports = False


def write_partial(request: Request, file: DataFile, path: str, threads: int) -> None:
    """A skim that keeps much of a file stores no rows. `merge` copies them from the file, so they are written once."""
    if request.is_skim and _keeps_much(request, file, threads):
        _store(path, execute(request, [file], sink=Checking(request.sink()), threads=1), None)
    else:
        execute(request, [file], sink=Partial(request, path), threads=threads)


def _header(file: BinaryIO) -> tuple[Shape, bool]:
    """Return a partial result's shape, and whether its rows follow."""
    version, *fields = pickle.load(file)
    if version != PARTIAL_FORMAT:
        raise UserError(f"{file.name} was written by another version of greenpipe. Run with --force-all.")
    return fields[0], fields[1]


def _stored_parts(path: str) -> Iterator[Any]:
    with open(path, "rb") as file:
        _header(file)
        while file.tell() < os.fstat(file.fileno()).st_size:
            yield pickle.load(file)


def merge(request: Request, files: Sequence[DataFile], paths: Sequence[str], threads: int) -> tuple[Any, list[str]]:
    """Return the result of the files whose partial results are at these paths, and what the user must be told."""
    sink = request.sink()
    sink.reports = False
    headers = []
    for path in paths:
        with open(path, "rb") as partial:
            headers.append(_header(partial))
    shape = common(shape for shape, _ in headers)

    def parts() -> Generator[Any, None, None]:
        for has_rows, numbers in itertools.groupby(range(len(paths)), lambda number: headers[number][1]):
            if has_rows:
                for number in numbers:
                    yield from _stored_parts(paths[number])
            else:
                with running(request, [files[number] for number in numbers], sink, threads=threads) as (_, blocks):
                    yield from blocks

    with contextlib.closing(parts()) as stream:
        return finish(sink, shape, stream, request.limit), shape.notices()
