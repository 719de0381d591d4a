"""From the YAML of an analysis file, with its shorthands and variations, to a typed document."""

import re
from typing import Any

import msgspec

from contrib import UserError, did_you_mean
from tasks.hep import schema
from tasks.hep.schema import Document

_SECTIONS: dict[str, type[schema.Section]] = {
    "": Document,
    "samples": schema.Samples,
    "data": schema.Sample,
    "mc": schema.Sample,
    "fit": schema.Fit,
    "network": schema.Network,
    "cut": schema.Optimised,
    "scan": schema.Scan,
    "candidates": schema.Best,
    "toy": schema.Toy,
}
_LISTS = ("years", "event_id", "spectra", "features", "lipschitz", "increasing", "decreasing", "hidden_layers")
_WORDS = {"object": "a section", "array": "a list", "str": "text", "float": "a number", "int": "a whole number"}
_WORDS |= {"bool": "true or false", "null": "nothing"}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def spelled_out(value: Any, path: tuple[str, ...] = ()) -> Any:
    """The same YAML with text keys and no shorthand, so that variations can be laid over it."""
    match path:
        case ("variations", _):
            return spelled_out(value or {})
        case _ if value is None:
            return None
        case ("years",) | ("wildcards", _):
            return [str(item) if isinstance(item, int | float) else item for item in _listed(value)]
        case ("name" | "label",) if isinstance(value, int | float):
            return str(value)
        case (key,) | ("network" | "scan", key) if key in _LISTS:
            return _listed(value)
        case ("samples", _) if not isinstance(value, dict) or all(str(key).isdigit() for key in value):
            value = {"files": value}
        case ("fit", "signal" | "background") if isinstance(value, str):
            value = {"shape": value}
        case ("network", "cut") if value in ("punzi", "significance"):
            value = {"figure_of_merit": value}
    if not isinstance(value, dict):
        return value
    return {str(key): spelled_out(item, (*path, str(key))) for key, item in value.items()}


def laid_over(base: Any, changes: Any, key: str = "") -> Any:
    """Sections merge, and null removes a key. Anything else is replaced, as is a shape by one of another kind."""
    if not isinstance(base, dict) or not isinstance(changes, dict) or key == "candidates":
        return changes
    if changes.get("shape", base.get("shape")) != base.get("shape"):
        return changes
    merged = base | {name: laid_over(base.get(name), value, name) for name, value in changes.items()}
    return {name: value for name, value in merged.items() if changes.get(name, True) is not None}


def _prepared(value: Any, path: tuple[str, ...] = ()) -> Any:
    """A key with no value is as if absent, and a shape's parameters are set apart."""
    is_shape = path in (("fit", "signal"), ("fit", "background"))
    is_section = not path or is_shape or path == ("define",) or (path[-1] in _SECTIONS and path[0] in _SECTIONS)
    if not isinstance(value, dict) or not is_section:
        return value
    given = {key: _prepared(item, (*path, key)) for key, item in value.items() if item is not None}
    if is_shape:
        own = {"shape": given.pop("shape", schema.DEFAULT_SHAPES[path[1]])}
        own |= {"order": given.pop("order")} if "order" in given and own["shape"] == "chebyshev" else {}
        return own | {"given": given}
    return given


def _explained(error: msgspec.ValidationError) -> str:
    cause, _, path = str(error).partition(" - at `")
    keys = [key for key in re.findall(r"\.(\w+)", path) if key != "given"]
    place = f"{'.'.join(keys)}: " if keys else ""
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        known = _SECTIONS.get(keys[-1] if keys else "", schema.Free).__struct_fields__
        return f"{place}unknown key {unknown[1]!r}." + (
            did_you_mean(unknown[1], known) or f" The keys are: {', '.join(known)}."
        )
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"{place}the key {missing[1]!r} is missing."
    if cause.startswith("Invalid enum value"):
        choices = {"model": "mlp or scan", "figure_of_merit": "punzi or significance"}
        return f"{place}expected {choices.get(keys[-1], 'all, random, {highest: NAME} or {lowest: NAME}')}."

    def in_words(types: re.Match[str]) -> str:
        names = types[1].split(" | ")
        return " or ".join(_WORDS.get(name, name) for name in names if name != "null" or len(names) == 1)

    return f"{place}{re.sub('`(.*?)`', in_words, cause[0].lower() + cause[1:])}."


def typed(text: dict[str, Any], place: str) -> Document:
    try:
        return msgspec.convert(_prepared(text), Document, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{place}: {_explained(error)}") from None
