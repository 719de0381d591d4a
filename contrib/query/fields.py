"""Attributes of events, objects, dicts and four-vectors, and the plain form in which those are returned."""

from contrib.errors import did_you_mean
from contrib.query import sequences, vectors
from contrib.query.nodes import Mismatch, Node, describe, needed, rebuilt, record


def stored(value: Node, name: str) -> Node | None:
    """A field that the value holds under that very name."""
    if value.op == "record":
        return value.args[value.data.index(name)] if name in (value.data or ()) else None
    if value.op == "object":
        found: Node | None = value.data.field(name, value.args[0])
        return found
    if value.op == "vector":
        return vectors.coordinate(value, name) or stored(value.args[-1], name)
    if value.op == "either":
        test, yes, no = value.args
        first, second = stored(yes, name), stored(no, name)
        return sequences.merge(test, first, second, guards=True) if first and second else None
    return None


def four_vector(value: Node) -> Node:
    if sequences.is_sequence(value):
        return sequences.select(value, four_vector)
    if value.op == "either":
        return sequences.merge(value.args[0], *map(four_vector, value.args[1:]), guards=True)
    if value.op == "record" and value.data and any(map(sequences.is_sequence, value.args)):
        return four_vector(sequences.zipped(value))
    ignored = vectors.NOT_MOMENTUM if value.op == "object" else ()
    return (
        value
        if value.op == "vector"
        else vectors.from_fields(value, lambda x: None if x in ignored else stored(value, x))
    )


def has_names(value: Node) -> bool:
    return value.op in ("object", "either", "vector") or (value.op == "record" and bool(value.data))


def _names(value: Node) -> list[str]:
    if value.op == "either":
        return [name for name in _names(value.args[1]) if name in _names(value.args[2])]
    if value.op == "vector":
        own = zip(("pt", "eta", "phi", "mass"), value.args, strict=False)
        return [name for name, part in own if all(x.op != "unknown" for x in needed(part))] + _other_names(value)
    return list(value.data.readable() if value.op == "object" else value.data or ())


def _other_names(vector: Node) -> list[str]:
    return [name for name in _names(vector.args[-1]) if name not in vectors.PROPERTIES]


def attribute(value: Node, name: str) -> Node:
    if sequences.is_sequence(value):
        return sequences.select(value, lambda element: attribute(element, name))
    if (found := stored(value, name)) is not None:
        return found
    if value.op == "either":
        return sequences.merge(value.args[0], *(attribute(side, name) for side in value.args[1:]), guards=True)
    if value.op == "object" and value.data.name:
        for spellings in (spellings for spellings in vectors.SPELLINGS.values() if name in spellings[:-1]):
            if found := next(filter(None, (stored(value, spelling) for spelling in spellings[:-1])), None):
                return found
        if name == "p4" or (name in vectors.PROPERTIES and name not in vectors.NOT_MOMENTUM):
            return four_vector(value) if name == "p4" else attribute(four_vector(value), name)
    if value.op == "object":
        raise Mismatch(value.data.lacks(name))
    known = {"vector": vectors.PROPERTIES, "record": value.data}.get(value.op) or ()
    raise Mismatch(f"{describe(value)} has no {name!r}.{did_you_mean(name, known)}")


def plain(value: Node) -> Node:
    """A value made only of numbers, records and sequences."""
    if value.type:
        return value
    if value.op in ("object", "either", "vector"):
        names = _names(value)
        return record(names, (plain(attribute(value, name)) for name in names))
    if value.op == "record":
        return rebuilt(value, map(plain, value.args))
    source = sequences.sequence(sequences.as_bytes(value))
    return rebuilt(source, [*source.args[:-1], plain(source.args[-1])])
