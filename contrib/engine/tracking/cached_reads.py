"""Finding functions that cache what they read. A later task in the same process could use such a value unseen."""

import ast
import functools
from types import CodeType, FrameType, ModuleType
from typing import Any

import luigi

from contrib.engine.base import pinned_files
from contrib.engine.tracking.modules import is_project
from contrib.engine.tracking.outline import changed_by


def may_cache(frame: FrameType) -> bool:
    code, module = frame.f_code, frame.f_globals.get("__name__", "")
    if module == "functools":  # cached_property; each attempt has task objects of its own
        return not isinstance(frame.f_locals.get("instance"), luigi.Task)
    if not _is_projects(module, code.co_filename):
        return "cache" in module
    owner: Any = frame.f_globals.get(code.co_qualname.partition(".")[0])
    function = vars(owner).get(code.co_name) if isinstance(owner, type) else owner
    if hasattr(getattr(function, "__func__", None) or getattr(function, "fget", function), "cache_info"):
        return True
    return any(_outlasts(frame, function, *store) for store in _stores(code))


_is_projects = functools.cache(lambda module, path: not path.startswith("<") and is_project(module, path))


def _outlasts(frame: FrameType, function: Any, root: str, attribute: str) -> bool:
    """Whether the variable `root`, or its `attribute`, holds something that is older than this call."""
    code = frame.f_code
    if root not in code.co_varnames + code.co_cellvars:
        return not isinstance(frame.f_globals.get(root), ModuleType)
    value = frame.f_locals.get(root)
    if isinstance(value, luigi.Task):
        return attribute == "__class__" or isinstance(getattr(type(value), attribute, None), dict | list | set)
    if root in ("self", "cls"):
        return code.co_name not in ("__init__", "__post_init__")
    shared = (*frame.f_globals.values(), *(getattr(function, "__defaults__", None) or ()))
    return value is not None and any(value is other for other in shared)


@functools.lru_cache(maxsize=32)
def _functions(source: bytes) -> dict[int, ast.AST]:
    found = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return {(node.decorator_list[0] if node.decorator_list else node).lineno: node for node in found}


@functools.cache
def _stores(code: CodeType) -> set[tuple[str, str]]:
    """Return each variable that a function stores into, with the first attribute after it."""
    function = _functions(pinned_files.read(code.co_filename) or b"").get(code.co_firstlineno)
    stores: set[tuple[str, str]] = set()
    if function is None:
        return stores
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            stores.update((name, "") for name in node.names)
        elif changed := changed_by(node):
            root, *attributes = ast.unparse(changed).replace("type(self)", "self.__class__").split("[")[0].split(".")
            if root.isidentifier():
                stores.add((root, "".join(attributes[:1])))
    return stores
