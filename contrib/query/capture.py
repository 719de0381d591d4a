"""A Python function as query text, with the constants and helper functions that it refers to written in.

func_adl finds a lambda by scanning tokens, and misreads those that share or span lines. This goes by the positions
in the compiled code.
"""

import ast
import dis
import functools
import linecache
import math
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType
from typing import Any

from contrib.errors import UserError
from contrib.query.syntax import MAX_CHARACTERS, Text

_ADVICE = "Give the lambda as a string."
_CALLING = ("PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP")
_Function = ast.Lambda | ast.FunctionDef


def text_of(function: Any) -> Text:
    if not isinstance(function, FunctionType):
        raise UserError(f"Expected a lambda, or a string that holds one, but got {function!r}.")
    return Text(ast.unparse(_lambda_of(function, ())), _place(function.__code__), python=True)


def _place(code: CodeType) -> str:
    return f"{os.path.basename(code.co_filename)}, line {code.co_firstlineno}"


def _outline(code: CodeType) -> list[Any]:
    """What the code does. A notebook compiles each statement alone, which changes how methods are called."""
    steps = (step for step in dis.get_instructions(code) if step.opname not in _CALLING)
    return [
        _outline(step.argval)
        if isinstance(step.argval, CodeType)
        else (step.opname.replace("METHOD", "ATTR"), step.opcode in dis.hasjrel or repr(step.argval))
        for step in steps
    ]


def _inner(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _inner(constant)


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> tuple[list[_Function], list[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            module = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        return [], []
    return [item for item in ast.walk(tree) if isinstance(item, _Function)], list(_inner(module))


def _holds(item: ast.expr, code: CodeType) -> bool:
    spans = [((line, left), (last, right)) for line, last, left, right in code.co_positions() if right]
    begin, end = (item.lineno, item.col_offset), (item.end_lineno, item.end_col_offset)
    return bool(spans) and all(begin <= start and stop <= end for start, stop in spans)


def _defines(item: _Function, code: CodeType) -> bool:
    if isinstance(item, ast.Lambda):
        return code.co_name == "<lambda>" and item.lineno == code.co_firstlineno and _holds(item.body, code)
    return (item.name, min([item.lineno, *(x.lineno for x in item.decorator_list)])) == (
        code.co_name,
        code.co_firstlineno,
    )


def _sources(function: FunctionType) -> Iterator[str]:
    """Texts that may hold the function. Each is compiled and compared with it."""
    name = function.__code__.co_filename
    for _ in ("as cached", "as it is now"):
        yield "".join(linecache.getlines(name, function.__globals__))
        linecache.checkcache(name)
    if sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]
    # IPython's %time and %timeit keep a cell's text only in their own variables.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "IPython.core.magics.execution":
            yield from (text for text in map(frame.f_locals.get, ("expr", "stmt")) if isinstance(text, str))


def _definition(function: FunctionType) -> _Function:
    code = function.__code__
    for source in _sources(function):
        functions, codes = _compiled(source)
        places = list(code.co_positions())[-1]
        twins = [other for other in codes if other.co_firstlineno == code.co_firstlineno]
        if any(list(twin.co_positions())[-1] == places and _outline(twin) == _outline(code) for twin in twins):
            for item in reversed(functions):  # the innermost first
                if _defines(item, code):
                    return item
    raise UserError(f"{_place(code)}: this function's source is not available, or has changed since it ran. {_ADVICE}")


def _lambda(names: list[str], body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, []), body)


def _as_expression(statements: list[ast.stmt], place: str) -> ast.expr:
    match statements:
        case [ast.Return(value=ast.expr() as value), *_]:
            return value
        case [ast.Expr(value=ast.Constant()), *rest]:
            return _as_expression(rest, place)
        case [ast.Assign(targets=[ast.Name(id=name)], value=value), *rest]:
            return ast.Call(_lambda([name], _as_expression(rest, place)), [value], [])
        case [ast.If(test=test, body=[*_, ast.Return()] as body, orelse=otherwise), *rest]:
            return ast.IfExp(test, _as_expression(body, place), _as_expression([*otherwise, *rest], place))
    raise UserError(f"{place}: a function in a query can only assign names, and return: `if ...: return ...` too.")


def _lambda_of(function: FunctionType, callers: tuple[CodeType, ...], given: int = 0) -> ast.Lambda:
    """An argument after the first `given` becomes a constant if it has a default: `lambda e, cut=cut: ...`."""
    code, place = function.__code__, _place(function.__code__)
    if code in callers:
        raise UserError(f"{place}: a function in a query cannot call itself.")
    found = _definition(function)
    if found.args.vararg or found.args.kwarg:
        raise UserError(f"{place}: a function in a query takes plain arguments only.")
    names, values = list(code.co_varnames[: code.co_argcount]), function.__defaults__ or ()
    defaults = dict(zip(names[len(names) - len(values) :], values, strict=True)) | (function.__kwdefaults__ or {})
    names = [name for position, name in enumerate(names) if position < given or name not in defaults]
    cells = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
    body = found.body if isinstance(found, ast.Lambda) else _as_expression(found.body, place)
    made: ast.Lambda = _Capture({**function.__globals__, **cells, **defaults}, (*callers, code)).written(
        _lambda(names, body), frozenset()
    )
    if len(ast.unparse(made)) > MAX_CHARACTERS:
        raise UserError(f"{place}: longer than {MAX_CHARACTERS:,} characters, the limit for an expression.")
    return made


_OWN = object()
"""Stands for a value that is known only when the query runs."""


class _Capture:
    def __init__(self, values: Mapping[str, Any], callers: tuple[CodeType, ...]) -> None:
        self._values, self._callers = values, callers

    def _outside(self, item: ast.AST, bound: frozenset[str]) -> Any:
        """The value of `cut`, `cuts.pt`, `cuts["pt"]` or `f"{kind}_pt"`."""
        match item:
            case ast.Name(id=name) if name not in bound:
                return self._values.get(name, _OWN)
            case ast.Attribute(value=owner, attr=name) if (value := self._outside(owner, bound)) is not _OWN:
                found = getattr(value, name, _OWN)
                return _OWN if isinstance(found, BuiltinMethodType) and not isinstance(value, ModuleType) else found
            case ast.Constant(value=str(text)):
                return text
            case ast.FormattedValue(part, -1, None) if (value := self._outside(part, bound)) is not _OWN:
                return format(value)
            case ast.JoinedStr(values=parts):
                words = [self._outside(part, bound) for part in parts]
                return _OWN if _OWN in words else "".join(words)
            case ast.Subscript(value=owner, slice=part) if (value := self._outside(owner, bound)) is not _OWN:
                key = part.value if isinstance(part, ast.Constant) else self._outside(part, bound)
                try:
                    return _OWN if key is _OWN else value[key]
                except (LookupError, TypeError) as error:
                    raise self._error(item, f"{type(error).__name__}: {error}") from None
        return _OWN

    def _error(self, item: ast.AST, cause: str) -> UserError:
        return UserError(f"{_place(self._callers[-1])}: `{ast.unparse(item)}`: {cause}.")

    def _literal(self, value: Any, item: ast.AST, given: int) -> ast.expr:
        value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, ModuleType | type) else value
        if isinstance(value, FunctionType) and not value.__module__.startswith("func_adl"):
            return _lambda_of(value, self._callers, given)
        if isinstance(value, str):
            return ast.Constant(str.__str__(value))
        if isinstance(value, int | float):
            number = next(kind for kind in (bool, int, float) if isinstance(value, kind))(value)
            size = ast.Constant(abs(number)) if math.isfinite(number) else ast.Name(f"math.{abs(number)}")
            if isinstance(number, bool):
                return ast.Constant(number)
            return ast.UnaryOp(ast.USub(), size) if math.copysign(1, number) < 0 else size
        if isinstance(value, Mapping):
            keys, parts = ([self._literal(x, item, 0) for x in side] for side in (value, value.values()))
            return ast.Dict([*keys], parts)
        if isinstance(value, list | tuple | set | frozenset | range) and len(value) < MAX_CHARACTERS:
            items = sorted(value) if isinstance(value, set | frozenset) else value
            return ast.Tuple([self._literal(part, item, 0) for part in items])
        home = getattr(value, "__module__", None) or type(value).__module__
        if callable(value) and home.partition(".")[0] in ("builtins", "math", "numpy", "scipy", "func_adl"):
            return ast.Name(value.__name__)
        raise self._error(item, f"a query can capture numbers, text, lists, dicts and functions, but not {value!r:.60}")

    def written(self, item: Any, bound: frozenset[str], given: int = 0) -> Any:
        """Copy the tree, with the values that it captures written in. If it is called, `given` counts the arguments."""
        if isinstance(item, list):
            return [self.written(part, bound) for part in item]
        if not isinstance(item, ast.AST):
            return item
        if (value := self._outside(item, bound)) is not _OWN:
            return self._literal(value, item, given)
        match item:
            case ast.Attribute(value=owner, attr=name) if isinstance(self._outside(owner, bound), ModuleType):
                raise self._error(item, f"the module has no {name!r}")
            case ast.Lambda(args=arguments):
                bound |= {argument.arg for argument in arguments.args}
            case ast.Call(func=function, args=parts, keywords=named):
                written = self.written(function, bound, len(parts))
                return ast.Call(written, self.written(parts, bound), self.written(named, bound))
            case ast.ListComp(elt=element, generators=loops) | ast.GeneratorExp(elt=element, generators=loops):
                made = []
                for loop in loops:
                    source = self.written(loop.iter, bound)
                    bound |= {name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
                    made.append(ast.comprehension(loop.target, source, self.written(loop.ifs, bound), loop.is_async))
                return type(item)(self.written(element, bound), made)
        return type(item)(**{name: self.written(part, bound) for name, part in ast.iter_fields(item)})
