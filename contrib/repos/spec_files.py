"""Reading specs as people write them: JSON or YAML, one or several in a file."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from contrib.engine.base.yaml_loader import MAX_BYTES, parse_yaml
from contrib.errors import UserError, did_you_mean
from contrib.repos import spec

MAX_DEPTH = 40
MAX_SECTIONS = 2000
_SECTIONS: dict[str, type[msgspec.Struct]] = {
    **dict.fromkeys(["input", "cross", "union", "join", "group"], spec.Input),
    "pipeline": spec.Name,
    "pfs": spec.Pfs,
    "cron": spec.Cron,
    "secrets": spec.Secret,
    "trigger": spec.Trigger,
    "transform": spec.Transform,
    "resource_requests": spec.Requests,
}
_KUBERNETES: dict[type, str] = {
    spec.Spec: """parallelism_spec hashtree_spec resource_limits sidecar_resource_limits sidecar_resource_requests
        scheduling_spec pod_spec pod_patch tolerations standby autoscaling cache_size max_queue_size chunk_spec
        datum_set_spec enable_stats metadata""",
    spec.Transform: "image_pull_secrets debug",
    spec.Requests: "disk",
    spec.Pfs: "lazy",
}
_ADVICE = {
    "cron": " To run on a schedule, use a cron input.",
    "gpu": " Set `gpus` under [Datum] in luigi.cfg instead.",
}


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value:
            raise ValueError(f"{key!r} is given twice")
    return found


def documents_in(data: bytes, file: str) -> Iterator[Any]:
    if len(data) > MAX_BYTES:
        raise UserError(f"{file}: larger than {MAX_BYTES >> 20} MB, the limit for a spec.")
    try:
        text = data.decode(json.detect_encoding(data))
        ending = file.lower().rpartition(".")[2]
        if ending in ("yml", "yaml") or (ending != "json" and not text.lstrip().startswith(("{", "["))):
            starts = [0, *(marker.start() for marker in re.finditer(r"(?m)^---\s*$", text))][:MAX_SECTIONS]
            for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
                # The blank lines keep the line numbers of errors true.
                yield parse_yaml(("\n" * text.count("\n", 0, start) + text[start:end]).encode(), file)
            return
        position, decoder, word = 0, json.JSONDecoder(object_pairs_hook=_once_each), re.compile(r"\S")
        while following := word.search(text, position):
            document, position = decoder.raw_decode(text, following.start())
            yield document
    except UnicodeError:
        raise UserError(f"{file}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{file}: more than {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise UserError(f"{file}: not valid JSON: {error}.") from None


class _Tidier:
    def __init__(self, notices: list[str], file: str) -> None:
        self._notices, self._file, self._sections = notices, file, 0

    def tidied(self, value: Any, section: type[msgspec.Struct], place: str, depth: int = 0) -> Any:
        """Return the value with snake_case keys, and without nulls or the fields that mean nothing here."""
        self._sections += 1
        if depth > MAX_DEPTH or self._sections > MAX_SECTIONS:
            raise UserError(f"more than {MAX_DEPTH} levels deep or {MAX_SECTIONS:,} sections.")
        if isinstance(value, list):
            return [self.tidied(item, section, f"{place[:-1]}[{at}].", depth + 1) for at, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        kept = {}
        for written, item in value.items():
            key = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(written)).lower()
            if key in _KUBERNETES.get(section, "").split():
                self._notices.append(f"{self._file}: {place}{key} is ignored: it only means something on Kubernetes.")
            elif key not in section.__struct_fields__:
                advice = _ADVICE.get(key) or did_you_mean(key, section.__struct_fields__)
                raise UserError(f"greenpipe does not support the field {place}{written}.{advice}")
            elif key in kept:
                raise UserError(f"{place}{key} is given twice.")
            elif item is not None:
                kept[key] = self.tidied(item, _SECTIONS[key], f"{place}{key}.", depth + 1) if key in _SECTIONS else item
        return kept


def to_spec(document: Any, notices: list[str], file: str = "spec") -> spec.Spec:
    try:
        return msgspec.convert(_Tidier(notices, file).tidied(document, spec.Spec, ""), spec.Spec, strict=False)
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        advice = " Put it in quotes." if re.match(r"Expected `str`, got `(int|float|bool|date)", cause) else ""
        place = place.strip(".`").replace("[...]", "")
        where = f"{file}: {place}" if place else file
        raise UserError(f"{where}: {cause}.{advice}") from None


def read_specs(data: bytes, file: str, notices: list[str]) -> list[spec.Spec]:
    documents = [item for found in documents_in(data, file) for item in (found if isinstance(found, list) else [found])]
    specs = [to_spec(document, notices, file) for document in documents if document is not None]
    if not specs:
        raise UserError(f"{file}: there is no pipeline spec in it.")
    return specs
