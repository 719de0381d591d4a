"""Provenance: the values, programs and code that a task was made with. No secret or blinded number is among them."""

import collections
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from contrib.engine.base.masking import fit_to_share, looks_secret, private_values
from contrib.engine.planning.fingerprint import SETTING
from contrib.engine.planning.graph import Node
from contrib.engine.planning.tracked_task import TrackedTask
from contrib.engine.state.entries import Aspect, Read, Record, UseKind
from contrib.engine.state.journal import Journal
from contrib.engine.tracking import uses
from contrib.engine.tracking.config import load_config
from contrib.watch.model.rows import CodeList, Recipe

WITHHELD = "(withheld)"
GIVEN_WITH_SET = "given with --set: "
_BLINDING = re.compile(r"blind|salt", re.I)
_LONGEST_VALUE = 2000


class Recipes:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._places: dict[tuple[Any, ...], int] = {}
        self.listed: list[Recipe] = []
        self.codes: dict[str, CodeList] = {}

    def place_of(self, node: Node) -> int | None:
        """Return the place of a task's recipe in `listed`."""
        record = self._journal.records.get(node.key)
        if record is None or not record.code:
            return None
        accepted = record.accepted
        parts = (record.reads, record.facts.items(), record.scripts.items(), record.uses, accepted, record.overrides)
        same = (node.complete, record.code, *map(tuple, parts))
        if same not in self._places:
            self._places[same] = len(self.listed)
            # An accepted change may have been to a value, so today's need not be the one that was used.
            values = _values(node, record) if node.complete and not accepted else {}
            self.listed.append(Recipe(record.code, values, _used(self._journal, record), accepted))
        if record.code not in self.codes and record.code in self._journal.codes:
            self.codes[record.code] = _code_list(self._journal.codes[record.code].units)
        return self._places[same]


def _used(journal: Journal, record: Record) -> list[tuple[str, str, str]]:
    used = [("script", name, stamp) for name, stamp in record.scripts.items()]
    used += [("environment", name, stamp) for name, stamp in record.facts.items() if not name.startswith(SETTING)]
    for kind, name, stamp in uses.listed(journal, record):
        used.append((kind, name, "" if kind == UseKind.VARIABLE.value else stamp))
    return sorted(used, key=lambda item: (item[0] != UseKind.PROGRAM.value, item[1].startswith("/"), item))


def _values(node: Node, record: Record) -> dict[str, str]:
    """The task is up to date, so the values that it would read now are those that it did read."""
    task = node.task
    values: dict[str, Any] = {}
    if isinstance(task, TrackedTask):
        values.update(task.derived_settings())
    for read in record.reads:
        if read.aspect is Aspect.VALUE and read.digest != "absent":
            values[f"{read.file}: {'.'.join(map(str, read.keys))}".removesuffix(": ")] = _config_value(read)
    for override in record.overrides:
        path, _, text = override.partition("=")
        values[GIVEN_WITH_SET + path] = text
    withheld = getattr(task, "withheld_settings", ())
    shown: dict[str, str] = {}
    for name, value in values.items():
        _flatten(name, msgspec.to_builtins(value, enc_hook=_plain, str_keys=False), withheld, shown)
    private = private_values(task)
    return {name: fit_to_share(text, private)[:_LONGEST_VALUE] for name, text in shown.items()}


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return str(value)


def _config_value(read: Read) -> Any:
    value: Any = load_config(read.file).peek()
    for key in read.keys:
        value = value[key]
    return value


def is_hidden(keys: Iterable[str], withheld: Collection[str]) -> bool:
    """Say whether the value under these keys may not be shown."""
    return any(key in withheld or _BLINDING.search(key) or looks_secret(key, "") for key in keys)


def _flatten(name: str, value: Any, withheld: Collection[str], shown: dict[str, str]) -> None:
    """Give each value inside a section a line of its own."""
    if value is None or value in ({}, [], ()):
        return
    if is_hidden(name.rpartition(": ")[2].split("."), withheld) and not isinstance(value, bool):
        shown[name] = WITHHELD
    elif isinstance(value, dict):
        for key, item in value.items():
            _flatten(f"{name}.{key}", item, withheld, shown)
    elif isinstance(value, list | tuple) and _holds_section(value):
        for index, item in enumerate(value, 1):
            _flatten(f"{name}.{index}", item, withheld, shown)
    elif isinstance(value, list | tuple):
        shown[name] = ", ".join(map(str, value))
    else:
        shown[name] = str(value)


def _holds_section(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list | tuple) and any(map(_holds_section, value)))


def _is_shipped(unit: str) -> bool:
    """A user's own `tasks` module lies in their folder. Ours does only in a checkout, beside `contrib`."""
    top = unit.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    home = os.path.dirname(sys.modules["contrib"].__path__[0])
    return top in ("contrib", "tasks") and file.startswith(os.path.join(home, top, ""))


def _code_list(units: dict[str, str]) -> CodeList:
    own, libraries = [], []
    shipped = collections.Counter[str]()
    for name, digest in sorted(units.items()):
        if name.startswith("library ") or name == "Python":
            libraries.append((name.removeprefix("library "), digest))
        elif name.startswith("the "):  # the digest of a bare number would give it away to anyone who tried a few
            continue
        elif _is_shipped(name):
            shipped[_module_of(name)] += 1
        else:
            own.append((name, digest[:12]))
    return CodeList(own, dict(sorted(shipped.items(), key=lambda item: item[0].startswith("contrib"))), libraries)


def _module_of(unit: str) -> str:
    """Return the package of a shipped function, such as `tasks.hep`."""
    return ".".join(re.split(r"[. ,]", unit)[:2])
