"""The small files that stages pass on and publish. Each starts with its format and with who made it."""

import json
from typing import Any

import yaml

from contrib import UserError

FORMAT = 1
MARK = "made by greenpipe"
TOY_MARK = f"{MARK} from toy samples"
"""Near the start of every file of a toy's, which is how a toy knows what it may replace."""


def in_all_formats(stem: str) -> list[str]:
    """The paths of a plot and of its copy for a paper."""
    return [f"{stem}.png", f"{stem}.pdf"]


def write_json(path: str, content: dict[str, Any], mark: str = MARK) -> None:
    with open(path, "w", encoding="utf-8") as file:
        json.dump({"format": FORMAT, "origin": mark, **content}, file)


def read_json(path: str) -> dict[str, Any]:
    with open(path, encoding="utf-8") as file:
        content: dict[str, Any] = json.load(file)
    if content.pop("format", None) != FORMAT:
        raise UserError(f"{path}: not in format {FORMAT}, the one that this greenpipe reads.")
    content.pop("origin", None)
    return content


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_small_inline(self, data: dict[str, Any]) -> yaml.Node:
        is_small = len(data) <= 3 and not any(isinstance(value, str | list | dict) for value in data.values())
        return self.represent_mapping("tag:yaml.org,2002:map", data.items(), flow_style=is_small)

    def represent_words_inline(self, data: list[Any]) -> yaml.Node:
        is_short = not any(isinstance(item, list | dict) or " " in str(item) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_short)


_Dumper.add_representer(dict, _Dumper.represent_small_inline)
_Dumper.add_representer(list, _Dumper.represent_words_inline)


def write_yaml(path: str, content: dict[str, Any], mark: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(f"# {mark}\n")
        yaml.dump({"format": FORMAT, **content}, file, _Dumper, allow_unicode=True, sort_keys=False, width=120)
