"""Expressions of parameters, in the query language. They are evaluated on single numbers, very many times."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from contrib import did_you_mean
from contrib.query.syntax import CARET, Text

Evaluate = Callable[[Mapping[str, float]], float]
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OF_ONE: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(abs, math.sqrt, math.exp, math.log, math.log10, math.erf, math.sin, math.cos, math.tan),
        *(math.asin, math.acos, math.atan, math.sinh, math.cosh, math.tanh),
    )
}
_OF_TWO: dict[str, Callable[..., Any]] = {"min": min, "max": max, "hypot": math.hypot, "atan2": math.atan2}
_OF_TWO |= {"pow": math.pow, "power": math.pow, CARET: math.pow}
_MODULES = ("math", "np")


class Formula:
    """`rename` gives the parameter that a name in the text stands for."""

    def __init__(self, text: str, place: str = "", rename: Callable[[str], str] = str) -> None:
        self._text, self._rename = Text(text, place), rename
        self.evaluate = self._compiled(self._text.tree())

    def _compiled(self, node: ast.expr) -> Evaluate:
        match node:
            case ast.Constant(value=int() | float() as number):
                return lambda _: float(number)
            case ast.Name(id="pi") | ast.Attribute(value=ast.Name(), attr="pi"):
                return lambda _: math.pi
            case ast.Name(id=name):
                return operator.itemgetter(self._rename(name))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._applied(_OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self._applied(_OPERATORS[type(op)], left, right)
            case ast.IfExp(test, body, orelse):
                condition, then, otherwise = map(self._compiled, (test, body, orelse))
                return lambda point: then(point) if condition(point) else otherwise(point)
            case ast.Call(ast.Name(id=name), arguments, []):
                return self._call(name, arguments, node)
            case ast.Call(ast.Attribute(ast.Name(id=module), name), arguments, []) if module in _MODULES:
                return self._call(name, arguments, node)
        raise self._text.error("a parameter's expression holds only numbers, parameters and mathematics.", node)

    def _call(self, name: str, arguments: list[ast.expr], node: ast.expr) -> Evaluate:
        known = _OF_ONE | _OF_TWO
        if name.lower() not in known:
            raise self._text.error(f"no function {name!r}.{did_you_mean(name, known)}", node)
        expected = 1 if name.lower() in _OF_ONE else 2
        if len(arguments) != expected:
            raise self._text.error(f"{name} takes {('one number', 'two numbers')[expected - 1]}.", node)
        return self._applied(known[name.lower()], *arguments)

    def _applied(self, function: Callable[..., Any], *arguments: ast.expr) -> Evaluate:
        first, *others = map(self._compiled, arguments)
        if not others:
            return lambda point: function(first(point))
        second = others[0]
        return lambda point: function(first(point), second(point))


@functools.lru_cache(maxsize=4096)
def compiled(text: str, meanings: tuple[tuple[str, str], ...]) -> Evaluate:
    return Formula(text, rename=dict(meanings).__getitem__).evaluate
