"""What counts as a rule's code: its body, and the functions and values of the Snakefile that the body names."""

import ast
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

from contrib.digests import digest_of
from contrib.engine.observing import variables
from contrib.engine.tracking import uses
from contrib.engine.tracking.live_values import describe
from contrib.snakefiles.internals import Rule, Workflow

JOB_NAMES = frozenset(["input", "output", "params", "wildcards", "threads", "resources", "log", "rule", "jobid"])
_FIELD = re.compile(r"(?<!\{)(?:\{\{)*\{([A-Za-z_]\w*)")
_CONFIG_KEY = re.compile(r"""(?:\[\[?|\.get\()\s*(["'])([^"'{}]+)\1\s*[],)]|\$([\w.]+)""")
_BARE_KEY = re.compile(r"\[(\w+)\]")
_CONFIG_IN_SCRIPT = re.compile(r"\bsnakemake(?:[.@]config|(_config))\b")
_HANDS_ON_EVERYTHING = re.compile(r"(?<!from )(?<!import )\bsnakemake\b(?![.@])|\bsource\(|\b(globals|locals)\(")


@dataclass
class Code:
    settings: dict[str, object] = field(default_factory=dict)
    """Plain values, under the names that `why` shows."""
    imported: list[Any] = field(default_factory=list)
    """Modules, and their functions and classes. The engine follows those itself."""
    variables: set[str] = field(default_factory=set)
    """The environment variables that its Python names."""
    scripts: dict[str, dict[str, object]] = field(default_factory=dict)
    """For each of the rule's scripts that has been read: the config and the variables that it uses."""
    command: CodeType | None = None
    """The expression after `shell:`. Snakemake evaluates it for each job, which matters for an f-string."""


def fields_of(template: str) -> list[str]:
    """Return the variables that a command names."""
    return _FIELD.findall(template)


def _digest(value: object) -> str:
    return digest_of(describe(value, lambda _: None, by_state=True))


def _config_settings(config: dict[Any, Any], keys: list[str | None]) -> dict[str, object]:
    """A key of None stands for a use that may read any key."""
    if None in keys:
        return {"config": _digest(config)}
    values = {str(key): [value] for key, value in config.items()}
    return {f"config[{key}]": _digest(values.get(str(key))) for key in keys}


def _key_at(text: str, position: int, *, bare: bool) -> str | None:
    """Return the key that follows a mention of the config, if it is written out. Commands do not quote theirs."""
    match = (_BARE_KEY if bare else _CONFIG_KEY).match(text, position)
    return match[match.lastindex or 0] if match else None


def used_by_script(path: str, config: dict[Any, Any]) -> dict[str, object]:
    with open(path, errors="replace") as file:
        text = re.sub(r"(?m)^\s*#.*", "", file.read())
    keys = [_key_at(text, match.end(), bare=bool(match[1])) for match in _CONFIG_IN_SCRIPT.finditer(text)]
    if "snakemake@config$" in text:  # in R, the start of a key stands for the key
        keys += [name for name in map(str, config) if name.startswith(tuple(filter(None, keys)))]
    if _HANDS_ON_EVERYTHING.search(text):
        keys.append(None)
    return _config_settings(config, keys) | variable_settings(variables.named_in(text))


def variable_settings(names: set[str]) -> dict[str, object]:
    """The engine cannot see these uses: Snakemake runs a copy of each script, and a Snakefile is not a module."""
    return {f"${name}": uses.variable_stamp(name) for name in names if name in os.environ and variables.counts(name)}


@functools.cache
def _definitions(python: str) -> list[ast.FunctionDef | ast.Lambda | ast.ClassDef]:
    return [
        node for node in ast.walk(ast.parse(python)) if isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef)
    ]


def _first_line(node: ast.FunctionDef | ast.Lambda | ast.ClassDef) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def _names(tree: ast.AST) -> Iterator[str]:
    """Yield the variables that code names, also inside the texts that it may pass to `shell`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from fields_of(node.value)


class CodeReader:
    """Collects the code and the values that one rule reaches."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._seen: set[object] = set()
        self.code = Code()

    def add_body(self, rule: Rule) -> None:
        scope = rule.run_func.__globals__
        around = [self._workflow.shell_prefix, self._workflow.shell_suffix]
        if any(around) and not rule.norun:
            self.code.settings["shell prefix"] = around
        if rule.shellcmd is not None:
            (function,) = self._trees(rule.run_func)
            command = next(node for node in ast.walk(function.body[0]) if isinstance(node, ast.Call)).args[0]
            self.code.settings["shell"] = ast.unparse(command)
            self.code.command = compile(ast.Expression(command), rule.run_func.__code__.co_filename, "eval")
            self._add_names(command, scope, JOB_NAMES)
        elif rule.template_engine:
            self.code.settings["template_engine"] = rule.template_engine
            self.code.settings.update(_config_settings(scope["config"], [None]))
        elif not (rule.norun or rule.script or rule.wrapper or rule.notebook):
            for node in self._trees(rule.run_func):
                body = ast.Module(node.body, [])
                self.code.settings["run"] = digest_of(ast.unparse(body))
                self.code.variables |= variables.named_in(ast.unparse(body))
                self._add_names(body, scope, JOB_NAMES)

    def value(self, value: object) -> Any:
        """Return a value as plain data. The code of any function inside it is added."""
        home = str(type(value).__module__)
        holds_the_workflow = home.startswith("snakemake.") and home != "snakemake.utils"
        return describe(value, self._add_definition, by_state=not holds_the_workflow)

    def _trees(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        nodes = _definitions(self._workflow.python[code.co_filename])
        return [node for node in nodes if _first_line(node) == code.co_firstlineno]

    def _add_definition(self, item: FunctionType | type) -> None:
        if item in self._seen:
            return
        self._seen.add(item)
        if isinstance(item, FunctionType) and item.__code__.co_filename in self._workflow.python:
            trees = self._trees(item)
            name = f"function {item.__qualname__}"
            self.code.settings[name] = digest_of([self.code.settings.get(name), *map(ast.unparse, trees)])
            for tree in trees:
                self.code.variables |= variables.named_in(ast.unparse(tree))
                self._add_names(tree, item.__globals__, frozenset(item.__code__.co_varnames))
        elif isinstance(item, type) and item.__module__ is None:
            members = {name: member for name, member in vars(item).items() if name != "__dict__"}
            unwrapped = [getattr(member, "fget", getattr(member, "__func__", member)) for member in members.values()]
            self.code.settings[f"class {item.__qualname__}"] = digest_of(self.value([unwrapped, item.__bases__]))
        elif not str(item.__module__).startswith(("snakemake", "builtins")):
            self.code.imported.append(item)

    def _add_names(self, tree: ast.AST, scope: dict[str, Any], local: frozenset[str]) -> None:
        for name in sorted(set(_names(tree)) - local):
            if name not in scope or (name not in ("config", "rules") and (name, id(scope)) in self._seen):
                continue
            self._seen.add((name, id(scope)))
            if name == "config":
                self._add_config(ast.unparse(tree), scope["config"])
            elif name == "rules":
                self._add_rules(ast.unparse(tree), scope["rules"])
            elif name != "checkpoints" and scope[name] is not self._workflow.built_in.get(name, self):
                self._add_variable(name, scope[name])
                if isinstance(scope[name], str):  # it may be a command
                    self._add_names(ast.Constant(scope[name]), scope, local)

    def _add_config(self, text: str, config: dict[Any, Any]) -> None:
        mentions = re.finditer(r"(\{?)\bconfig\b", text)
        keys = []
        for match in mentions:
            quoted = _key_at(text, match.end(), bare=False)
            bare = _key_at(text, match.end(), bare=True)
            # In an f-string, {config[name]} names a variable and not a key.
            keys.append(quoted or (bare if match[1] and bare in config else None))
        self.code.settings.update(_config_settings(config, keys))

    def _add_rules(self, text: str, rules: Any) -> None:
        for name, part in re.findall(r"\brules\.(\w+)\.(input|output|params|log)\b", text):
            if hasattr(rules, name):
                items = list(getattr(getattr(rules, name), part))
                self.code.settings[f"rules.{name}.{part}"] = digest_of(self.value(items))

    def _add_variable(self, name: str, value: object) -> None:
        if isinstance(value, ModuleType):
            self.code.imported.append(value)
            return
        self.code.settings[f"variable {name}"] = digest_of(self.value(value))


def code_of(workflow: Workflow, rule: Rule) -> Code:
    reader = CodeReader(workflow)
    reader.add_body(rule)
    return reader.code
