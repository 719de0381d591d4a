"""Running a query: every file is checked first, then its parts are read on threads or on Dask, in order."""

import collections
import contextlib
import functools
import itertools
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from contrib.clusters.dask.pool import Pool, Threads
from contrib.engine.base.settings import usable_cores
from contrib.errors import UserError
from contrib.query import events, scalars, sequences
from contrib.query.arrays import Block, head, rows_of
from contrib.query.cache import Cache
from contrib.query.files import CHUNK_BYTES
from contrib.query.lowering import Lowering, limited
from contrib.query.nodes import Mismatch, Node, node
from contrib.query.program import Origin, Program
from contrib.query.request import Request
from contrib.query.scans import Scan
from contrib.query.schema import Schema
from contrib.query.settings import cache_settings
from contrib.query.sinks import BLANK, Shape, Sink, common
from contrib.query.sources import DataFile, refuse_input

T = TypeVar("T")
_KEPT_OPEN = 16
_PARTS_PER_CALL = 4
"""On Dask, where each call may have to open the file again."""


class _Part(NamedTuple):
    scan: Scan
    spans: Sequence[tuple[int, int]]
    store: bool


class _Ended(NamedTuple):
    item: Any


class _Job:
    """What a worker needs. Programs cannot be pickled, so each process lowers the query for itself."""

    def __init__(self, request: Request, sink: Sink, cache: Cache) -> None:
        self._request, self._sink, self._cache = request, sink, cache
        self._programs: list[Program] = []
        self.compiler = ThreadPoolExecutor(1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Job, (self._request, self._sink, self._cache)

    def _lowered(self, schema: Schema) -> Program:
        event = element = events.event(schema)
        clauses: list[Node] = []
        for operator, text in self._request.steps:
            lowering = Lowering(text, text.tree(), event.data.lookup.optional)
            with lowering.about():
                value = lowering.apply(element)
                if operator == "Where":
                    clauses.append(node("where", scalars.truth(value)))
                elif operator == "SelectMany":
                    inner, element = sequences.opened(sequences.as_rows(value))
                    clauses += inner
                else:
                    element = value
        try:
            return Program(clauses, self._sink.output(element), event.data)
        except Mismatch as error:
            raise UserError(f"{self._request.result or 'The result'}: {error}") from None

    def _program(self, schema: Schema) -> Program:
        """Files that agree in all that the query looked at share one."""
        for program in self._programs:
            if program.schema.agrees_with(schema):
                return program
        with limited():
            program = self._lowered(schema)
            self._programs.insert(0, program)
        return program

    def plan(self, item: tuple[int, Scan]) -> Iterator[tuple[Scan, Shape]]:
        number, scan = item
        try:
            scan.describe()
            if scan.is_blank:
                scan.close()
                yield scan, BLANK
                return
            program = self._program(scan.schema)
            reads_all = self._sink.reads and self._request.limit is None
            scan.choose(program.columns, keep_open=number < _KEPT_OPEN, reads_all=reads_all)
            if number == 0 and self._sink.reads:  # files are opened and read meanwhile
                self.compiler.submit(program.prepare, self._cache)
        except BaseException:
            scan.close()
            raise
        yield scan, Shape(program.empty, program.counters, scan.name, program.left_out, program.optional)

    def _blocks(self, part: _Part) -> Iterator[Block]:
        program = self._program(part.scan.schema)
        for span in part.spans:
            for first, rows, chunk in part.scan.chunks(*span, store=part.store):
                program.prepare(self._cache)
                yield from program.run(chunk, rows, Origin(part.scan.name, first.__add__))

    def run(self, part: _Part) -> Iterator[Any]:
        limit, blocks = self._request.limit, self._blocks(part)
        # glibc gives memory back, to be faulted in again for each chunk, until it has seen a block this large freed.
        np.empty(CHUNK_BYTES - (1 << 20), np.uint8)
        return self._sink.fold(blocks, self._cache) if limit is None else _first_rows(blocks, limit)


def finish(sink: Sink, shape: Shape, parts: Iterator[Any], limit: int | None) -> Any:
    """Return the result. With a limit, the parts are not folded yet: only here is it known which rows count."""
    if sink.reports:
        shape.warn()
    if limit is not None:
        parts = sink.fold(_first_rows(parts, limit), Cache(*cache_settings()))
    return sink.finish(shape, parts)


def _first_rows(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    if not count:
        return
    for block in blocks:
        yield head(block, count)
        count -= rows_of(block)
        if count <= 0:
            return


def _on_threads(
    pool: Pool, ahead: int, function: Callable[[T], Iterator[Any]], items: Iterable[T]
) -> Generator[Any, None, None]:
    """For each item in turn, yield all that `function` yields and then `_Ended`. A thread that gets ahead waits."""
    abandoned, end = threading.Event(), object()
    window = collections.deque[tuple[T, Future[None], queue.Queue[Any]]]()

    def feed(item: T, results: queue.Queue[Any]) -> None:
        try:
            for result in function(item):
                results.put(result)
                if abandoned.is_set():
                    return
        finally:
            results.put(end)

    def drain() -> Iterator[Any]:
        _, future, results = window[0]
        while (result := results.get()) is not end:
            yield result
        future.result()
        yield _Ended(window.popleft()[0])

    with ThreadPoolExecutor(pool.slots) as threads:
        try:
            for item in items:
                results = queue.Queue[Any](2)
                window.append((item, threads.submit(feed, item, results), results))
                if len(window) > ahead:
                    yield from drain()
            while window:
                yield from drain()
        finally:
            abandoned.set()
            for _, future, results in reversed(window):
                while not future.cancel() and not future.done():
                    with contextlib.suppress(queue.Empty):
                        results.get(timeout=0.005)


def _listed(function: Callable[[Any], Iterator[T]], item: Any) -> list[T]:
    try:
        return list(function(item))
    finally:
        scan = item.scan if isinstance(item, _Part) else item[1]
        scan.close()


def _on_dask(
    pool: Pool, ahead: int, function: Callable[[T], Iterator[Any]], items: Iterable[T]
) -> Generator[Any, None, None]:
    """Items go in rounds, so that results which wait for an earlier one stay few."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, ahead)):
        results: dict[int, list[Any]] = {}
        pool.each(functools.partial(_listed, function), batch, results.__setitem__)
        for number in range(len(batch)):
            yield from results.pop(number)


@contextlib.contextmanager
def _pool(client: Any) -> Iterator[Pool]:
    if hasattr(client, "each"):
        yield client
        return
    from contrib.clusters.dask.client import pool_on
    from contrib.clusters.dask.remote import connect

    if isinstance(client, str):
        with connect(client, _cores(), lambda *_: None) as pool:
            yield pool
    else:
        yield pool_on(client, sum(client.nthreads().values()) or usable_cores())


def _cores() -> int:
    """Return the number of cores to use. Within a task, that is the number it asked for."""
    return int(os.environ.get("GREENPIPE_CPUS") or usable_cores())


def _parts(scans: Sequence[Scan], room: float, size: int) -> Iterator[_Part]:
    """Only as much is stored as the cache holds. Past that, each pass would evict what the next one needs first."""
    for scan in scans:
        spans = scan.parts
        for some in (spans[first : first + size] for first in range(0, len(spans), size)):
            room -= (some[-1][1] - some[0][0]) * scan.cached_row_bytes
            yield _Part(scan, some, room > 0)


def execute(request: Request, files: Sequence[DataFile], *, sink: Sink | None = None, **options: Any) -> Any:
    """Return a query's result. The options are those of `running`."""
    sink = sink or request.sink()
    with running(request, files, sink, **options) as (shape, parts):
        return finish(sink, shape, parts, request.limit)


@contextlib.contextmanager
def running(
    request: Request,
    files: Sequence[DataFile],
    sink: Sink,
    *,
    threads: int | None = None,
    client: Any = None,
    cancelled: threading.Event | None = None,
) -> Iterator[tuple[Shape, Iterator[Any]]]:
    """Check every file. Give the result's shape, and what the sink makes of each part as it is read."""
    cache = Cache(*cache_settings())
    job, scans = _Job(request, sink, cache), [Scan(file, cache) for file in files]
    refuse_input(sink.target, files)

    def results(stream: Generator[Any, None, None]) -> Iterator[Any]:
        for result in cleanup.enter_context(contextlib.closing(stream)):
            if cancelled and cancelled.is_set():
                raise CancelledError
            if not isinstance(result, _Ended):
                yield result
            elif isinstance(part := result.item, _Part) and part.spans[-1] == part.scan.parts[-1]:
                part.scan.close()

    with job.compiler, contextlib.ExitStack() as cleanup:
        for scan in scans:
            cleanup.callback(scan.close)
        pool = cleanup.enter_context(_pool(client or Threads(threads or _cores())))
        each = functools.partial(_on_threads if pool.in_process else _on_dask, pool)
        planned, shapes = zip(*results(each(pool.slots * 16, job.plan, enumerate(scans))), strict=True)
        if sink.reduces and request.limit is None:  # results that wait for an earlier one are small
            ahead = pool.slots * 16
        else:
            ahead = pool.slots * (1 if pool.in_process else 2)
        size = _PARTS_PER_CALL if sink.reduces and not pool.in_process else 1
        yield common(shapes), results(each(ahead, job.run, _parts(planned, 0.9 * cache.limit, size)))
