"""The user's own Python, which an analysis file names as `file.py:function`.

Each function is copied to a file of its own, with only the statements that it needs. Stages run that copy, so an edit
to one function leaves the users of the file's other functions up to date.
"""

import ast
import contextlib
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from contrib import UserError, did_you_mean, digest_of

_REFERENCE = re.compile(r"(.+\.py):([^\W\d]\w*)")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_FINDS_NAMES_ITSELF = {"globals", "eval", "exec", "vars"}


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def _names_in(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _defined_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return {name}
        case ast.Import() | ast.ImportFrom():
            return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    return set()


def _read_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Assign) and _defined_by(statement):
        return _names_in(statement.value)
    return _names_in(statement)


def _is_inert(statement: ast.stmt) -> bool:
    """Whether it is a docstring, or runs only when the file is a script."""
    match statement:
        case ast.Expr(value=ast.Constant()):
            return True
        case ast.If(test=test, orelse=[]):
            return ast.unparse(test) == "__name__ == '__main__'"
    return False


def _needed(statements: list[ast.stmt], name: str) -> list[ast.stmt]:
    """Select the statements that a name rests on, and all that may be there for an effect."""
    statements = [statement for statement in statements if not _is_inert(statement)]
    read = set().union(*map(_read_by, statements))
    if read & _FINDS_NAMES_ITSELF:
        return statements
    own = set().union(*(_defined_by(each) for each in statements if not isinstance(each, ast.Import | ast.ImportFrom)))

    def has_effect(statement: ast.stmt) -> bool:
        if isinstance(statement, _DEFINITIONS):
            return any(_names_in(decorator) & own for decorator in statement.decorator_list)
        return not _defined_by(statement) & read

    wanted = {name}
    while True:
        kept = [each for each in statements if has_effect(each) or _defined_by(each) & wanted]
        more = set().union(*map(_read_by, kept)) - wanted
        if not more:
            return kept
        wanted |= more


class Function(NamedTuple):
    file: str
    name: str
    folder: str
    """Where its copy lies."""

    @staticmethod
    def named(reference: str, resolve: Callable[[str], str], folder: str) -> "Function":
        match = _REFERENCE.fullmatch(reference)
        if not match:
            raise UserError(f"expected file.py:name, not {reference!r}.")
        return Function(resolve(match[1]), match[2], folder)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def copy(self) -> str:
        return os.path.join(self.folder, f"{self.name}-{digest_of(self.file)[:8]}.py")

    def _statements(self, path: str) -> list[ast.stmt]:
        try:
            with open(path, "rb") as file:
                statements = ast.parse(file.read(), self.file).body
        except OSError as error:
            raise UserError(f"{self.file}: {(error.strerror or '').lower()}.") from None
        except SyntaxError as error:
            raise UserError(f"{self.file}, line {error.lineno}: {error.msg}.") from None
        defined = set().union(*map(_defined_by, statements))
        if self.name not in defined:
            raise UserError(f"{self.file} does not define {self.name!r}.{did_you_mean(self.name, defined)}")
        return statements

    def source(self) -> str:
        """The text of its copy. Comments, docstrings and layout are left out."""
        module = ast.Module(_needed(self._statements(self.file), self.name), [])
        for node in ast.walk(module):
            if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
        return f"__file__ = {self.file!r}\n".join(_split_after_futures(ast.unparse(module) + "\n"))

    def arguments(self, path: str) -> dict[str, float | None]:
        """Find its arguments after the first, each with its default if that is a number. Nothing is run."""
        found = [each for each in self._statements(path) if _defined_by(each) == {self.name}][-1]
        if not isinstance(found, ast.FunctionDef) or found.args.vararg or found.args.kwonlyargs or not found.args.args:
            raise UserError(f"{self}: write a density as `def {self.name}(x, a, b)`, with plain arguments.")
        names = [argument.arg for argument in [*found.args.posonlyargs, *found.args.args]]
        defaults: dict[str, float | None] = dict.fromkeys(names)
        for name, default in zip(reversed(names), reversed(found.args.defaults), strict=False):
            with contextlib.suppress(ValueError, TypeError):
                defaults[name] = float(ast.literal_eval(default))
        return {name: defaults[name] for name in names[1:]}

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn what the user's code raises into a message that names the code."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self} raised {type(error).__name__}: {error}") from error

    def load(self, path: str | None = None) -> Callable[..., Any]:
        """Run its copy, or else the file at `path`. It can import the modules that lie beside the user's file."""
        self.make_neighbours_importable()
        with self.blamed():
            found: Callable[..., Any] = runpy.run_path(path or self.copy, run_name="greenpipe_user_code")[self.name]
        return found

    def make_neighbours_importable(self) -> None:
        home = os.path.dirname(os.path.abspath(self.file))
        if home not in sys.path:
            sys.path.append(home)


def _split_after_futures(text: str) -> tuple[str, str]:
    """Python wants the imports from __future__ before any other statement."""
    match = re.match(r"(from __future__ .*\n)*", text)
    assert match is not None
    return text[: match.end()], text[match.end() :]
