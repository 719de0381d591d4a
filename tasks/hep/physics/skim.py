"""One stage's pass over one file: its cuts, a chunk at a time, carrying on the branches that later stages read."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import uproot

from contrib import UserError
from contrib.query.expression import Expression
from contrib.query.tables import Array, Chunk, Column, NoTable, Schema, Table, open_table
from contrib.storage import access
from tasks.hep import trees
from tasks.hep.physics import events
from tasks.hep.physics.tally import Row
from tasks.hep.recipe import STAGES, Formula, OwnColumn, Recipe
from tasks.hep.schema import CATEGORY, CUT_WEIGHT, ENTRY, EVENT, MATCHED, RESERVED, WEIGHT, Interval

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
            if self.is_source:
                renamed[ENTRY] = chunk.entries
            yield Chunk(renamed, chunk.entries, chunk.file)


def _sign_of_failure(path: str) -> str | None:
    """Tell a file that has no tree because its job was killed from one whose job selected nothing."""
    with access.open_binary(path) as stream:
        magic = stream.read(4)
        if not magic:
            return "has no bytes"
        # ROOT writes the list of a file's contents when it closes the file.
        if magic == b"root" and not uproot.open(stream).fSeekKeys:
            return "was never closed"
    return None


@contextlib.contextmanager
def opened(path: str, recipe: Recipe, *, is_source: bool) -> Iterator[View | None]:
    """None for a file with no tree or no entries, as a job leaves that selected nothing."""
    with contextlib.ExitStack() as closing:
        try:
            table = closing.enter_context(open_table(path, recipe.tree if is_source else None))
        except NoTable:
            if fault := _sign_of_failure(path):
                raise UserError(
                    f"{path}: the file {fault}, so the job that made it has failed and its candidates are "
                    "missing. Make it again, or remove it and correct the luminosity."
                ) from None
            table = None
        yield View(table, recipe, is_source=is_source) if table and table.entries else None


class _Called:
    """A column of the user's, with the methods that an expression has."""

    def __init__(self, column: OwnColumn) -> None:
        self._own = column

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        return self._own.function.load()

    def columns(self, schema: Schema) -> list[str]:
        for name in self._own.inputs:
            schema.require(name, self._own.place)
        return list(self._own.inputs)

    def column(self, schema: Schema) -> Column:
        return Column("float64")

    def evaluate(self, chunk: Chunk) -> Array:
        if not chunk.rows:
            return np.zeros(0)
        # The function gets copies, in case it changes them.
        inputs = [np.copy(chunk[name]) for name in self._own.inputs]
        with self._own.function.blamed():
            values = np.asarray(self._function(*inputs), float)
        if values.shape != (chunk.rows,):
            raise UserError(f"{self._own.place}: {self._own.function} must return one number for each candidate.")
        return values


class Bound:
    """A formula, with the definitions that it uses, checked against a file."""

    def __init__(self, formula: Formula, recipe: Recipe, schema: Schema) -> None:
        self.expression = formula.expression
        self._steps: list[tuple[str, Expression | _Called, list[str]]] = []
        self.branches: set[str] = set()
        for name, given in recipe.needed_by([self.expression]).items():
            definition = _Called(given) if isinstance(given, OwnColumn) else given
            self._steps.append((name, definition, self._note(definition.columns(schema))))
            schema = schema.with_column(name, definition.column(schema))
        if any(name not in schema for name in self.expression.names):  # so that a definition can be suggested too
            for name in recipe.definitions:
                if name not in schema:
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


def _with_nan(columns: Iterable[Array], chunk: Chunk) -> int:
    found = np.zeros(chunk.rows, bool)
    for array in columns:
        if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.ndim == 1:
            found |= np.isnan(array)
    return int(np.count_nonzero(found & chunk.get(MATCHED, True)))


def _kept(view: View, recipe: Recipe) -> set[str]:
    if not recipe.keep:
        return set()
    for name in recipe.keep:
        is_pattern = bool(set("*?[") & set(name))
        if view.is_source and not is_pattern and name not in recipe.definitions:
            view.schema.require(name, f"{recipe.place}: keep")
    matching = {name: view.schema[name] for name in view.schema if name not in RESERVED and recipe.keeps(name)}
    return {name for name, column in matching.items() if column and None not in column.dims[1:]}


def carried(view: View, stage: str, kindred: Sequence[Recipe]) -> set[str]:
    """The branches that later stages read, in any variation. This checks all their expressions against the file."""
    names = set(events.usual_event_id(view.schema))
    if MATCHED in view.schema:
        names.add(MATCHED)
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


def _all_cuts(recipe: Recipe) -> list[Expression]:
    return [cut for stage in STAGES[:-1] for cut in recipe.cuts[stage]]


def needs_own_python(recipe: Recipe, names: Iterable[str]) -> bool:
    """Whether `selected_chunks` would have to run a function of the user's."""
    used = recipe.needed_by([*_all_cuts(recipe), *(recipe.columns[name] for name in names)])
    return any(isinstance(definition, OwnColumn) for definition in used.values())


def selected_chunks(path: str, recipe: Recipe, names: Iterable[str]) -> Iterator[Chunk]:
    """Some columns of an ntuple's candidates that pass every cut."""
    with opened(path, recipe, is_source=True) as view:
        if view is None:
            return
        cuts = [Bound(Formula(cut, True), recipe, view.schema) for cut in _all_cuts(recipe)]
        columns = {name: Bound(Formula(recipe.columns[name]), recipe, view.schema) for name in names}
        for whole in view.chunks(sorted(_branches(*cuts, *columns.values()))):
            chunk = whole
            for cut in cuts:
                chunk = chunk.where(cut.expression.mask(cut.inputs(chunk)))
            yield Chunk({name: column.values(chunk) for name, column in columns.items()}, chunk.entries, chunk.file)


def _bound(value: Expression | None, recipe: Recipe, view: View) -> Bound | None:
    return Bound(Formula(value), recipe, view.schema) if value else None


def _branches(*formulas: Bound | None) -> set[str]:
    return {name for formula in formulas if formula for name in formula.branches}


def _veiled(rows: Sequence[Row]) -> list[Row]:
    """Give every row the count of the last, because a difference between them would hold the hidden window's."""
    last = rows[-1]
    return [
        Row(row.stage, row.cut, max(last.candidates, min(row.candidates, 1)), last.weight, last.squares) for row in rows
    ]


class _Blindfold:
    """Drops the candidates in the signal window, except those in a control sample's own categories."""

    def __init__(self, window: Interval, recipe: Recipe, view: View) -> None:
        self._window = window
        self._observable = Bound(Formula(recipe.observable), recipe, view.schema)
        self._open = []
        for region in recipe.open_regions:
            cut = Bound(Formula(region.cut, True), recipe, view.schema) if region.cut else None
            self._open.append((cut, region.range))
        self.branches = _branches(self._observable, *(cut for cut, _ in self._open))

    def shown(self, chunk: Chunk) -> Chunk:
        values = self._observable.values(chunk)
        is_shown = events.is_outside(values, self._window)
        for cut, bounds in self._open:
            is_open = events.is_inside(values, bounds)
            if cut:
                is_open &= cut.expression.mask(cut.inputs(chunk))
            is_shown |= is_open
        return chunk.where(is_shown)


def skim(
    source: str, destination: str, stage: str, recipe: Recipe, kindred: Sequence[Recipe], first: bool
) -> list[Row]:
    """Gives the rows of the cut flow. The `first` stage reads the user's own file."""
    start, rows = Row("input"), [Row(stage, cut.text) for cut in recipe.cuts[stage]] or [Row(stage)]
    flow = [start, *rows] if first else rows
    with opened(source, recipe, is_source=first) as view:
        if view is None:
            trees.write(destination, trees.NOTHING, [])
            return flow
        cuts = [Bound(Formula(cut, True), recipe, view.schema) for cut in recipe.cuts[stage]]
        weight, onward = _bound(recipe.weight, recipe, view), carried(view, stage, kindred)
        hidden = recipe.hidden_by(stage)
        blindfold = _Blindfold(hidden, recipe, view) if hidden else None
        marks_fakes = stage == "truth_match" and any(each.needs_fakes for each in kindred)

        def passing(whole: Chunk) -> Chunk:
            if weight:
                whole[WEIGHT] = weight.values(whole).astype(float)
            events.count(start, whole)
            chunk = whole
            for cut, row in zip(cuts, rows, strict=False):
                inputs = cut.inputs(chunk)
                row.nan += _with_nan(inputs.values(), chunk)
                chunk = chunk.where(cut.expression.mask(inputs))
                if row is not rows[-1]:
                    events.count(row, chunk)
            # The window is dropped after the cuts, which the observable may need, and before it could be counted.
            if blindfold:
                chunk = blindfold.shown(chunk)
            events.count(rows[-1], chunk)
            if marks_fakes:
                whole[MATCHED] = events.is_among(whole.entries, chunk.entries)
                return whole
            return chunk

        names = onward | _branches(weight, *cuts) | (set() if first else {ENTRY})
        if blindfold:
            names |= blindfold.branches
        columns = {name: view.schema.require(name) for name in onward} | trees.NOTHING
        if marks_fakes:
            columns[MATCHED] = Column("bool")
        trees.write(destination, columns, map(passing, view.chunks(sorted(names))))
    return _veiled(flow) if first and recipe.hides_counts else flow


def _finite(chunk: Chunk, recipe: Recipe, row: Row) -> Chunk:
    """Drop the candidates with a value that is not finite, and count those whose loss would bias the fit."""
    is_real = chunk.get(MATCHED, np.True_)
    weights = [chunk[name] for name in (WEIGHT, CUT_WEIGHT) if name in chunk]
    row.nan += _with_nan([*weights, *(chunk[name] for name in recipe.finite)], chunk)
    can_be_fitted = np.isfinite(chunk[recipe.observable.text])
    for values in weights:
        can_be_fitted &= np.isfinite(values) | ~is_real
    row.not_finite += int(np.count_nonzero(~can_be_fitted & is_real))
    return chunk.where(np.logical_and.reduce([can_be_fitted, *(np.isfinite(chunk[name]) for name in recipe.finite)]))


def post_process(source: str, destination: str, recipe: Recipe, origin: str) -> tuple[list[Row], bool | None]:
    """Compute the final columns and prune the rest. Also tells whether events could be told apart, if there were any.

    Without run and event numbers, each candidate is taken for an event, known by its entry in the file `origin`.
    """
    finite = Row(STAGES[-1], _FINITE)
    weighed = Row("efficiency_weight", recipe.efficiency_weight.text if recipe.efficiency_weight else "")
    with opened(source, recipe, is_source=False) as view:
        if view is None:
            trees.write(destination, trees.NOTHING, [])
            return [finite, weighed], None
        bound = {name: Bound(Formula(column), recipe, view.schema) for name, column in recipe.columns.items()}
        given = {WEIGHT: recipe.weight, CUT_WEIGHT: recipe.efficiency_weight}
        weights = {name: Bound(Formula(value), recipe, view.schema) for name, value in given.items() if value}
        event_id = recipe.event_id or events.usual_event_id(view.schema)
        plain = _kept(view, recipe).union(event_id, [ENTRY], {MATCHED} & view.schema.keys()) - bound.keys()

        def finished(chunk: Chunk) -> Chunk:
            computed = {name: formula.values(chunk) for name, formula in bound.items()}
            chunk.update(computed | {name: formula.values(chunk).astype(float) for name, formula in weights.items()})
            identity = [chunk[name] for name in event_id] or [events.code_of(origin), chunk[ENTRY]]
            if recipe.is_simulated:  # different years or polarities often reuse their event numbers
                identity.insert(0, events.code_of(recipe.category))
            chunk[EVENT] = events.hashed(*identity)
            chunk[CATEGORY] = np.full(chunk.rows, events.code_of(recipe.category), np.int32)
            chunk = _finite(chunk, recipe, finite)
            shares = chunk.pop(CUT_WEIGHT, None)
            events.count(finite, chunk)
            if shares is not None:
                chunk[CUT_WEIGHT], chunk[WEIGHT] = shares, chunk.get(WEIGHT, 1.0) * shares
            events.count(weighed, chunk)
            return chunk

        columns = {name: view.schema.require(name) for name in plain}
        columns |= {name: formula.column for name, formula in bound.items() if formula.column}
        columns |= {EVENT: Column("uint64"), CATEGORY: Column("int32")}
        if weights:
            columns |= dict.fromkeys([WEIGHT, *weights], Column("float64"))
        names = plain | _branches(*weights.values(), *bound.values())
        trees.write(destination, columns, map(finished, view.chunks(sorted(names))))
    return [finite, weighed], bool(event_id)
