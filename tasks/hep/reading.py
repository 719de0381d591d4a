"""From the YAML of an analysis file, with its shorthands and variations, to a typed document."""

import re
from typing import Any, TypeVar

import msgspec

from contrib import UserError, did_you_mean
from tasks.hep import schema
from tasks.hep.schema import Document

T = TypeVar("T")
_SECTIONS: dict[str, type[schema.Section]] = {
    "": Document,
    "samples.*": schema.Sample,
    "columns.*": schema.PythonColumn,
    "spectra.*": schema.Spectrum,
    "fit": schema.Fit,
    "fit.signal": schema.Shape,
    "fit.background": schema.Shape,
    "fit.components.*": schema.Shape,
    "fit.categories.*": schema.Category,
    "fit.limit": schema.Limit,
    "fit.toys": schema.Toys,
    "fit.blind_offset": schema.BlindOffset,
    "network": schema.Network,
    "network.cut": schema.Optimised,
    "scan": schema.Scan,
    "candidates": schema.Best,
    "toy": schema.Toy,
}
"""By their place in the file. A star stands for a name that the user chooses."""
_LISTS = ("years", "event_id", "features", "lipschitz", "increasing", "decreasing", "hidden_layers", "split", "by")
_WORDS = {"object": "a section", "array": "a list", "str": "text", "float": "a number", "int": "a whole number"}
_WORDS |= {"bool": "true or false", "null": "nothing"}
_CHOICES = {"figure_of_merit": "punzi or significance", "candidates": "all, random, {highest: NAME} or {lowest: NAME}"}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _spelled_out_fit(value: Any, path: tuple[str, ...]) -> Any:
    match path:
        case ("signal" | "background",) | ("components", _) if isinstance(value, str):
            return {"shape": value}
        case ("signal" | "background", "shape") | ("components", _, "shape") if _are_texts(value):
            return " + ".join(value)
        case ("categories", "by") | ("categories", _, "components") | ("toys", "inject", _):
            return _listed(value)
        case ("categories", _) if isinstance(value, str):
            return {"cut": value}
        case ("limit",) if isinstance(value, str):
            return {"parameter": value}
        case ("toys",) if isinstance(value, int):
            return {"number": value}
        case ("blind_offset", "seed"):
            return str(value)
        case (key,) if key in _LISTS:
            return _listed(value)
    return value


def spelled_out(value: Any, path: tuple[str, ...] = ()) -> Any:
    """The same YAML with text keys and no shorthand, so that variations can be laid over it."""
    match path:
        case ("variations", _):
            return spelled_out(value or {})
        case ("spectra", _) | ("fit", "parameters", _) if value is None:
            return {}
        case _ if value is None:
            return None
        case ("years",) | ("wildcards", _) | ("systematics", _):
            return [str(item) if isinstance(item, int | float) else item for item in _listed(value)]
        case ("name" | "label",) if isinstance(value, int | float):
            return str(value)
        case (key,) | ("network" | "scan", key) if key in _LISTS:
            return _listed(value)
        case ("columns", _, "inputs"):
            return _listed(value)
        case ("spectra",) if _are_texts(_listed(value)):
            value = dict.fromkeys(_listed(value))
        case ("samples", _) if not isinstance(value, dict) or all(str(key).isdigit() for key in value):
            value = {"files": value}
        case ("network", "cut") if value in ("punzi", "significance"):
            value = {"figure_of_merit": value}
        case ("fit", *inner):
            value = _spelled_out_fit(value, tuple(inner))
    if not isinstance(value, dict):
        return value
    return {str(key): spelled_out(item, (*path, str(key))) for key, item in value.items()}


def laid_over(base: Any, changes: Any, path: tuple[str, ...] = ()) -> Any:
    """Sections merge, and null removes a key. Anything else is replaced."""
    if not isinstance(base, dict) or not isinstance(changes, dict) or path in (("candidates",), ("spectra",)):
        return changes
    is_shape = _section_at(path) is schema.Shape
    if is_shape and "template" in changes:
        base = {name: value for name, value in base.items() if name == "yield"}
    elif is_shape and changes.get("shape", base.get("shape")) != base.get("shape"):
        # Another shape has other parameters.
        base = {name: value for name, value in base.items() if name in ("yield", "from")}
    merged = base | {name: laid_over(base.get(name), value, (*path, name)) for name, value in changes.items()}
    return {name: value for name, value in merged.items() if changes.get(name, True) is not None}


def _section_at(path: tuple[str, ...]) -> type[schema.Section] | None:
    names = [str(key) for key in path]
    return _SECTIONS.get(".".join(names)) or _SECTIONS.get(".".join([*names[:-1], "*"]))


def _prepared_shape(given: dict[str, Any], default: str) -> dict[str, Any]:
    """Set a shape's parameters apart from its other keys."""
    own: dict[str, Any] = {key: given.pop(key) for key in ("shape", "from", "template") if key in given}
    if "template" not in own:
        own.setdefault("shape", default)
    if "order" in given and re.search(r"\b(chebyshev|bernstein)$", str(own.get("shape"))):
        own["order"] = given.pop("order")
    return own | {"given": given}


def _prepared(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Drop the keys that have no value, and put each of the others where its type expects it."""
    section = _section_at(path)
    holds_sections = ".".join([*path, "*"]) in _SECTIONS
    if not isinstance(value, dict) or not (section or holds_sections or path == ("define",)):
        return value
    given = {key: _prepared(item, (*path, key)) for key, item in value.items() if item is not None}
    if section is schema.Shape:
        return _prepared_shape(given, schema.DEFAULT_SHAPES.get(".".join(path[1:]), ""))
    if section is schema.Fit and isinstance(given.get("categories"), dict) and "by" in given["categories"]:
        given["by"] = given["categories"].pop("by")
    return given


def _explained(error: msgspec.ValidationError, path: tuple[str, ...], kind: Any) -> str:
    cause, _, inner = str(error).partition(" - at `")
    keys = (*path, *(key for key in re.findall(r"\.(\w+)", inner) if key != "given"))
    place = f"{'.'.join(keys)}: " if keys else ""
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        section = kind if keys == path else _section_at(keys)
        known = section.__struct_encode_fields__ if section else ()
        advice = did_you_mean(unknown[1], known) or f" The keys are: {', '.join(known)}."
        return f"{place}unknown key {unknown[1]!r}.{advice}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"{place}the key {missing[1]!r} is missing."
    if cause.startswith("Invalid enum value"):
        return f"{place}expected {_CHOICES[keys[-1]]}."

    def in_words(types: re.Match[str]) -> str:
        names = types[1].split(" | ")
        return " or ".join(_WORDS.get(name, name) for name in names if name != "null" or len(names) == 1)

    return f"{place}{re.sub('`(.*?)`', in_words, cause[0].lower() + cause[1:])}."


def converted(value: Any, kind: type[T], path: tuple[str, ...]) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(_explained(error, path, kind)) from None


def _check_named_sections(value: Any, path: tuple[str, ...] = ()) -> None:
    """Convert these one by one, because msgspec leaves a mapping's keys out of its messages."""
    if not isinstance(value, dict):
        return
    kind = _SECTIONS.get(".".join([*path, "*"]))
    for key, item in value.items():
        if kind:
            converted(item, kind, (*path, key))
        elif len(path) < 2:
            _check_named_sections(item, (*path, key))


def typed(text: dict[str, Any], place: str) -> Document:
    prepared = _prepared(text)
    try:
        _check_named_sections(prepared)
        return converted(prepared, Document, ())
    except UserError as error:
        raise UserError(f"{place}: {error}") from None
