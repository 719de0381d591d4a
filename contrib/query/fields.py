"""Attributes of events, objects, dicts and four-vectors, and the plain form in which those are returned."""

from contrib.errors import did_you_mean
from contrib.query import sequences, vectors
from contrib.query.nodes import ABSENT, Mismatch, Missing, Node, describe, is_whole_list, needed, rebuilt, record


def stored(value: Node, name: str) -> Node | None:
    """A field that the value holds under that very name."""
    if value is ABSENT:
        return ABSENT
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
    if value.op == "vector":
        return value

    def field(name: str) -> Node | None:
        if value.op == "object" and name in vectors.NOT_MOMENTUM:
            return None
        # Delphes stores both systems for a generated particle, and gives one along the beam a false eta.
        if value.op == "object" and name == "Eta" and value.data.members.keys() >= {"fUniqueID", "Px", "Py", "Pz", "E"}:
            return None
        return _at_path(value, name)

    return vectors.from_fields(value, field)


def _at_path(value: Node, path: str) -> Node | None:
    """Return a field such as `fP.fX`, whether it is stored under that name or within another object."""
    found = stored(value, path)
    first, dot, rest = path.partition(".")
    if found or not dot:
        return found
    inner = stored(value, first)
    return inner and stored(inner, rest)


def is_root_vector(value: Node) -> bool:
    """Whether an object is one of ROOT's vectors, such as a TLorentzVector."""
    return value.op == "object" and any(_at_path(value, path) for path in vectors.MARKS_OF_ROOT)


def has_names(value: Node) -> bool:
    return value.op in ("object", "either", "vector") or (value.op == "record" and bool(value.data))


def _names(value: Node) -> list[str]:
    if value.op == "either":
        return [name for name in _names(value.args[1]) if name in _names(value.args[2])]
    if value.op == "vector":
        known = []
        for name in ("pt", "eta", "phi", "mass", "e"):
            if all(part.op != "unknown" for part in needed(attribute(value, name))):
                known.append(name)
        return known + _other_names(value)
    return list(value.data.readable() if value.op == "object" else value.data or ())


def _other_names(vector: Node) -> list[str]:
    if is_root_vector(vector.args[-1]):
        return []
    return [name for name in _names(vector.args[-1]) if name not in vectors.PROPERTIES]


def _of_whole_collection(value: Node, name: str) -> Node | None:
    """`e.Jet.pt` is the branch `Jet_pt` as it is. So the vectors in one split object need not have one length."""
    if value.op != "seq" or len(value.args) != 2:
        return None
    loop, element = value.args
    position, begin, end = loop.args
    if element.op != "object" or element.args[0] is not position or not is_whole_list(begin, end):
        return None
    whole = getattr(element.data, "whole", None)
    if whole is None or name not in whole.members:
        return None
    found: Node | None = whole.field(name, begin.args[0])
    return found


def _of_object(value: Node, name: str) -> Node | None:
    """Return a coordinate that an object stores under another spelling, or that follows from those it stores."""
    for spellings in vectors.SPELLINGS.values():
        if name in spellings[:-1]:
            for spelling in spellings[:-1]:
                if found := stored(value, spelling):
                    return found
    if name in ("p4", "P4"):
        return four_vector(value)
    if is_root_vector(value):
        vector = four_vector(value)
        if name == "Mag":  # the mass of a TLorentzVector, and the length of a TVector3
            name = "mass" if "mass" in _names(vector) else "p"
        return vectors.coordinate(vector, vectors.METHODS_OF_ROOT.get(name, name))
    if name in vectors.PROPERTIES and name not in vectors.NOT_MOMENTUM:
        return attribute(four_vector(value), name)
    return None


def attribute(value: Node, name: str) -> Node:
    if sequences.is_sequence(value):
        return _of_whole_collection(value, name) or sequences.select(value, lambda element: attribute(element, name))
    found = stored(value, name)
    if found is not None:
        return found
    if value.op == "either":
        return sequences.merge(value.args[0], *(attribute(side, name) for side in value.args[1:]), guards=True)
    if value.op == "object":
        found = _of_object(value, name) if value.data.name else None
        if found is None:
            raise Missing(value.data.lacks(name))
        return found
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
