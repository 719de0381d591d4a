"""Query text, in Python's or ROOT's spelling, as a checked syntax tree. Nothing in it is ever executed."""

import ast
import bisect
import re
import warnings
from dataclasses import dataclass

from contrib.errors import UserError

MAX_CHARACTERS = 100_000
MAX_DEPTH = 150

# ROOT's operators become Python's of the same precedence, with a reserved name as the mark.
CARET, _NOT, _THEN = "__caret__", "__not__", "__then__"
_REWRITES = {"&&": " and ", "||": " or ", "!": f" {_NOT}**", "^": f"**{CARET}**", "?": f" if {_THEN}("}
_TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
    | (?P<blank>\#[^\n]*|\\\r?\n|\s)
    | (?P<space>(?:(?:TMath|std|ROOT|VecOps|Math|TVector2)::)+)
    | (?P<name>[^\W\d]\w*)\$?
    | (?P<number>0[xXbB][0-9a-fA-F_]+|(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?:[fFuUlL]+\b)?
    | &&|\|\||!=|.""",
    re.VERBOSE,
)
_ALLOWED = (
    *(ast.Lambda, ast.arguments, ast.arg, ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Call),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List, ast.Dict, ast.keyword),
    *(ast.ListComp, ast.GeneratorExp, ast.comprehension, ast.Set),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)


@dataclass(frozen=True)
class Text:
    """A lambda or a bare body, and the place that errors about it start with."""

    text: str
    place: str = ""
    python: bool = False
    """It came from a Python function, so `^` and `&` can only have Python's meaning."""

    def error(self, cause: str, node: ast.AST | None = None) -> UserError:
        return UserError(f"{self.locate(node)}{cause}")

    def locate(self, node: ast.AST | None) -> str:
        """The start of a message about a part of the text."""
        parts = [self.place] if self.place else []
        if node is not None and hasattr(node, "span"):
            start, stop = node.span
            shown = " ".join(self.text[start:stop].split())
            shown = shown if len(shown) <= 60 else f"{shown[:27]} ... {shown[-28:]}"
            line, column = self.text.count("\n", 0, start) + 1, start - self.text.rfind("\n", 0, start)
            parts.append(f"`{shown}` at {f'line {line}, ' if line > 1 else ''}column {column}")
        return "".join(f"{part}: " for part in parts)

    def tree(self) -> ast.expr:
        if len(self.text) > MAX_CHARACTERS:
            raise self.error(f"longer than {MAX_CHARACTERS:,} characters, the limit for an expression.")
        if not self.text.strip():
            raise self.error("the expression is empty.")
        spelled = _Spelled(self)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(spelled.python, mode="eval").body
        except SyntaxError as error:
            raise spelled.explain(error) from None
        except (RecursionError, MemoryError):
            raise self.too_deep() from None
        pending: list[tuple[ast.AST, int]] = [(tree, 1)]
        while pending:
            node, depth = pending.pop()
            if depth > MAX_DEPTH:
                raise self.too_deep()
            spelled.check(node)
            pending += [(child, depth + 1) for child in ast.iter_child_nodes(node)]
        unmarked: ast.expr = _Unmark().visit(tree)
        return unmarked

    def too_deep(self) -> UserError:
        return self.error(f"nested more than {MAX_DEPTH} levels deep, the limit for a query.")


class _Spelled:
    """The text as one line of Python, and the way back to the original's positions."""

    def __init__(self, source: Text) -> None:
        self.source = source
        self._starts: list[int] = []
        self._spans: list[tuple[int, int]] = []
        pieces, length, questions = [], 0, [0]
        for token in _TOKEN.finditer(source.text):
            word = token["name"] or token["number"] or token[0]
            if token["name"] and word.startswith("__"):
                raise source.error(f"names such as {word!r} are not allowed.")
            if token["blank"] or token["space"]:
                word = " " if token["blank"] else ""
            elif word in "([{":
                questions.append(0)
            elif word in ")]}" and len(questions) > 1:
                questions.pop()
            elif word == "?":
                questions[-1] += 1
            elif word == ":" and questions[-1]:
                questions[-1] -= 1
                word = ") else "
            elif not token["text"] and not word.isprintable():
                raise source.error(f"the character {word!r} is not allowed.")
            word = word if source.python else _REWRITES.get(word, word)
            word = word if length else word.lstrip()
            self._starts.append(length)
            self._spans.append(token.span())
            pieces.append(word)
            length += len(word.encode(errors="replace"))
        self._bytes = "".join(pieces).encode(errors="replace")
        self.python = self._bytes.decode()

    def _original(self, offset: int) -> tuple[int, int]:
        return self._spans[max(0, bisect.bisect_right(self._starts, offset) - 1)]

    def explain(self, error: SyntaxError) -> UserError:
        if "too many nested" in error.msg:
            return self.source.too_deep()
        before = self.python[: error.offset - 1] if error.offset else self.python
        start, _ = self._original(len(before.encode()))
        place = ast.Pass()
        vars(place)["span"] = (start, len(self.source.text))
        cause = error.msg.partition(". ")[0].partition(" (")[0]
        advice = " To compare, write ==." if re.search(r"(?<![=<>!])=(?!=)", self.python) else ""
        return self.source.error(f"{cause}.{advice}", place)

    def check(self, node: ast.AST) -> None:
        if isinstance(node, ast.expr):
            end = node.end_col_offset or 1
            vars(node)["span"] = (self._original(node.col_offset)[0], self._original(end - 1)[1])
        if not isinstance(node, _ALLOWED):
            raise self.source.error("this syntax is not supported in a query.", node)
        if isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str):
            raise self.source.error("a constant must be a number, True, False or a string.", node)
        if isinstance(node, ast.Lambda):
            given = node.args
            if given.vararg or given.kwarg or given.kwonlyargs or given.defaults or given.posonlyargs:
                raise self.source.error("a lambda takes plain arguments only.", node)
        if isinstance(node, ast.Compare) and not self.source.python:
            for side in (node.left, *node.comparators):
                if isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr) and self._bare(side):
                    advice = "Add brackets, or write && and || between conditions."
                    raise self.source.error(f"Python and C++ group & and | differently here. {advice}", node)

    def _bare(self, node: ast.expr) -> bool:
        before, after = self._bytes[: node.col_offset].rstrip(), self._bytes[node.end_col_offset :].lstrip()
        return not (before.endswith(b"(") and after.startswith(b")"))


def _is_mark(node: ast.AST, mark: str) -> bool:
    return isinstance(node, ast.Name) and node.id == mark


class _Unmark(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        made: ast.expr = node
        if _is_mark(node.left, _NOT):
            made = ast.UnaryOp(ast.Not(), node.right)
        elif isinstance(node.right, ast.BinOp) and _is_mark(node.right.left, CARET):
            made = ast.Call(ast.Name(CARET), [node.left, node.right.right], [])
        vars(made)["span"] = vars(node)["span"]
        return made

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.test, ast.Call) and _is_mark(node.test.func, _THEN) and len(node.test.args) == 1:
            node.body, node.test = node.test.args[0], node.body
        return node
