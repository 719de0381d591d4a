"""The start of a process that plans a recorded request. It reads the request on standard input.

This file is run as a script, and imports nothing of ours before it must: `contrib` looks at `sys.argv` on import.
"""

import ast
import importlib
import json
import sys
import types
from typing import Any


def _load_script(path: str) -> None:
    """Load a script as `__main__`, as it was in its run, but leave out its main block."""
    with open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
    kept = [statement for statement in tree.body if not _is_main_block(statement)]
    if len(kept) == len(tree.body):
        sys.exit(f'{path} has no `if __name__ == "__main__":`, so its tasks cannot be loaded without running it.')
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    exec(compile(ast.Module(kept, []), path, "exec"), vars(main))


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _build(request: dict[str, Any]) -> None:
    import luigi
    from luigi.cmdline_parser import CmdlineParser

    from contrib.engine.base.naming import ClassName, find_class

    if request["script"]:
        _load_script(request["script"])
    classes = [find_class(ClassName(module, name)) for module, name, _ in request["tasks"]]
    with CmdlineParser.global_instance([classes[0].get_task_family(), *request["arguments"]]):
        tasks = [cls.from_str_params(values) for cls, (_, _, values) in zip(classes, request["tasks"], strict=True)]
        luigi.build(tasks, **request["options"])


def _replay(request: dict[str, Any]) -> None:
    sys.path[:0] = request["paths"]
    sys.argv = [request["program"], *request["arguments"]]
    if request["program"] == "greenpipe":
        importlib.import_module("contrib.cli").main()
    importlib.import_module("contrib.public")  # even if the module no longer does: Luigi's own worker would run tasks
    if request["program"] == "luigi":
        importlib.import_module("luigi.cmdline").luigi_run(request["arguments"])
    _build(request)


if __name__ == "__main__":
    try:
        _replay(json.load(sys.stdin))
    except Exception as error:
        sys.exit(importlib.import_module("contrib.watch.failed_starts").describe(error))
