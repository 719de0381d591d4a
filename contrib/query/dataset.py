"""func_adl's streams, run on files here. Building a query reads nothing."""

import ast
import asyncio
import copy
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any, Self

from func_adl import EventDataset
from func_adl.util_ast import function_call

from contrib.errors import UserError
from contrib.query.capture import text_of
from contrib.query.request import Request, parse_query
from contrib.query.syntax import Text

Function = str | ast.Lambda | Callable[..., Any]
Columns = str | Sequence[str]
Path = str | os.PathLike[str]
Sources = Path | Iterable[Path]


def _listed(source: Sources) -> list[str]:
    if isinstance(source, Mapping | Set):
        raise UserError(f"Give the files as a list, and not a {type(source).__name__}. 'a.root:Events' names a tree.")
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)]
    return [os.fspath(item) for item in source]


class Dataset(EventDataset):  # type: ignore[misc]
    """The events of some files. Each operator gives a new stream, and `value()` runs it.

    `source` is a path, glob, folder, URL or `scope:name`, or a list of them. `client` is a Dask client, a scheduler's
    address, or a `DaskTask`'s pool; without one the query runs on `threads` cores here, by default all.
    Each of `friends` is a source with more columns for the same events. A dict gives each a name.
    """

    def __init__(
        self,
        source: Sources,
        tree: str | None = None,
        *,
        friends: Sources | Mapping[str, Sources] = (),
        catalogue: Path | None = None,
        threads: int | None = None,
        client: Any = None,
    ) -> None:
        super().__init__()
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise UserError("threads must be a whole number, 1 or more.")
        self._sources = _listed(source)
        if isinstance(friends, Mapping):
            self._friends = [(str(name), _listed(files)) for name, files in friends.items()]
        else:
            self._friends = [("", [files]) for files in _listed(friends)]
        self._tree, self._catalogue = tree, catalogue and os.fspath(catalogue)
        self._threads, self._client = threads, client
        self._request = Request()

    def __repr__(self) -> str:
        steps = "".join(f".{step.operator}({step.text.text!r})" for step in self._request.steps)
        limit = "" if self._request.limit is None else f".Take({self._request.limit})"
        result = self._request.result and f".{self._request.result}(...)"
        return f"Dataset({self._sources[0] if len(self._sources) == 1 else self._sources!r}){steps}{limit}{result}"

    __str__ = __repr__

    def _then(self, operator: str, *arguments: Any, **named: Any) -> Self:
        stream = copy.copy(self)
        stream._request = self._request.then(operator, *arguments, **named)
        parts = [part.tree() if isinstance(part, Text) else ast.Constant(part) for part in arguments]
        stream._q_ast = function_call(operator, [self._q_ast, *parts])
        return stream

    def _apply(self, operator: str, function: Function | None) -> Self:
        if function is None:
            return self._then(operator)
        if isinstance(function, ast.AST):
            return self._then(operator, Text(ast.unparse(function), python=True))
        return self._then(operator, Text(function) if isinstance(function, str) else text_of(function))

    def Select(self, f: Function, known_types: Any = None) -> Self:
        return self._apply("Select", f)

    def SelectMany(self, func: Function, known_types: Any = None) -> Self:
        return self._apply("SelectMany", func)

    def Where(self, filter: Function, known_types: Any = None) -> Self:
        return self._apply("Where", filter)

    def Take(self, count: int) -> Self:
        """The first rows. Reading stops once there are enough."""
        return self._then("Take", count)

    def Count(self, predicate: Function | None = None) -> Self:
        return self._apply("Count", predicate)

    def First(self, predicate: Function | None = None) -> Self:
        return self._apply("First", predicate)

    def Last(self, predicate: Function | None = None) -> Self:
        return self._apply("Last", predicate)

    def ElementAt(self, position: int) -> Self:
        """The row at a position. A negative one counts from the end."""
        return self._then("ElementAt", position)

    def Contains(self, value: float | str) -> Self:
        return self._then("Contains", value)

    def Any(self, predicate: Function | None = None) -> Self:
        return self._apply("Any", predicate)

    def All(self, predicate: Function | None = None) -> Self:
        return self._apply("All", predicate)

    def Sum(self, f: Function | None = None) -> Self:
        return self._apply("Sum", f)

    def Min(self, f: Function | None = None) -> Self:
        return self._apply("Min", f)

    def Max(self, f: Function | None = None) -> Self:
        return self._apply("Max", f)

    def AsAwkwardArray(self, columns: Columns = ()) -> Self:
        return self._then("AsAwkwardArray", columns)

    def AsPandasDF(self, columns: Columns = ()) -> Self:
        return self._then("AsPandasDF", columns)

    def AsROOTTTree(self, filename: Path, treename: str = "Events", columns: Columns = ()) -> Self:
        return self._then("AsROOTTTree", filename, treename, columns)

    def AsParquetFile(self, filename: Path, columns: Columns = ()) -> Self:
        return self._then("AsParquetFile", filename, columns)

    def AsHist(self, *axes: object, weight: str | None = None) -> Self:
        """A `hist.Hist`, from `bins, low, high` or an axis for each column. A dict of axes gives a dict of them."""
        return self._then("AsHist", *axes, weight=weight)

    as_awkward, as_pandas, as_ROOT_tree = AsAwkwardArray, AsPandasDF, AsROOTTTree
    as_parquet = AsParquetFiles = AsParquetFile

    def _run(self, request: Request, cancelled: threading.Event) -> object:
        from contrib.query.execution import execute
        from contrib.query.sources import Friend, resolve

        try:
            friends = [Friend(name, sources) for name, sources in self._friends]
            files = resolve(self._sources, self._tree, self._catalogue or None, friends)
            return execute(request, files, threads=self._threads, client=self._client, cancelled=cancelled)
        except UserError as error:  # the message says where; a notebook would show twenty frames of ours before it
            raise error.with_traceback(None) from None

    async def _run_aside(self, request: Request) -> object:
        cancelled = threading.Event()
        try:
            return await asyncio.to_thread(self._run, request, cancelled)
        finally:
            cancelled.set()

    def value(self, *, title: str | None = None) -> "Result":
        return self._run(self._request, threading.Event())

    async def value_async(self, executor: "Result" = None, title: str | None = None) -> "Result":
        """Runs on other threads, so the event loop and other queries go on. Cancelling it stops the query."""
        return await (executor(self._q_ast, title) if executor else self._run_aside(self._request))

    async def execute_result_async(self, a: ast.AST, title: str | None = None) -> "Result":
        """Run a syntax tree that func_adl built on this dataset's files."""
        return await self._run_aside(parse_query(ast.unparse(a)))


Result = Any
