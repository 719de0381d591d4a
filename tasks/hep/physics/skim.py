"""One stage's pass over one file: its cuts, a chunk at a time, carrying on the branches that later stages read."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from contrib import UserError
from contrib.query.expression import Expression
from contrib.query.tables import Array, Chunk, Column, NoTable, Schema, Table, open_table
from tasks.hep import trees
from tasks.hep.physics import events
from tasks.hep.physics.tally import Row
from tasks.hep.recipe import STAGES, Formula, Recipe
from tasks.hep.schema import CATEGORY, ENTRY, EVENT, RESERVED, WEIGHT

_FINITE = "finite values"


class View:
    """A table under the analysis's names for its branches."""

    def __init__(self, table: Table, recipe: Recipe, *, is_source: bool) -> None:
        self.table, self.recipe, self.is_source = table, recipe, is_source
        rename = recipe.rename if is_source else {}
        for old, new in rename.items():
            if old not in table.schema and new not in table.schema:
                raise UserError(f"{recipe.place}: samples.{recipe.sample}.rename: {table.schema.lacks(old)}")
        self._own = {name: name for name in table.schema if name not in rename and not (is_source and name in RESERVED)}
        self._own |= {new: old for old, new in rename.items() if old in table.schema}
        self.schema = Schema(self._own, lambda name: table.schema[self._own[name]], table.file)

    def chunks(self, names: Iterable[str]) -> Iterator[Chunk]:
        own = {name: self._own[name] for name in names}
        for chunk in self.table.chunks(own.values()):
            renamed = {name: chunk[old] for name, old in own.items()}
            yield Chunk(renamed | ({ENTRY: chunk.entries} if self.is_source else {}), chunk.entries, chunk.file)


@contextlib.contextmanager
def opened(path: str, recipe: Recipe, *, is_source: bool) -> Iterator[View | None]:
    """None for a file with nothing in it: no bytes, no tree or no entries."""
    with contextlib.ExitStack() as closing:
        try:
            table = closing.enter_context(open_table(path, recipe.tree if is_source else None))
        except NoTable:
            table = None
        yield View(table, recipe, is_source=is_source) if table and table.entries else None


class Bound:
    """A formula, with the definitions that it uses, checked against a file."""

    def __init__(self, formula: Formula, recipe: Recipe, schema: Schema) -> None:
        self.expression = formula.expression
        self._steps: list[tuple[str, Expression, list[str]]] = []
        self.branches: set[str] = set()
        for name, definition in recipe.needed_by([self.expression]).items():
            self._steps.append((name, definition, self._note(definition.columns(schema))))
            schema = schema.with_column(name, definition.column(schema))
        if any(name not in schema for name in self.expression.names):  # so that a definition can be suggested too
            for name in (name for name in recipe.definitions if name not in schema):
                schema = schema.with_column(name, Column("float64"))
        self.reads = self._note(self.expression.columns(schema, cut=formula.is_cut))
        self.column = None if formula.is_cut else self.expression.column(schema)

    def _note(self, columns: list[str]) -> list[str]:
        self.branches.update(set(columns) - {name for name, _, _ in self._steps})
        return columns

    def inputs(self, chunk: Chunk) -> Chunk:
        known = dict(chunk)
        for name, definition, reads in self._steps:
            known[name] = definition.evaluate(Chunk({read: known[read] for read in reads}, chunk.entries, chunk.file))
        return Chunk({name: known[name] for name in self.reads}, chunk.entries, chunk.file)

    def values(self, chunk: Chunk) -> Array:
        return self.expression.evaluate(self.inputs(chunk))


def _with_nan(columns: Iterable[Array], rows: int) -> int:
    found = np.zeros(rows, bool)
    for array in columns:
        if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.ndim == 1:
            found |= np.isnan(array)
    return int(np.count_nonzero(found))


def _kept(view: View, recipe: Recipe) -> set[str]:
    for name in recipe.keep if view.is_source else ():
        if not set("*?[") & set(name) and name not in recipe.definitions:
            view.schema.require(name, f"{recipe.place}: keep")
    matching = (name for name in view.schema if name not in RESERVED and recipe.keeps(name)) if recipe.keep else ()
    return {name for name in matching if (column := view.schema[name]) and None not in column.dims[1:]}


def carried(view: View, stage: str, kindred: Sequence[Recipe]) -> set[str]:
    """The branches that later stages read, in any variation. This checks all their expressions against the file."""
    names = set(events.usual_event_id(view.schema))
    for recipe in kindred:
        names.update(_kept(view, recipe), *(Bound(each, recipe, view.schema).branches for each in recipe.later(stage)))
    return names


def check(path: str, stage: str, recipe: Recipe, kindred: Sequence[Recipe]) -> bool:
    """Refuse now what `skim` would refuse in this file's branches. False if it is empty, and cannot tell."""
    with opened(path, recipe, is_source=True) as view:
        if view:
            for formula in recipe.formulas(stage):
                Bound(formula, recipe, view.schema)
            carried(view, stage, kindred)
        return view is not None


class _Counter:
    def __init__(self, recipe: Recipe, schema: Schema) -> None:
        self.weight = recipe.weight and Bound(Formula(recipe.weight), recipe, schema)
        self.branches = self.weight.branches if self.weight else set()

    def weighed(self, chunk: Chunk) -> Chunk:
        if self.weight:
            chunk[WEIGHT] = self.weight.values(chunk).astype(float)
        return chunk

    def count(self, row: Row, chunk: Chunk) -> None:
        row.count(chunk.rows, np.nan_to_num(chunk[WEIGHT], posinf=0, neginf=0) if self.weight else None)


def skim(
    source: str, destination: str, stage: str, recipe: Recipe, kindred: Sequence[Recipe], first: bool
) -> list[Row]:
    """Gives the rows of the cut flow. The `first` stage reads the user's own file."""
    start, rows = Row("input"), [Row(stage, cut.text) for cut in recipe.cuts[stage]] or [Row(stage)]
    with opened(source, recipe, is_source=first) as view:
        if view is None:
            trees.write(destination, trees.NOTHING, [])
            return [start] * first + rows
        cuts = [Bound(Formula(cut, True), recipe, view.schema) for cut in recipe.cuts[stage]]
        counter, onward = _Counter(recipe, view.schema), carried(view, stage, kindred)
        hidden, observable = recipe.hidden_by(stage), Bound(Formula(recipe.observable), recipe, view.schema)

        def passing(chunk: Chunk) -> Chunk:
            counter.count(start, counter.weighed(chunk))
            for cut, row in itertools.zip_longest(cuts, rows):
                if cut:
                    inputs = cut.inputs(chunk)
                    row.nan += _with_nan(inputs.values(), chunk.rows)
                    chunk = chunk.where(cut.expression.mask(inputs))
                # Not before the cuts, which the observable may need, and not after the count, which would tell.
                if hidden and row is rows[-1]:
                    chunk = chunk.where(events.is_outside(observable.values(chunk), hidden))
                counter.count(row, chunk)
            return chunk

        names = onward.union(counter.branches, *(cut.branches for cut in cuts), [] if first else [ENTRY])
        columns = {name: view.schema.require(name) for name in onward} | trees.NOTHING
        trees.write(destination, columns, map(passing, view.chunks(sorted(names))))
    return [start] * first + rows


def post_process(source: str, destination: str, recipe: Recipe, origin: str) -> tuple[Row, bool | None]:
    """Compute the final columns and prune the rest. Also tells whether events could be told apart, if there were any.

    Without run and event numbers, each candidate is taken for an event, known by its entry in the file `origin`.
    """
    row = Row(STAGES[-1], _FINITE)
    with opened(source, recipe, is_source=False) as view:
        if view is None:
            trees.write(destination, trees.NOTHING, [])
            return row, None
        bound = {name: Bound(Formula(column), recipe, view.schema) for name, column in recipe.columns.items()}
        counter, event_id = _Counter(recipe, view.schema), recipe.event_id or events.usual_event_id(view.schema)
        plain = _kept(view, recipe).union(event_id, [ENTRY]) - bound.keys()

        def finished(chunk: Chunk) -> Chunk:
            counter.weighed(chunk).update({name: formula.values(chunk) for name, formula in bound.items()})
            identity = [chunk[name] for name in event_id] or [events.code_of(origin), chunk[ENTRY]]
            # Simulations of different years or polarities often reuse their event numbers.
            apart = [events.code_of(recipe.category)] if recipe.sample == "mc" else []
            chunk[EVENT] = events.hashed(*apart, *identity)
            chunk[CATEGORY] = np.full(chunk.rows, events.code_of(recipe.category), np.int32)
            needed = [chunk[name] for name in [*recipe.finite, *[WEIGHT] * bool(counter.weight)]]
            row.nan += _with_nan(needed, chunk.rows)
            chunk = chunk.where(np.logical_and.reduce([np.isfinite(array) for array in needed]))
            counter.count(row, chunk)
            return chunk

        columns: Mapping[str, Column] = (
            {name: view.schema.require(name) for name in plain}
            | {name: formula.column for name, formula in bound.items() if formula.column}
            | {EVENT: Column("uint64"), CATEGORY: Column("int32")}
            | ({WEIGHT: Column("float64")} if counter.weight else {})
        )
        names = plain.union(counter.branches, *(formula.branches for formula in bound.values()))
        trees.write(destination, columns, map(finished, view.chunks(sorted(names))))
    return row, bool(event_id)
