"""A query's result outside Python: in the file that the command or the task was given."""

import json
import os
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from contrib.errors import UserError
from contrib.query.cache import Cache
from contrib.query.execution import finish
from contrib.query.request import Request
from contrib.query.sinks import Checking, Shape, common
from contrib.query.writers import replacing

PARTIAL_FORMAT = 1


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

    def __init__(self, request: Request, path: str) -> None:
        super().__init__(request.sink())
        self._path, self._limited = path, request.limit is not None

    def fold(self, blocks: Iterator[Any], cache: Cache) -> Iterator[Any]:
        """With Take, which rows count is known only when the files are merged."""
        return blocks if self._limited else self._other.fold(blocks, cache)

    def finish(self, shape: Shape, parts: Iterator[Any]) -> None:
        with open(self._path, "wb") as file:
            pickle.dump((PARTIAL_FORMAT, shape), file, 5)
            for part in parts:
                pickle.dump(part, file, 5)


def _stored(path: str) -> Iterator[Any]:
    with open(path, "rb") as file:
        version, shape = pickle.load(file)
        if version != PARTIAL_FORMAT:
            raise UserError(f"{path} was written by another version of greenpipe. Run with --force-all.")
        yield shape
        while file.tell() < os.fstat(file.fileno()).st_size:
            yield pickle.load(file)


def merge(request: Request, paths: Sequence[str]) -> Any:
    sink, shape = request.sink(), common(next(_stored(path)) for path in paths)
    parts = (part for path in paths for part in _stored(path) if not isinstance(part, Shape))
    return finish(sink, shape, parts, request.limit)
