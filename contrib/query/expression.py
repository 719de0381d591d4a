"""Cuts and definitions: the query language, giving one value for each row. Parsing needs no numeric library."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from contrib.query import events, scalars
from contrib.query.lowering import Lowering, free_names, limited
from contrib.query.nodes import Mismatch, Node, describe
from contrib.query.schema import Column, Schema
from contrib.query.syntax import Text

if TYPE_CHECKING:
    from contrib.query.arrays import Array
    from contrib.query.program import Program


class Expression:
    """A cut or a definition, in the query language."""

    def __init__(self, text: str, place: str = "") -> None:
        self.text, self.place = text, place
        self._source = Text(text, place)
        self._tree = self._source.tree()
        self.names = frozenset(free_names(self._source, self._tree))
        self._programs: dict[Any, Program] = {}

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.text, self.place)

    def _program(self, schema: Schema, cut: bool) -> "Program":
        from contrib.query.program import Program

        event = events.event(schema)
        lowering = Lowering(self._source, self._tree, event.data.lookup.optional)
        with limited(), lowering.about():
            value: Node = lowering.apply(event)
            if cut:
                value = scalars.truth(value)
            elif not value.type:
                raise Mismatch(f"expected one number for each event, but this is {describe(value)}.")
            return Program((), value, event.data)

    def columns(self, schema: Schema, *, cut: bool = False) -> list[str]:
        """The columns that it reads. Checks names and types, and with `cut` that the result is a condition."""
        return self._program(schema, cut).columns

    def column(self, schema: Schema) -> Column:
        """The type of its values."""
        return Column(self._program(schema, False).output.type)

    def evaluate(self, chunk: Mapping[str, Any]) -> "Array":
        """A number for each row of a `Chunk`, or of a dict of NumPy and awkward arrays."""
        return self._run(chunk, False)

    def mask(self, chunk: Mapping[str, Any]) -> "Array":
        return self._run(chunk, True)

    def _run(self, chunk: Mapping[str, Any], cut: bool) -> "Array":
        import numpy as np

        from contrib.query import arrays
        from contrib.query.files import Chunk
        from contrib.query.program import Origin

        if not isinstance(chunk, Chunk):
            chunk = Chunk(chunk, np.arange(len(next(iter(chunk.values()), ()))))
        types = {name: arrays.column_of(array) for name, array in chunk.items()}
        if (key := (cut, *types.items())) not in self._programs:
            program = self._program(Schema(types, types.__getitem__, chunk.file), cut)
            if program.compiled:
                from contrib.query.cache import Cache
                from contrib.query.settings import cache_settings

                program.prepare(Cache(*cache_settings()))
            self._programs[key] = program
        program, entries = self._programs[key], chunk.entries
        buffers = {name: arrays.buffers_of(chunk[name], program.schema.require(name), name) for name in program.columns}
        blocks: list[Any] = list(program.run(buffers, chunk.rows, Origin(chunk.file, lambda row: int(entries[row]))))
        return np.concatenate(blocks)


def parse(text: str, place: str = "") -> Expression:
    """A func_adl lambda, or its body with bare branch names, in Python's or ROOT's spelling."""
    return Expression(text, place)
