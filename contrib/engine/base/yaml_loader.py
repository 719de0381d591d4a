"""YAML as people type it: `1e5` is a number, `0123` is text, and a key given twice is an error."""

import re
from typing import Any

import yaml

from contrib.errors import UserError

MAX_BYTES = 16 << 20
MAX_DEPTH = 100
MAX_VALUES = 2_000_000


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _number_or_text(loader: _Loader, node: yaml.ScalarNode) -> object:
    """YAML 1.1 would read the run number 0123 as 83, and the time 12:30 as 750."""
    if ":" in node.value or re.fullmatch(r"[-+]?0[\d_]+", node.value):
        return node.value
    return loader.construct_yaml_int(node) if node.tag.endswith("int") else loader.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _number_or_text)
_Loader.add_constructor("tag:yaml.org,2002:float", _number_or_text)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)


def _check_size(data: bytes, name: str) -> None:
    """Count values as aliases will repeat them, before anything is built."""
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    count = 0
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # an alias to it from inside would repeat for ever
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = count - start
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH or count > MAX_VALUES:
            raise UserError(f"{name}: more than {MAX_DEPTH} levels deep or {MAX_VALUES:,} values.")


def parse_yaml(data: bytes, name: str) -> Any:
    if len(data) > MAX_BYTES:
        raise UserError(f"{name}: larger than {MAX_BYTES >> 20} MB, the limit for a YAML file.")
    try:
        _check_size(data, name)
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        tab = b"\t" in b"".join(data.splitlines()[line : line + 1])
        advice = " Indent with spaces, not tabs." if tab else ""
        raise UserError(f"{name}, line {line + 1}: not valid YAML: {error.problem}.{advice}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{name}: {error.reason} at byte {error.position}. Save it as UTF-8 text.") from None
    except ValueError as error:
        raise UserError(f"{name}: not valid YAML: {error}.") from None
