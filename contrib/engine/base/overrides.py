"""`--set key.sub=value`: another value for a key of a YAML config, for one run."""

import copy
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from contrib.engine.base.masking import masked_override
from contrib.engine.base.naming import file_name
from contrib.errors import UserError

_FORM = re.compile(r"(?:([^=]+\.ya?ml):)?([^=.]+(?:\.[^=.]+)*)=(.*)", re.DOTALL).fullmatch
_ABSENT = object()


class Override(msgspec.Struct, array_like=True, frozen=True):
    text: str
    file: str
    """With a file, the key may be new to it. With none, it is set in every file that has it."""
    keys: tuple[str, ...]
    value: str

    def applies_to(self, document: Any, file: str) -> bool:
        if self.file:
            return self.file == file
        for key in self.keys:
            place = _place_in(document, key)
            if place is _ABSENT:
                return False
            document = document[place]
        return True


current: tuple[Override, ...] = ()
"""A task's process is given the driver's."""


def parsed(texts: Iterable[str]) -> tuple[Override, ...]:
    found = []
    for text in texts:
        match = _FORM(text)
        if match is None:
            raise UserError(f"--set {text}: write it as key=value, section.key=value or FILE.yml:key=value.")
        keys = tuple(key.strip() for key in match[2].split("."))
        found.append(Override(text, file_name(match[1]) if match[1] else "", keys, match[3]))
    return tuple(found)


def shown() -> list[str]:
    return [masked_override(override.text) for override in current]


def applied(document: dict[Any, Any], file: str, overrides: Iterable[Override]) -> dict[Any, Any]:
    from contrib.engine.base.yaml_loader import parse_yaml

    for override in overrides:
        if override.applies_to(document, file):
            flag = f"--set {'.'.join(override.keys)}"
            document = _with_value(document, override.keys, parse_yaml(override.value.encode(), flag), flag)
    return document


def _place_in(section: Any, key: str) -> Any:
    """Return the key or the position that this text stands for."""
    if isinstance(section, dict):
        return next((other for other in section if str(other) == key), _ABSENT)
    if isinstance(section, list) and key.isdecimal() and int(key) < len(section):
        return int(key)
    return _ABSENT


def _with_value(section: Any, keys: tuple[str, ...], value: Any, flag: str) -> Any:
    if not keys:
        return value
    changed = {} if section is None else copy.copy(section)
    place = _place_in(changed, keys[0])
    if place is not _ABSENT:
        changed[place] = _with_value(changed[place], keys[1:], value, flag)
    elif isinstance(changed, dict):
        changed[keys[0]] = _with_value(None, keys[1:], value, flag)
    else:
        raise UserError(f"{flag}: what stands above {keys[0]!r} in the file is not a section.")
    return changed
