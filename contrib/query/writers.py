"""Rows as a table: a DataFrame, or a Parquet or ROOT file that is written as they come."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from contrib.engine.worker.scratch import scratch_folder
from contrib.errors import UserError
from contrib.files import make_parent, whole_path
from contrib.query.arrays import Block, Lists, Records, cast_like, concatenate, leaves, rows_of, to_awkward
from contrib.query.nodes import Mismatch, Node, record
from contrib.query.sinks import Rows, Shape
from contrib.storage import access, urls

_GROUP_BYTES = 16 << 20
_GROUP_ROWS = 500_000


@contextlib.contextmanager
def replacing(target: str) -> Iterator[str]:
    """A path to write, which then becomes the file or URL, whole or not at all."""
    if urls.is_remote(target):
        with scratch_folder() as folder:
            yield (path := os.path.join(folder, "result"))
            access.upload(path, target)
        return
    if os.path.isdir(target):
        raise UserError(f"{target} is a folder. Name a file.")
    try:
        make_parent(target)
        with whole_path(target) as path:
            yield path
    except OSError as error:
        raise UserError(f"{target} cannot be written: {error.strerror or error}.") from None


def _grouped(shape: Shape, blocks: Iterator[Block]) -> Iterator[Any]:
    """Blocks of the one type, joined until each is worth a row group or a basket."""
    held: list[Block] = []
    rows = size = 0
    for block in filter(rows_of, blocks):
        held.append(cast_like(block, shape.empty))
        rows, size = rows + rows_of(block), size + sum(leaf.nbytes for leaf in leaves(block))
        if size >= _GROUP_BYTES or rows >= _GROUP_ROWS:
            joined = concatenate(held) if len(held) > 1 else held[0]
            held = []
            rows = size = 0
            yield joined
    if held:
        yield concatenate(held)


def _arrow(block: Block) -> Any:
    """Built on the buffers: `pyarrow.array` would import pandas."""
    import pyarrow as pa

    def made(type: Any, *buffers: Any, children: Any = None) -> Any:
        data = [None, *(pa.py_buffer(np.ascontiguousarray(buffer)) for buffer in buffers)]
        return pa.Array.from_buffers(type, rows_of(block), data, children=children)

    if isinstance(block, Records):
        names = block.names or [str(number) for number in range(len(block.fields))]
        return pa.StructArray.from_arrays([_arrow(part) for part in block.fields], names)
    if not isinstance(block, Lists):
        return made(
            pa.from_numpy_dtype(block.dtype), np.packbits(block, bitorder="little") if block.dtype == bool else block
        )
    if block.kind == "text":
        return made(pa.large_string(), block.offsets.astype(np.int64), block.content)
    inner = _arrow(block.content)
    if block.kind:
        return made(pa.list_(inner.type, block.kind), children=[inner])
    return made(pa.large_list(inner.type), block.offsets.astype(np.int64), children=[inner])


def _arrow_table(block: Block) -> Any:
    import pyarrow as pa

    return pa.Table.from_struct_array(_arrow(block))


class _Table(Rows):
    def output(self, element: Node) -> Node:
        value = super().output(element)
        if value.op != "record":
            value = record(["value"], [value])
        pending = [value]
        while pending:
            if (part := pending.pop()).op == "record" and not part.args:
                raise Mismatch("an empty tuple or dict cannot be a column.")
            if part.op == "record":
                pending += part.args
            elif part.op == "seq":
                pending.append(part.args[-1])
        return value if value.data else record([f"col{number}" for number in range(len(value.args))], value.args)


class DataFrame(_Table):
    def finish(self, shape: Shape, parts: Iterator[Block]) -> Any:
        return _arrow_table(concatenate([shape.empty, *parts])).to_pandas()


class _File(_Table):
    target: str

    def __init__(self, filename: str | os.PathLike[str], columns: str | Sequence[str] = ()) -> None:
        super().__init__(columns)
        self.target = os.path.expanduser(filename)


class ParquetFile(_File):
    def finish(self, shape: Shape, parts: Iterator[Block]) -> str:
        import pyarrow.parquet as pq

        options = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
        with (
            replacing(self.target) as path,
            pq.ParquetWriter(path, _arrow_table(shape.empty).schema, **options) as file,
        ):
            for block in _grouped(shape, parts):
                file.write_table(_arrow_table(block))
        return self.target


def _branches(block: Block, name: str = "") -> Iterator[tuple[str, str, Block]]:
    """Each branch's name, the name of the list that it lies in, and its rows. `Jet` of `pt` is `Jet_pt`."""
    if isinstance(block, Records):
        for field, part in zip(block.names or map(str, range(len(block.fields))), block.fields, strict=True):
            yield from _branches(part, f"{name}_{field}" if name else field)
    elif isinstance(block, Lists) and block.kind != "text":
        for inner, _, part in _branches(block.content, name):
            yield inner, name, Lists(block.offsets, part, block.kind)
    else:
        yield name, "", block


def _fits_a_branch(value: Node, within: bool = False) -> bool:
    if value.op == "record":
        return all(_fits_a_branch(part, within) for part in value.args)
    return value.op != "seq" or ((not within or isinstance(value.data, int)) and _fits_a_branch(value.args[-1], True))


def _without_nested_lists(event: Node, left_out: dict[str, str]) -> Node:
    """Return what a TTree can hold of a whole event. If that is nothing, the event stays as it is, and is refused."""
    fields = dict(zip(event.data, event.args, strict=True))
    kept = {name: part for name, part in fields.items() if _fits_a_branch(part)}
    for name in fields:
        if name not in kept:
            left_out[name] = "holds lists within lists, which Parquet can keep and this writer of TTrees cannot"
    return record(kept, kept.values()) if kept else event


class RootFile(_File):
    def __init__(self, filename: str, treename: str = "Events", columns: str | Sequence[str] = ()) -> None:
        super().__init__(filename, columns)
        if not isinstance(treename, str) or not treename.strip("/"):
            raise UserError(f"Expected the name of a tree, but got {treename!r}.")
        self._tree = treename

    def output(self, element: Node) -> Node:
        value = super().output(element)
        if element.op == "object" and not element.data.name and not self._columns:
            value = _without_nested_lists(value, element.data.lookup.left_out)
        for name, part in zip(value.data, value.args, strict=True):
            if not _fits_a_branch(part):
                raise Mismatch(f"{name} holds lists within lists, which a TTree cannot. Flatten it, or write Parquet.")
        return value

    def finish(self, shape: Shape, parts: Iterator[Block]) -> str:
        from contrib.query.root_writer import create

        branches = list(_branches(shape.empty))
        lists = {name: owner for name, owner, _ in branches}
        if len(lists) < len(branches):
            twice = next(name for at, (name, _, _) in enumerate(branches) if name in (x for x, _, _ in branches[:at]))
            raise UserError(f"AsROOTTTree: two columns would both be named {twice}.")

        groups = _grouped(shape, parts)
        first = next(groups, shape.empty)
        counters = _true_counters(first, shape.counters)

        def counter(branch: str) -> str:
            name = f"n{lists[branch]}"
            while name in lists:  # a column of that name may hold anything
                name += "_"
            return counters.get(lists[branch], name)

        types = {name: to_awkward(part).type.content for name, _, part in branches}
        with replacing(self.target) as path, create(path) as file:
            tree = file.mktree(self._tree, types, counter_name=counter)
            for block in filter(rows_of, itertools.chain([first], groups)):
                if wrong := counters.items() - _true_counters(block, counters).items():
                    name, own = min(wrong)
                    raise UserError(
                        f"{self.target}: the lengths of {name} differ from its counter {own}. Write Parquet."
                    )
                tree.extend({name: to_awkward(part) for name, _, part in _branches(block)})
        return self.target


def _true_counters(block: Any, counters: dict[str, str]) -> dict[str, str]:
    """Return the counters that do give their lists' lengths. ROOT takes any leaf of the right name for a counter."""
    fields = dict(zip(block.names, block.fields, strict=True))
    return {name: own for name, own in counters.items() if np.array_equal(np.diff(fields[name].offsets), fields[own])}
