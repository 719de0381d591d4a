"""A syntax tree, checked against a schema and lowered to nodes."""

import ast
import contextlib
import functools
import inspect
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from contrib.errors import UserError, did_you_mean
from contrib.query import defaults, fields, nodes, operators, scalars, sequences
from contrib.query.nodes import ABSENT, Mismatch, Missing, Node, const, describe, is_fixed, record
from contrib.query.operators import LAMBDAS, OPERATORS
from contrib.query.sequences import broadcast
from contrib.query.syntax import Text

Scope = Mapping[str, Node]
MODULES = ("math", "np", "numpy", "TMath")
CONSTANTS = {"true": True, "false": False, "kTRUE": True, "kFALSE": False}
CONSTANTS_OF_MODULES = {"pi": math.pi, "M_PI": math.pi, "inf": math.inf, "nan": math.nan}
_SYMBOLS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_UNARY: dict[type[ast.AST], Callable[[Node], Node]] = {
    ast.Not: scalars.negate,
    ast.Invert: scalars.invert,
    ast.USub: lambda x: operators.binary("*", const(-1), x),
    ast.UAdd: lambda x: scalars.widened(x)[0],
}
_lock = threading.Lock()
_signature = functools.cache(inspect.signature)


@contextlib.contextmanager
def limited() -> Iterator[None]:
    """Bound the work of lowering one query. Nodes are shared, so one thread lowers at a time."""
    token = nodes.budget.set(itertools.count())
    try:
        with _lock:
            sys.setrecursionlimit(max(sys.getrecursionlimit(), 10 * nodes.MAX_CHAIN))
            yield
    finally:
        nodes.budget.reset(token)


def free_names(text: Text, tree: ast.expr) -> set[str]:
    """The branches that a text mentions. Refuses calls that no schema could make valid."""
    found: set[str] = set()
    row = tree.args.args[0].arg if isinstance(tree, ast.Lambda) and tree.args.args else None

    def visit(item: ast.AST, bound: frozenset[str]) -> None:
        children: list[ast.AST]
        match item:
            case ast.Call(func=ast.Name(id="Alt")):
                children = [*item.args]
            case ast.Call(ast.Attribute(ast.Name(id=owner), "get"), [ast.Constant(value=str(name)), *rest]) if (
                owner == row and owner not in bound
            ):
                found.add(name)
                children = [*rest]
            case ast.Call(func=ast.Name(id=name)) if name.lower() not in OPERATORS and (row or name[0].islower()):
                raise text.error(f"no function {name!r}.{did_you_mean(name, operators.known_names())}", item)
            case ast.Call(func=ast.Name()):
                children = [*item.args, *item.keywords]
            case ast.Attribute(value=ast.Name(id=owner), attr=name) if owner == row and owner not in bound:
                return found.add(name)
            case ast.Subscript(ast.Name(id=owner), ast.Constant(value=str(name))) if owner == row and row not in bound:
                return found.add(name)
            case ast.Name(id=name) if not row and name not in (*bound, *MODULES, *CONSTANTS):
                return found.add(name)
            case _:
                children = list(ast.iter_child_nodes(item))
        if isinstance(item, ast.Lambda) and item is not tree:
            bound |= {argument.arg for argument in item.args.args}
        if isinstance(item, ast.ListComp | ast.GeneratorExp):
            for loop in item.generators:
                bound |= {name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
        for child in children:
            visit(child, bound)

    visit(tree, frozenset())
    return found


class _NoBranch(UserError):
    """The error that `Alt$` answers with its default."""


class Lowering:
    """One text, applied to one argument. In a bare body, names are the argument's fields."""

    def __init__(self, text: Text, tree: ast.expr, optional: dict[str, bool]) -> None:
        """`optional` takes note of each name that the text has a default for, and whether the file has it."""
        self._text, self._tree, self._optional = text, tree, optional
        self._subject: Node | None = None

    def apply(self, argument: Node) -> Node:
        if isinstance(self._tree, ast.Lambda):
            return self._function(self._tree, {})(argument)
        self._subject = argument
        return self._visit(self._tree, {})

    @contextlib.contextmanager
    def about(self, item: ast.AST | None = None) -> Iterator[None]:
        """Errors within this point at a part of the text, by default its body."""
        item = item or (self._tree.body if isinstance(self._tree, ast.Lambda) else self._tree)
        token = nodes.blame.set(lambda: self._text.locate(item))
        try:
            yield
        except Mismatch as error:
            # A missing branch's message quotes it, which says where.
            place = self._text.locate(None if isinstance(item, ast.Name) else item)
            kind = _NoBranch if isinstance(error, Missing) else UserError
            raise kind(f"{place}{error}") from None
        except RecursionError:
            raise self._text.too_deep() from None
        finally:
            nodes.blame.reset(token)

    def _function(self, item: ast.Lambda, scope: Scope) -> Callable[..., Node]:
        names = [argument.arg for argument in item.args.args]

        def function(*values: Node) -> Node:
            if len(values) != len(names):
                raise self._text.error(f"this lambda must take {len(values)} argument(s), not {len(names)}.", item)
            return self._visit(item.body, {**scope, **dict(zip(names, values, strict=True))})

        return function

    def _visit(self, item: ast.expr, scope: Scope) -> Node:
        with self.about(item):
            match item:
                case ast.Constant(value=str(text)):
                    return operators.string(text)
                case ast.Constant(value=int(number) | float(number)):
                    return scalars.literal(number)
                case ast.Name(id=name):
                    return scope.get(name) or self._global(name)
                case ast.Attribute(value=owner, attr=name) if self._is_module(owner, scope):
                    if name not in (known := {**CONSTANTS_OF_MODULES, "e": math.e}):
                        raise Mismatch(f"no constant {name!r}.{did_you_mean(name, known)}")
                    return const(known[name])
                case ast.Attribute(value=owner, attr=name):
                    return fields.attribute(self._visit(owner, scope), name)
                case ast.Subscript(value=owner, slice=ast.Slice(lower=lower, upper=upper, step=None)):
                    limits = (None if limit is None else self._visit(limit, scope) for limit in (lower, upper))
                    return _slice(self._visit(owner, scope), *limits)
                case ast.Subscript(value=owner, slice=key):
                    return _subscript(self._visit(owner, scope), self._visit(key, scope))
                case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
                    return record(None, [self._visit(part, scope) for part in parts])
                case ast.Dict(keys=keys, values=parts):
                    names = [key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
                    if len(set(names)) != len(parts):
                        raise Mismatch("a dict's keys must be strings, each given once.")
                    return record(names, [self._visit(part, scope) for part in parts])
                case ast.UnaryOp(op=op, operand=operand):
                    return broadcast(_UNARY[type(op)], self._visit(operand, scope))
                case ast.BinOp(left=left, op=op, right=right) if type(op) in _SYMBOLS:
                    function = functools.partial(operators.binary, _SYMBOLS[type(op)])
                    return broadcast(function, self._visit(left, scope), self._visit(right, scope))
                case ast.BoolOp(op=op, values=parts):
                    return self._connected(op, parts, scope)
                case ast.Compare(left=left, ops=ops, comparators=parts):
                    values = [self._visit(part, scope) for part in (left, *parts)]
                    return broadcast(scalars.both, *map(_comparison, ops, values, values[1:]))
                case ast.IfExp(test=test, body=yes, orelse=no):
                    condition = self._visit(test, scope)
                    if _asks_for_a_name(test) and is_fixed(condition):
                        return self._visit(yes if condition.data else no, scope)
                    return _conditional(condition, self._visit(yes, scope), self._visit(no, scope))
                case ast.ListComp(elt=element, generators=loops) | ast.GeneratorExp(elt=element, generators=loops):
                    return self._comprehension(element, loops, scope)
                case ast.Call():
                    return self._call(item, scope)
            raise Mismatch("this syntax is not supported here.")

    def _connected(self, op: ast.boolop, parts: list[ast.expr], scope: Scope) -> Node:
        is_or = isinstance(op, ast.Or)
        values = []
        for part in parts:
            values.append(self._visit(part, scope))
            if _asks_for_a_name(part) and values[-1] is const(is_or):
                break
        *earlier, last = values
        meant_as_default = is_or and all("int" in value.type for value in earlier)
        if is_fixed(last) and last.type == nodes.INT and (meant_as_default or last.data not in (0, 1)):
            raise Mismatch("`and` and `or` give True or False. For a number, write `a if condition else b`.")
        return broadcast(scalars.either if is_or else scalars.both, *values)

    def _is_module(self, item: ast.expr, scope: Scope) -> bool:
        if not isinstance(item, ast.Name) or item.id not in MODULES or item.id in scope:
            return False
        return self._subject is None or fields.stored(self._subject, item.id) is None

    def _global(self, name: str) -> Node:
        if self._subject and (found := fields.stored(self._subject, name)):
            return found
        if name in (known := {**CONSTANTS, **CONSTANTS_OF_MODULES}):
            return const(known[name])
        if self._subject is None:
            raise Mismatch(f"the name {name!r} is not defined. A branch is an attribute of the lambda's argument.")
        return fields.attribute(self._subject, name)

    def _comprehension(self, element: ast.expr, loops: list[ast.comprehension], scope: Scope) -> Node:
        loop, *inner = loops

        def bound(target: ast.expr, value: Node) -> dict[str, Node]:
            if isinstance(target, ast.Name):
                return {target.id: value}
            if not isinstance(target, ast.Tuple) or value.op != "record" or len(target.elts) != len(value.args):
                raise Mismatch(f"cannot unpack {describe(value)} into these names.")
            return {name: part for each in map(bound, target.elts, value.args) for name, part in each.items()}

        def visit(body: ast.expr, value: Node) -> Node:
            return self._visit(body, {**scope, **bound(loop.target, value)})

        source = self._visit(loop.iter, scope)
        for test in loop.ifs:
            source = sequences.where(source, functools.partial(visit, test))
        if not inner:
            return sequences.select(source, functools.partial(visit, element))
        return sequences.select_many(
            source, lambda value: self._comprehension(element, inner, {**scope, **bound(loop.target, value)})
        )

    def _call(self, item: ast.Call, scope: Scope) -> Node:
        def lowered(part: ast.expr) -> Any:
            return self._function(part, scope) if isinstance(part, ast.Lambda) else self._visit(part, scope)

        match item.func:
            case ast.Lambda() if not item.keywords:
                return self._function(item.func, scope)(*[self._visit(part, scope) for part in item.args])
            case ast.Name(id="Alt"):
                return self._alternative(item, scope)
            case ast.Name(id=name):
                owner = None if name.lower() in OPERATORS and name != "get" else self._subject
            case ast.Attribute(value=target, attr=name):
                owner = None if self._is_module(target, scope) else self._visit(target, scope)
            case _:
                raise Mismatch("only functions and methods can be called.")
        arguments = [lowered(part) for part in item.args]
        named = {keyword.arg or "**": lowered(keyword.value) for keyword in item.keywords}
        if owner is not None and not named and (found := _member(owner, name, arguments)):
            return found
        if name == "DeltaPhi" and owner is None:  # ROOT's function is the second less the first, unlike its method
            arguments.reverse()
        return _operate(name, arguments if owner is None else [owner, *arguments], named)

    def _alternative(self, item: ast.Call, scope: Scope) -> Node:
        """ROOT's `Alt$(value, default)`."""
        if len(item.args) != 2 or item.keywords:
            raise Mismatch("Alt$ takes a value and its default.")
        default = defaults.as_default(self._visit(item.args[1], scope))
        try:
            value = self._visit(item.args[0], scope)
        except _NoBranch:
            self._optional.setdefault(ast.unparse(item.args[0]), False)
            return default
        self._optional[ast.unparse(item.args[0])] = True
        there = defaults.exists(value)
        return value if there is nodes.TRUE else sequences.merge(there, value, default, guards=True)


def _asks_for_a_name(item: ast.expr) -> bool:
    """After `"HLT_X" in e`, the side that is not taken may use branches that this file lacks."""
    match item:
        case ast.Compare(left=ast.Constant(value=str()), ops=[ast.In() | ast.NotIn()]):
            return True
    return False


def _member(owner: Node, name: str, arguments: list[Any]) -> Node | None:
    """A call that is no operator: `j.pt()` or `e.Jets("AntiKt4EMTopoJets")`."""
    is_operator, holds_fields = name.lower() in OPERATORS, owner.op in ("object", "either", "vector", "record")
    if owner.op == "object" and not owner.data.name and not is_operator and name[0].isupper():
        labels = [label.data for label in arguments if isinstance(label, Node) and label.op == "string"]
        if len(labels) == len(arguments) == 1 or (not arguments and name not in owner.data.members):
            found: Node = owner.data.collection(name, labels[0] if labels else None, owner.args[0])
            return found
    if arguments or (is_operator and not (holds_fields and fields.stored(owner, name))):
        return None
    element = sequences.sequence(owner).args[-1] if sequences.is_sequence(owner) else owner
    return None if element.type and element is not ABSENT else fields.attribute(owner, name)


def _operate(name: str, arguments: list[Any], named: dict[str, Any]) -> Node:
    if (function := OPERATORS.get(name.lower())) is None:
        raise Mismatch(f"no function {name!r}.{did_you_mean(name, operators.known_names())}")
    try:
        given = _signature(function).bind(*arguments, **named)
    except TypeError as error:
        raise Mismatch(f"{name}: {error}.") from None
    if named.keys() - {"key"}:
        arguments, named = list(given.args), given.kwargs
    allowed = LAMBDAS.get(name.lower(), ())
    lambdas = [position for position, argument in enumerate(arguments) if callable(argument)]
    if lambdas not in ([], [len(arguments) - 1]) or not set(lambdas) <= set(allowed):
        raise Mismatch(f"{name} takes no lambda there.")
    wanted = name.lower() == "aggregate" or (allowed and len(arguments) > 1 and name.lower() not in ("min", "max"))
    if (wanted and not lambdas) or not all(map(callable, named.values())):
        raise Mismatch(f"{name} needs a lambda.")
    return function(*arguments, **named)


def _comparison(op: ast.cmpop, left: Node, right: Node) -> Node:
    if isinstance(op, ast.In | ast.NotIn):
        found = operators.contains(right, left)
        return found if isinstance(op, ast.In) else broadcast(scalars.negate, found)
    if type(op) not in _SYMBOLS:
        raise Mismatch("`is` is not supported. Write == or !=.")
    return broadcast(functools.partial(operators.compare, _SYMBOLS[type(op)]), left, right)


def _conditional(test: Node, yes: Node, no: Node) -> Node:
    if sequences.is_sequence(test):
        return broadcast(_conditional, test, yes, no)
    return sequences.merge(scalars.truth(test), yes, no)


def _slice(owner: Node, start: Node | None, stop: Node | None) -> Node:
    if owner.op == "record" and owner.data is None and all(x is None or is_fixed(x) for x in (start, stop)):
        first, last = (None if limit is None else scalars.integer(limit).data for limit in (start, stop))
        return record(None, owner.args[first:last])
    return sequences.sliced(owner, start, stop)


def _subscript(owner: Node, key: Node) -> Node:
    if key.op == "string" and key.data not in ("first", "second", "key", "value") and operators.is_text_map(owner):
        return operators.value_at(owner, key)
    if key.op == "string":
        return fields.attribute(owner, key.data)
    if key.op == "record" and key.data is None and key.args:
        if not all(part.op == "string" for part in key.args):
            raise Mismatch("write one index in each pair of brackets, as in x[0][1].")
        return record([part.data for part in key.args], [fields.attribute(owner, part.data) for part in key.args])
    if sequences.is_sequence(key):
        if sequences.sequence(key).args[-1].type != nodes.BOOL:
            return sequences.select(key, lambda position: _subscript(owner, position))
        pairs = sequences.zipped(record(None, [sequences.sequence(owner), key]))
        return sequences.select(sequences.where(pairs, lambda pair: pair.args[1]), lambda pair: pair.args[0])
    return sequences.element_at(owner, key)
