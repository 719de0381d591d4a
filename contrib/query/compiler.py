"""Translating a loop, written in a small part of Python, to LLVM's language.

numba would do the same, but it needs a second or two for each new query. A loop here is one function. Its first four
arguments are integers, the rest are arrays, and it returns an integer. A variable keeps the type of its first value.
Arithmetic is in 64 bits, and follows NumPy. Nothing checks an index.
"""

import ast
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir

ENTRY = "greenpipe_kernel"
_TYPES: dict[str, Any] = {"bool": ir.IntType(1), "float32": ir.FloatType(), "float64": ir.DoubleType()}
_TYPES |= {f"{sign}int{bits}": ir.IntType(bits) for sign in ("", "u") for bits in (8, 16, 32, 64)}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_FLOAT_OPERATORS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_INTEGER_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.LShift: "shl", ast.RShift: "ashr"}
_INTEGER_OPERATORS |= {ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"}
_INTRINSICS = {"fabs", "sqrt", "copysign", "floor", "ceil", "trunc", "rint", "sin", "cos", "exp", "log"}
"""LLVM knows these, and can put one instruction in their place, or one call for a sine and a cosine."""

# The processor rounds a quotient towards 0, and Python rounds it down. `rest` is the processor's remainder.
_ROUNDED_UP = "((rest != 0) & ((rest < 0) != (b < 0)))"
_INTEGER_DIVISION = {ast.FloorDiv: f"0 - a if b == -1 else whole - {_ROUNDED_UP}", ast.Mod: f"rest + b * {_ROUNDED_UP}"}
_FLOAT_DIVISION = {
    ast.FloorDiv: f"a / b if (b == 0) | (a == 0) else np.rint((a - rest) / b - {_ROUNDED_UP})",
    ast.Mod: f"rest + b if {_ROUNDED_UP} else math.copysign(rest, b)",
}


class _Value(NamedTuple):
    code: Any
    type: str
    """A NumPy dtype's name. For a variable or an array, it is the type of what is stored there."""


def _constant(value: bool | int | float) -> _Value:
    type = {bool: "bool", int: "int64", float: "float64"}[value.__class__]
    return _Value(ir.Constant(_TYPES[type], value), type)


def translate(source: str, types: Sequence[str]) -> str:
    """Return the LLVM module of a function whose arrays hold these types."""
    definition = ast.parse(source).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return str(_Translator(definition, types).module)


class _Translator:
    def __init__(self, definition: ast.FunctionDef, types: Sequence[str]) -> None:
        self.module = ir.Module()
        integer = _TYPES["int64"]
        signature = ir.FunctionType(integer, [integer] * 4 + [_TYPES[type].as_pointer() for type in types])
        self._function = ir.Function(self.module, signature, ENTRY)
        self._declarations = ir.IRBuilder(self._function.append_basic_block())
        first = self._function.append_basic_block()
        self._code = ir.IRBuilder(first)
        self._places: dict[str, _Value] = {}
        self._operands: dict[str, _Value] = {}
        self._loops: list[tuple[Any, Any]] = []
        """For each open loop, where `continue` and `break` go."""
        names = [argument.arg for argument in definition.args.args]
        for name, argument in zip(names[:4], self._function.args, strict=False):
            self._assign(name, _Value(argument, "int64"))
        for name, argument, type in zip(names[4:], self._function.args[4:], types, strict=True):
            argument.add_attribute("noalias")  # no array that is written overlaps another
            self._places[name] = _Value(argument, type)
        self._statements(definition.body)
        self._code.unreachable()
        self._declarations.branch(first)

    def _statements(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self._assign(name, self._value(value))
            case ast.Assign(targets=[ast.Subscript() as target], value=value):
                self._store(self._element(target), self._value(value))
            case ast.AugAssign(target=target, op=op, value=value):
                self._statement(ast.Assign([target], ast.BinOp(target, op, value)))
            case ast.If(test=test, body=yes, orelse=no):
                self._if(test, yes, no)
            case ast.While(test=test, body=body):
                self._loop(test, body, [])
            case ast.For(target=ast.Name(id=name), iter=ast.Call(args=limits), body=body):
                self._for(name, limits, body)
            case ast.Return(value=ast.expr() as value):
                self._code.ret(self._cast(self._value(value), "int64").code)
                self._code.position_at_end(self._function.append_basic_block())
            case ast.Continue():
                self._jump(self._loops[-1][0], self._function.append_basic_block())
            case ast.Break():
                self._jump(self._loops[-1][1], self._function.append_basic_block())
            case _:
                assert isinstance(statement, ast.Pass), ast.dump(statement)

    def _jump(self, target: Any, following: Any) -> None:
        """End this block with a jump, and write what follows in another."""
        self._code.branch(target)
        self._code.position_at_end(following)

    def _if(self, test: ast.expr, yes: Sequence[ast.stmt], no: Sequence[ast.stmt]) -> None:
        then, otherwise, after = (self._function.append_basic_block() for _ in range(3))
        self._code.cbranch(self._condition(test), then, otherwise)
        self._code.position_at_end(then)
        self._statements(yes)
        self._jump(after, otherwise)
        self._statements(no)
        self._jump(after, after)

    def _loop(self, test: ast.expr, body: Sequence[ast.stmt], step: Sequence[ast.stmt]) -> None:
        top, inside, stepping, after = (self._function.append_basic_block() for _ in range(4))
        self._jump(top, top)
        self._code.cbranch(self._condition(test), inside, after)
        self._code.position_at_end(inside)
        self._loops.append((stepping, after))
        self._statements(body)
        self._loops.pop()
        self._jump(stepping, stepping)
        self._statements(step)
        self._jump(top, after)

    def _for(self, name: str, limits: Sequence[ast.expr], body: Sequence[ast.stmt]) -> None:
        """A loop over `range(start, stop)`, or `range(start, stop, step)` with a positive step."""
        start, stop, step = [*limits, ast.Constant(1)][:3]
        self._assign(name, self._cast(self._value(start), "int64"))
        self._assign(f"{name}.stop", self._cast(self._value(stop), "int64"))
        test = ast.Compare(ast.Name(name), [ast.Lt()], [ast.Name(f"{name}.stop")])
        self._loop(test, body, [ast.AugAssign(ast.Name(name), ast.Add(), step)])

    def _assign(self, name: str, value: _Value) -> None:
        if name not in self._places:
            self._places[name] = _Value(self._declarations.alloca(_TYPES[value.type]), value.type)
        assert self._places[name].type == value.type, f"{name} changes its type to {value.type}"
        self._store(self._places[name], value)

    def _store(self, place: _Value, value: _Value) -> None:
        self._code.store(self._cast(value, place.type).code, place.code)

    def _element(self, item: ast.Subscript) -> _Value:
        assert isinstance(item.value, ast.Name)
        array = self._places[item.value.id]
        position = self._cast(self._value(item.slice), "int64")
        return _Value(self._code.gep(array.code, [position.code], inbounds=True), array.type)

    def _load(self, place: _Value) -> _Value:
        return _Value(self._code.load(place.code), place.type)

    def _condition(self, item: ast.expr) -> Any:
        return self._cast(self._value(item), "bool").code

    def _value(self, item: ast.expr) -> _Value:
        match item:
            case ast.Constant(value=int(number) | float(number)):
                return _constant(number)
            case ast.Attribute(attr="inf" | "nan" as name):
                return _constant(getattr(math, name))
            case ast.Name(id=name):
                return self._operands.get(name) or self._load(self._places[name])
            case ast.Subscript():
                return self._load(self._element(item))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _Value(self._code.not_(self._condition(operand)), "bool")
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._arithmetic(ast.Mult, _constant(-1), self._value(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return self._arithmetic(type(op), self._value(left), self._value(right))
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return self._compare(_COMPARISONS[type(op)], self._value(left), self._value(right))
            case ast.IfExp(test=test, body=yes, orelse=no):  # both sides are computed
                first, second = self._widened(self._value(yes), self._value(no))
                return _Value(self._code.select(self._condition(test), first.code, second.code), first.type)
            case ast.Call(func=ast.Name(id=name), args=[argument]):
                return self._cast(self._value(argument), name)
            case ast.Call(func=ast.Attribute(attr=name), args=arguments):
                return self._call(name, [self._value(argument) for argument in arguments])
        raise AssertionError(ast.dump(item))

    def _cast(self, value: _Value, type: str) -> _Value:
        if value.type == type:
            return value
        if type == "bool":
            return self._compare("!=", value, _constant(0))
        signed = value.type.startswith("int")
        if "float" in value.type and "float" in type:
            instruction = "fpext" if type == "float64" else "fptrunc"
        elif "float" in value.type:
            instruction = "fptosi"
        elif "float" in type:
            instruction = "sitofp" if signed else "uitofp"
        elif _TYPES[type].width <= _TYPES[value.type].width:
            instruction = "trunc"
        else:
            instruction = "sext" if signed else "zext"
        return _Value(getattr(self._code, instruction)(value.code, _TYPES[type]), type)

    def _widened(self, left: _Value, right: _Value) -> tuple[_Value, _Value]:
        type = "int64"
        if "float" in left.type or "float" in right.type:
            type = "float64"
        elif "uint64" in (left.type, right.type):
            type = "uint64"
        return self._cast(left, type), self._cast(right, type)

    def _compare(self, symbol: str, left: _Value, right: _Value) -> _Value:
        left, right = self._widened(left, right)
        if left.type == "float64":  # NaN is unequal to everything
            compare = self._code.fcmp_unordered if symbol == "!=" else self._code.fcmp_ordered
        else:
            compare = self._code.icmp_unsigned if left.type == "uint64" else self._code.icmp_signed
        return _Value(compare(symbol, left.code, right.code), "bool")

    def _arithmetic(self, op: type[ast.operator], left: _Value, right: _Value) -> _Value:
        if not (left.type == right.type == "bool" and op in (ast.BitAnd, ast.BitOr, ast.BitXor)):
            left, right = self._widened(left, right)
        if op in (ast.FloorDiv, ast.Mod):
            return self._divide(op, left, right)
        instruction = (_FLOAT_OPERATORS if left.type == "float64" else _INTEGER_OPERATORS)[op]
        if op is ast.RShift and left.type == "uint64":
            instruction = "lshr"
        return _Value(getattr(self._code, instruction)(left.code, right.code), left.type)

    def _divide(self, op: type[ast.operator], left: _Value, right: _Value) -> _Value:
        self._operands = {"a": left, "b": right}
        if left.type == "float64":
            formula = _FLOAT_DIVISION[op]
            self._operands["rest"] = _Value(self._code.frem(left.code, right.code), left.type)
        else:
            formula = _INTEGER_DIVISION[op]
            divisor = self._formula("1 if (b == 0) | (b == -1) else b")  # these two can stop the process
            self._operands["whole"] = _Value(self._code.sdiv(left.code, divisor.code), left.type)
            self._operands["rest"] = _Value(self._code.srem(left.code, divisor.code), left.type)
        result = self._formula(formula)
        self._operands = {}
        return result

    def _formula(self, text: str) -> _Value:
        return self._value(ast.parse(text, mode="eval").body)

    def _call(self, name: str, arguments: Sequence[_Value]) -> _Value:
        """A function of the C library's, on doubles."""
        symbol = f"llvm.{name}.f64" if name in _INTRINSICS else name
        if symbol not in self.module.globals:
            double = _TYPES["float64"]
            function = ir.Function(self.module, ir.FunctionType(double, [double] * len(arguments)), symbol)
            function.attributes.add("readnone")
            function.attributes.add("nounwind")
        doubles = [self._cast(argument, "float64").code for argument in arguments]
        return _Value(self._code.call(self.module.globals[symbol], doubles), "float64")
