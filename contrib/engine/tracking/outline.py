"""The outline of one Python file: its statements, what each defines, and what each refers to.

A reference is a dotted name. It starts with ":" when its first part is a global of this module; otherwise it is an
import's path, with leading dots if that was relative.
"""

import ast
import re
from collections.abc import Iterator

import msgspec

from contrib.digests import digest

EVERYTHING = ":*"
"""The reference that stands for this whole module."""
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
REFLECTION = {"globals", "eval", "exec"}
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault"}
PANDAS_NAME = re.compile(r"(?<![\w.])@([A-Za-z_]\w*)")
"""As in df.query("pt > @CUT")."""
FIELD = re.compile(r"\{(?:self\.)?([A-Za-z_]\w*)")
_FILE_WORD = re.compile(r"[\w./~+-]+\.[A-Za-z]\w{0,4}\b|\.{0,2}[\w+-]*/[\w./+-]+")


class Piece(msgspec.Struct, array_like=True):
    """A statement at the top of a module or of a class."""

    names: list[str]
    digest: str
    references: list[str]
    attributes: list[str]
    """Attributes taken from objects of unknown type, which may be other tasks."""
    own_attributes: list[str]
    words: list[str]
    """Words in its strings that may name files."""
    imports_by_name: bool
    mutates: list[str]
    """The globals that calling it changes, as a registering decorator does."""
    calls: list[str] = []
    """What it calls when the module is imported. A decorator has "@" before it."""
    effect: bool = False
    """Whether it can matter without being named, as `np.random.seed(1)` does."""
    main: bool = False
    members: "list[Piece] | None" = None
    bases: list[str] = []
    lines: tuple[int, int] = (0, 0)
    fields: list[str] = []
    """The names in braces in its strings, which in a command may be the task's attributes."""


class Outline(msgspec.Struct, array_like=True):
    pieces: list[Piece]
    aliases: dict[str, list[str]]
    stars: list[str]
    imported: list[str]


def _chain(node: ast.expr) -> tuple[ast.expr, list[str]]:
    """`a.b.c` as the node `a` and ["b", "c"]."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    return node, attributes


def _dotted(node: ast.expr) -> list[str]:
    root, attributes = _chain(node.func if isinstance(node, ast.Call) else node)
    return [":" + ".".join([root.id, *attributes])] if isinstance(root, ast.Name) else []


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """A node and all inside it that shares its scope."""
    yield node
    if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.comprehension) and child is node.target):
                yield from _in_scope(child)


def _imports(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """For each name that an import statement binds, yield the name, what it stands for, and the path that is loaded."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top, alias.name
    elif isinstance(node, ast.ImportFrom):
        base = "." * node.level + (node.module + "." if node.module else "")
        for alias in node.names:
            yield alias.asname or alias.name, base + alias.name, base + alias.name


def _bound(node: ast.AST) -> str | None:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return node.name
    return node.id if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) else None


def changed_by(node: ast.AST) -> ast.expr | None:
    """The object that this node stores into, if it does."""
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return node.value
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
        return node.func.value
    return None


def _mutated(node: ast.AST) -> str | None:
    changed = changed_by(node)
    return _root(changed) if changed else None


class _Uses(ast.NodeVisitor):
    def __init__(self) -> None:
        self.references: set[str] = set()
        self.attributes: set[str] = set()
        self.own_attributes: set[str] = set()
        self.words: set[str] = set()
        self.fields: set[str] = set()
        self.mutates: set[str] = set()
        self.imports_by_name = False
        self._scopes: list[dict[str, list[str]]] = []

    def _local(self, name: str) -> list[str] | None:
        """The imports that a local name stands for, or None for a global."""
        return next((scope[name] for scope in reversed(self._scopes) if name in scope), None)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        arguments = [argument for argument in ast.walk(node.args) if isinstance(argument, ast.arg)]
        for outside in (*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults):
            if outside:
                self.visit(outside)
        body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else list(node.body)
        inside = [inner for statement in body for inner in _in_scope(statement)]
        scope: dict[str, list[str]] = {argument.arg: [] for argument in arguments}
        for inner in inside:
            if name := _bound(inner):
                scope.setdefault(name, [])
            for name, target, loaded in _imports(inner):
                scope.setdefault(name, []).append(target)
                self.references.add(loaded + ".")  # a trailing dot: loaded, for whatever that does, but not used
        for inner in inside:
            if isinstance(inner, ast.Global):
                self.mutates.update(inner.names)
                for name in inner.names:
                    self.references.update(scope.pop(name, []))
        self._scopes.append(scope)
        self.mutates.update(name for name in map(_mutated, inside) if name and self._local(name) is None)
        for statement in body:
            self.visit(statement)
        self._scopes.pop()

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _function

    def _name(self, node: ast.Name | ast.Attribute) -> None:
        root, attributes = _chain(node)
        if not isinstance(root, ast.Name):
            self.attributes.update(attributes)
            self.visit(root)
            return
        local = self._local(root.id)
        if root.id in ("self", "cls"):
            self.own_attributes.update(attributes[:1])
            self.attributes.update(attributes[1:])
        elif local is None:
            self.references.add(":" + ".".join([root.id, *attributes]))
        elif local:
            self.references.update(".".join([target, *attributes]) for target in local)
        else:
            self.attributes.update(attributes)
        if (local is None and root.id in REFLECTION) or {"modules", "__subclasses__"} & set(attributes):
            self.references.add(EVERYTHING)
        if {root.id, *attributes} & {"import_module", "__import__", "run_module", "eval", "exec"} and local != []:
            self.imports_by_name = True

    visit_Name = visit_Attribute = _name

    def visit_Call(self, node: ast.Call) -> None:
        if isinstance(node.func, ast.Name) and node.func.id == "getattr" and len(node.args) > 1:
            name = node.args[1]
            own = isinstance(node.args[0], ast.Name) and node.args[0].id == "self"
            if isinstance(name, ast.Constant):
                (self.own_attributes if own else self.attributes).add(str(name.value))
        self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str):
            self.fields.update(FIELD.findall(node.value[:10_000]))
            self.words.update(_FILE_WORD.findall(node.value[:10_000]))
            self.references.update(":" + name for name in PANDAS_NAME.findall(node.value[:10_000]))


def _piece(statement: ast.stmt, names: set[str]) -> Piece:
    uses = _Uses()
    uses.visit(statement)
    listed = map(sorted, (uses.references, uses.attributes, uses.own_attributes, uses.words, uses.mutates))
    references, attributes, own, words, mutates = listed
    text = ast.dump(statement).encode(errors="backslashreplace")
    piece = Piece(sorted(names), digest(text), references, attributes, own, words, uses.imports_by_name, mutates)
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    piece.fields = sorted(uses.fields)
    piece.lines = first, statement.end_lineno or first
    return piece


def _class_piece(node: ast.ClassDef) -> Piece:
    body, node.body = node.body, []
    piece = _piece(node, {node.name})
    piece.members = [_piece(member, set(filter(None, map(_bound, _in_scope(member))))) for member in body]
    piece.lines = piece.lines[0], max(node.lineno, body[0].lineno - 1 if body else 0)
    piece.bases = [dotted for base in node.bases for dotted in _dotted(base)]
    piece.calls = list(piece.bases)
    piece.mutates = [name for member in piece.members if "__init_subclass__" in member.names for name in member.mutates]
    return piece


def drop_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Module)):
            node.body = [
                statement
                for statement in node.body
                if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
            ]


def outline(source: bytes, path: str) -> Outline:
    tree = ast.parse(source, path)
    if b"__doc__" not in source:
        drop_docstrings(tree)
    result = Outline([], {}, [], [])
    for statement in tree.body:
        test = ast.unparse(statement.test) if isinstance(statement, ast.If) and not statement.orelse else ""
        if test.endswith("TYPE_CHECKING"):
            continue
        inside = list(_in_scope(statement))
        for inner in inside:
            for name, target, loaded in _imports(inner):
                result.imported.append(loaded.removesuffix(".*"))
                if name == "*":
                    result.stars.append(target.removesuffix("*"))
                else:
                    result.aliases.setdefault(name, []).append(target)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            continue
        if isinstance(statement, ast.ClassDef):
            piece = _class_piece(statement)
        else:
            piece = _statement_piece(statement, inside, result)
        for inner in inside:
            piece.calls += ["@" + dotted for item in getattr(inner, "decorator_list", ()) for dotted in _dotted(item)]
        piece.main = test == "__name__ == '__main__'"
        result.pieces.append(piece)
    return result


def _statement_piece(statement: ast.stmt, inside: list[ast.AST], so_far: Outline) -> Piece:
    bound = {name for inner in inside for name in (_bound(inner), *(name for name, _, _ in _imports(inner))) if name}
    touched = set(filter(None, map(_mutated, inside)))
    effect = False
    for inner in inside:
        if isinstance(inner, ast.Expr):
            method = inner.value.func if isinstance(inner.value, ast.Call) else None
            owner = _root(method) if isinstance(method, ast.Attribute) else None
            if owner:
                touched.add(owner)
            else:
                effect = True
    piece = _piece(statement, bound | touched)
    piece.effect = effect or bool(touched & so_far.aliases.keys()) or bool(touched and so_far.stars)
    piece.calls = [dotted for inner in inside if isinstance(inner, ast.Call) for dotted in _dotted(inner)]
    return piece
