"""A whole query: its steps, and what is made of the rows. It is read from func_adl's syntax tree, or from text."""

import ast
import inspect
import os
import re
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from contrib.errors import UserError, did_you_mean
from contrib.query.lowering import free_names
from contrib.query.syntax import Text

MAX_STEPS = 200
STEPS = ("Select", "SelectMany", "Where")
REDUCTIONS = dict.fromkeys(("Count", "First", "Last"), "Where")
"""Each gives one value, and may take a lambda that stands for this step before it."""
REDUCTIONS |= dict.fromkeys(("Sum", "Min", "Max", "Any", "All"), "Select")
_ONE_VALUE = (*REDUCTIONS, "ElementAt", "Contains")

if TYPE_CHECKING:
    from contrib.query.sinks import Sink


def _columns(columns: Any = ()) -> None: ...
def _parquet(filename: Any, columns: Any = ()) -> None: ...
def _tree(filename: Any, treename: Any = "Events", columns: Any = ()) -> None: ...
def _hist(*axes: Any, weight: Any = None) -> None: ...


_RESULTS: dict[str, Any] = {
    **dict.fromkeys(("AsAwkwardArray", "AsPandasDF"), _columns),
    **dict.fromkeys(("AsParquetFile", "AsParquetFiles"), _parquet),
    "AsROOTTTree": _tree,
    "AsHist": _hist,
}


def _constant(value: object) -> str:
    if isinstance(value, str):
        return repr(str(value))
    if isinstance(value, Integral):
        return str(int(value))
    if hasattr(value, "__float__"):
        return re.sub("inf|nan", r"math.\g<0>", repr(float(value)))
    raise UserError("Contains needs a number or text.")


class Step(NamedTuple):
    operator: str
    text: Text


@dataclass(frozen=True)
class Request:
    steps: tuple[Step, ...] = ()
    limit: int | None = None
    result: str = ""
    """The operator that ends the query, if any."""
    options: tuple[tuple[str, Any], ...] = ()

    def then(self, operator: str, *arguments: Any, **named: Any) -> "Request":
        """This query with one more operator. Lambdas are given as `Text`."""
        if self.result:
            raise UserError(f"{operator} cannot follow {self.result}, which ends a query.")
        if operator in _RESULTS:
            try:
                options = inspect.signature(_RESULTS[operator]).bind(*arguments, **named).arguments
            except TypeError as error:
                raise UserError(f"{operator}: {error}.") from None
            if not isinstance(options.get("filename", ""), str | os.PathLike) or options.get("filename") == "":
                raise UserError(f"{operator} needs the name of a file to write.")
            return Request(self.steps, self.limit, operator.replace("Files", "File"), tuple(options.items()))
        if operator in ("Take", "ElementAt", "Contains"):
            if named or len(arguments) != 1:
                raise UserError(f"{operator} takes one constant.")
            return self._with_constant(operator, arguments[0])
        if named or len(arguments) not in ((1,) if operator in STEPS else (0, 1)):
            raise UserError(f"{operator} takes one lambda.")
        if operator in REDUCTIONS:
            before = self.then(REDUCTIONS[operator], *arguments) if arguments else self
            if operator == "First":
                before = before.then("Take", 1)
            return Request(before.steps, before.limit, operator)
        if self.limit is not None and operator != "Select":
            raise UserError(f"{operator} cannot follow Take. Put it first.")
        if len(self.steps) >= MAX_STEPS:
            raise UserError(f"The query has more than {MAX_STEPS} steps, which is the limit.")
        text: Text = arguments[0]
        text = Text(text.text, text.place or f"step {len(self.steps) + 1}, {operator}", text.python)
        free_names(text, text.tree())
        return Request((*self.steps, Step(operator, text)), self.limit)

    def _with_constant(self, operator: str, value: object) -> "Request":
        if operator == "Contains":
            test = Text(f"lambda x: x == {_constant(value)}", "Contains", python=True)
            return self.then("Any", test)
        if operator == "Take":
            if not isinstance(value, Integral) or int(value) < 0:
                raise UserError("Take needs a number of rows, 0 or more.")
            return Request(self.steps, int(value) if self.limit is None else min(int(value), self.limit))
        if not isinstance(value, Integral):
            raise UserError("ElementAt needs a whole number.")
        before = self if int(value) < 0 else self.then("Take", int(value) + 1)
        return Request(before.steps, before.limit, operator, (("position", int(value)),))

    @property
    def is_skim(self) -> bool:
        """Whether it only chooses events, and copies them to a file."""
        return bool(self.filename) and self.limit is None and all(step.operator == "Where" for step in self.steps)

    @property
    def filename(self) -> str:
        """The file that the query itself names, if any."""
        return str(dict(self.options).get("filename", ""))

    @property
    def endings(self) -> tuple[str, ...]:
        """The kinds of file that can hold the result, the usual one first."""
        if self.result in _ONE_VALUE:
            return (".json",)
        own = {"AsHist": (".root", ".json"), "AsParquetFile": (".parquet",), "AsROOTTTree": (".root",)}
        return own.get(self.result, (".parquet", ".root"))

    def into(self, path: str) -> "Request":
        """The same query, with its rows written to this file. Histograms and single values are left to the caller."""
        # A query that names its own file has said what kind it is, so any ending will do that is not another kind's.
        names_a_kind = path != self.filename and path.lower().endswith((".parquet", ".root", ".json"))
        if (names_a_kind or not self.filename) and not path.lower().endswith(self.endings):
            raise UserError(f"{path}: this result needs a name that ends in {' or '.join(self.endings)}.")
        if self.result in (*_ONE_VALUE, "AsHist"):
            return self
        result = self.result
        if not self.filename:
            result = "AsROOTTTree" if path.lower().endswith(".root") else "AsParquetFile"
        return Request(self.steps, self.limit, result, tuple((dict(self.options) | {"filename": path}).items()))

    def sink(self) -> "Sink":
        from contrib.query import histograms, sinks, writers

        positions = {"First": 0, "Last": -1, "ElementAt": dict(self.options).get("position", 0)}
        if self.result in positions:
            return sinks.Element(self.result, positions[self.result])
        if self.result in REDUCTIONS:
            return sinks.Reduction(self.result)
        kinds: dict[str, Any] = {"AsPandasDF": writers.DataFrame, "AsHist": histograms.Histograms}
        kinds |= {"AsParquetFile": writers.ParquetFile, "AsROOTTTree": writers.RootFile}
        made: Sink = kinds.get(self.result, sinks.Rows)(**dict(self.options))
        return made


def parse_query(query: str, place: str = "") -> Request:
    """`Where(...).Select(...)`, func_adl's `Select(Where(EventDataset(), ...), ...)`, or what one Select takes."""
    whole = Text(query.strip().removeprefix("."), place)
    known = [*STEPS, *_ONE_VALUE, *_RESULTS, "Take"]

    def argument(item: ast.expr, operator: str) -> Any:
        if operator in (*STEPS, *REDUCTIONS):
            start, stop = vars(item)["span"]
            return Text(
                item.value if isinstance(item, ast.Constant) and isinstance(item.value, str) else whole.text[start:stop]
            )
        try:
            return ast.literal_eval(item)
        except (ValueError, TypeError):
            raise whole.error(f"{operator} takes only constants.", item) from None

    def chain(item: ast.expr, *, implied: bool) -> Request | None:
        """With `implied`, it may leave out the dataset. In `Select(Sum(x))`, the Sum is not the dataset's."""
        match item:
            case ast.Name(id="ds" | "dataset") | ast.Call(func=ast.Name(id="EventDataset"), args=[]):
                return Request()
            case ast.Call(func=ast.Attribute(value=source, attr=name), args=given) if before := chain(
                source, implied=implied
            ):
                if name == "value":
                    return before
            case ast.Call(func=ast.Name(id=name), args=[source, *given]) if before := chain(source, implied=False):
                pass
            case ast.Call(func=ast.Name(id=name), args=given) if implied and (
                (name in known and not _is_function_call(name, given)) or _is_operator_call(given)
            ):
                before = Request()
            case _:
                return None
        if name not in known:
            raise whole.error(f"no operator {name!r} on a dataset.{did_you_mean(name, known)}", item.func)
        named = {str(keyword.arg): argument(keyword.value, name) for keyword in item.keywords}
        return before.then(name, *(argument(part, name) for part in given), **named)

    return chain(whole.tree(), implied=True) or Request().then("Select", whole)


def _is_function_call(name: str, arguments: list[ast.expr]) -> bool:
    """`ElementAt(Jet_pt, 0)` and `Last(Jet_pt)` are about each event's list, and not about the dataset."""
    if name == "Last":
        return not _is_operator_call(arguments)
    return name in ("ElementAt", "Contains") and len(arguments) == 2


def _is_operator_call(arguments: list[ast.expr]) -> bool:
    match arguments:
        case [] | [ast.Lambda(), *_] | [ast.Constant(value=str())]:
            return True
    return False
