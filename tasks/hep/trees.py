"""The ROOT files that stages pass on. The same candidates always give the same bytes, however they were chunked."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import uproot

from contrib import UserError
from contrib.query import root_writer
from contrib.query.tables import Array, Chunk, Column, open_table
from tasks.hep.records import FORMAT, MARK
from tasks.hep.schema import ENTRY, MATCHED, WEIGHT

TREE = "DecayTree"
NOTHING = {ENTRY: Column("int64")}
"""The columns of a file with no candidates."""
_BASKET_VALUES = 1 << 21
"""The numbers held back, over all branches, before they are written."""


def _branch_type(name: str, kind: Column) -> Any:
    if None not in kind.dims:
        return np.dtype((kind.dtype, kind.dims))
    if kind.dims != (None,):
        raise UserError(f"branch {name!r} holds lists of lists, which a TTree cannot. Use it only in the first cut.")
    return "string" if kind.text else f"var * {kind.dtype}"


def write(path: str, columns: Mapping[str, Column], chunks: Iterable[Mapping[str, Any]], mark: str = MARK) -> None:
    types = {name: _branch_type(name, columns[name]) for name in sorted(columns)}
    counters = {name: column.counter or f"n_{name}" for name, column in columns.items() if None in column.dims}
    types = {name: kind for name, kind in types.items() if name not in counters.values()}  # uproot writes those
    size = max(1024, min(1 << 17, _BASKET_VALUES // (len(types) + 8 * len(counters))))
    with root_writer.create(path) as file:
        file["origin"] = f"{mark}, format {FORMAT}"
        file.compression = uproot.ZSTD(1)
        tree = file.mktree(TREE, types, counter_name=counters.__getitem__)
        for basket in _in_baskets(({name: chunk[name] for name in types} for chunk in chunks), size):
            tree.extend(basket)


def _in_baskets(chunks: Iterable[dict[str, Any]], size: int) -> Iterator[dict[str, Any]]:
    held: list[dict[str, Any]] = []
    rows = 0
    for chunk in chunks:
        held.append(chunk)
        rows += len(next(iter(chunk.values())))
        if rows >= size:
            joined, whole = _joined(held), rows - rows % size
            for start in range(0, whole, size):
                yield {name: array[start : start + size] for name, array in joined.items()}
            held, rows = [{name: array[whole:] for name, array in joined.items()}], rows - whole
    if rows:
        yield _joined(held)


def _joined(chunks: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def columns_of(path: str) -> dict[str, Column]:
    """Empty if there are no candidates, since a file that was empty from the start has no branches to tell of."""
    with open_table(path) as table:
        return {name: table.schema.require(name) for name in table.schema} if table.entries else {}


def chunks_of(path: str, names: Iterable[str]) -> Iterator[Chunk]:
    with open_table(path) as table:
        if table.entries:
            yield from table.chunks(names)


def column(path: str, name: str, dtype: Any = float) -> Array:
    with open_table(path) as table:
        whole = np.empty(table.entries, dtype)
        if table.entries:
            for chunk in table.chunks([name]):
                whole[chunk.entries[0] : chunk.entries[-1] + 1] = chunk[name]
        return whole


def weights_of(path: str) -> Array | None:
    """None if all are 1."""
    weights = column(path, WEIGHT) if WEIGHT in columns_of(path) else None
    return None if weights is None or (weights == 1).all() else weights


def rewrite(
    source: str, destination: str, change: Callable[[Chunk], Chunk], added: Sequence[str] = (), removed: str = ""
) -> None:
    """Copy a file through `change`, which may drop rows and must fill the `added` columns."""
    columns = columns_of(source)
    kept = {name: column for name, column in columns.items() if name != removed}
    made = kept | dict.fromkeys(added, Column("float64")) if columns else NOTHING
    write(destination, made, map(change, chunks_of(source, columns)))


def merge(paths: Sequence[str], destination: str, *, keep_fakes: bool = True) -> None:
    """The branches that all files with candidates have, each in a type that holds them all."""
    described = [columns for columns in map(columns_of, paths) if columns]
    merged = {}
    for name, first in next(iter(described), {}).items():
        versions = [columns.get(name) for columns in described]
        if all(column and column.dims == first.dims for column in versions):
            merged[name] = first._replace(dtype=np.result_type(*{column.dtype for column in versions if column}).name)
    chunks = (chunk for path in paths for chunk in chunks_of(path, merged))
    if MATCHED in merged and not keep_fakes:
        chunks = (chunk.where(chunk[MATCHED]) for chunk in chunks)
    columns = {name: column for name, column in merged.items() if keep_fakes or name != MATCHED}
    write(destination, columns or NOTHING, chunks)
