"""Four-vectors. One holds a formula for each coordinate in both systems; only those used are ever computed."""

from collections.abc import Callable

from contrib.query.nodes import FLOAT, Mismatch, Node, blame, const, describe, node, record
from contrib.query.scalars import arithmetic, call, compare, conditional, delta_phi, negative, norm, real

_COORDINATES = ("pt", "eta", "phi", "mass", "px", "py", "pz", "e")
SPELLINGS = {
    "pt": ("pt", "Pt", "PT", "rho"),
    "eta": ("eta", "Eta", "ETA"),
    "phi": ("phi", "Phi", "PHI"),
    "mass": ("mass", "m", "M", "Mass", "tau"),
    "px": ("px", "Px", "PX", "x"),
    "py": ("py", "Py", "PY", "y"),
    "pz": ("pz", "Pz", "PZ", "z"),
    "e": ("e", "E", "energy", "PE", "Energy", "t"),
}
_MEMBERS_OF_ROOT = {
    "pt": ("fCoordinates.fPt",),
    "eta": ("fCoordinates.fEta",),
    "phi": ("fCoordinates.fPhi",),
    "mass": ("fCoordinates.fM",),
    "px": ("fP.fX", "fCoordinates.fX", "fX"),
    "py": ("fP.fY", "fCoordinates.fY", "fY"),
    "pz": ("fP.fZ", "fCoordinates.fZ", "fZ"),
    "e": ("fE", "fCoordinates.fE", "fCoordinates.fT"),
}
"""Where TLorentzVector, ROOT::Math::LorentzVector, TVector3 and TVector2 keep each coordinate."""
MARKS_OF_ROOT = (*_MEMBERS_OF_ROOT["pt"], *_MEMBERS_OF_ROOT["px"])
METHODS_OF_ROOT = {"X": "px", "Y": "py", "Z": "pz", "T": "e", "Perp": "pt", "Mod": "pt", "PseudoRapidity": "eta"}
NOT_MOMENTUM = ("x", "y", "z", "t", "rho", "tau")
"""Among a file's branches these are a position, a time or a density."""
_SYSTEMS = (
    *(("pt", "eta", "phi", "mass"), ("pt", "eta", "phi", "e")),
    *(("px", "py", "pz", "e"), ("px", "py", "pz", "mass")),
)
_NO_FIELDS = record([], [])


def _add(left: Node, right: Node) -> Node:
    return arithmetic("+", left, right)


def _times(left: Node, right: Node) -> Node:
    return arithmetic("*", left, right)


def _signed_root(square: Node) -> Node:
    """Rounding can make a light particle's squared mass negative. ROOT and vector give a negative mass then."""
    return call("copysign", call("sqrt", call("fabs", square)), square)


def _squares(*values: Node) -> Node:
    first, *rest = values
    return _add(_times(first, first), _squares(*rest)) if rest else _times(first, first)


def _complete(given: dict[str, Node], fields: Node = _NO_FIELDS) -> Node:
    known = {name: real(value) for name, value in given.items()}
    if "pt" in known:
        pt, growth = known["pt"], call("exp", known["eta"])
        # One exp costs a third of a sinh, and the digits lost near eta = 0 are far below those of pt.
        sinh = _times(const(0.5), arithmetic("-", growth, arithmetic("/", const(1.0), growth)))
        known |= {"px": _times(pt, call("cos", known["phi"])), "py": _times(pt, call("sin", known["phi"]))}
        known["pz"] = _times(pt, sinh)
        momentum = _squares(pt, known["pz"])
    else:
        pt = known["pt"] = norm(known["px"], known["py"])
        slope = call("asinh", arithmetic("/", known["pz"], pt))
        known["eta"] = conditional(compare("==", known["pz"], const(0.0)), const(0.0), slope)
        known["phi"] = call("atan2", known["py"], known["px"])
        momentum = _squares(known["px"], known["py"], known["pz"])
    if "mass" in known:
        known["e"] = call("sqrt", _add(momentum, _times(known["mass"], call("fabs", known["mass"]))))
    else:
        known["mass"] = _signed_root(arithmetic("-", _squares(known["e"]), momentum))
    known |= given
    return node("vector", *(known[name] for name in _COORDINATES), fields)


def from_fields(owner: Node, field: Callable[[str], Node | None]) -> Node:
    """The four-vector of a dict or an object, whose other fields stay in reach."""

    def find(name: str) -> Node | None:
        return next(filter(None, map(field, (*SPELLINGS[name], *_MEMBERS_OF_ROOT[name]))), None)

    for system in _SYSTEMS:
        if len(given := {name: value for name in system if (value := find(name))}) == 4:
            return _complete(given, owner)
    # Missing momentum has no eta, and some collections have no mass. Each is an error only where it is needed.
    for system in (_SYSTEMS[0], _SYSTEMS[3]):
        some = {name: find(name) for name in system}
        if sum(some.get(name) is not None for name in ("pt", "phi", "px", "py")) == 2:
            return _complete({name: value or _unknown(name) for name, value in some.items()}, owner)
    raise Mismatch("a four-vector needs pt, eta and phi, or px, py and pz; and mass or energy.")


def _unknown(name: str) -> Node:
    return node("unknown", type=FLOAT, data=f"{blame.get()()}this needs {name}, which the four-vector does not have.")


def _cartesian(vector: Node) -> tuple[Node, ...]:
    if vector.op != "vector":
        raise Mismatch(f"expected a four-vector, but this is {describe(vector)}.")
    return vector.args[4:8]


def from_cartesian(*parts: Node) -> Node:
    return _complete(dict(zip(_COORDINATES[4:], parts, strict=True)))


def combine(op: str, left: Node, right: Node) -> Node:
    if op in ("+", "-"):
        return from_cartesian(*(arithmetic(op, a, b) for a, b in zip(_cartesian(left), _cartesian(right), strict=True)))
    if op == "*" and left.type:
        left, right = right, left
    if op not in ("*", "/") or not right.type:
        raise Mismatch("four-vectors can be added, subtracted, and multiplied or divided by a number.")
    return from_cartesian(*(arithmetic(op, part, right) for part in _cartesian(left)))


def _rapidity(pz: Node, e: Node) -> Node:
    return _times(const(0.5), call("log", arithmetic("/", _add(e, pz), _add(e, negative(pz)))))


_DERIVED: dict[str, Callable[[Node, Node, Node, Node], Node]] = {
    "p": lambda px, py, pz, e: norm(px, py, pz),
    "theta": lambda px, py, pz, e: call("atan2", norm(px, py), pz),
    "rapidity": lambda px, py, pz, e: _rapidity(pz, e),
    "et": lambda px, py, pz, e: arithmetic("/", _times(e, norm(px, py)), norm(px, py, pz)),
    "mt": lambda px, py, pz, e: _signed_root(arithmetic("-", _squares(e), _squares(pz))),
    **dict.fromkeys(("mass2", "m2"), lambda px, py, pz, e: arithmetic("-", _squares(e), _squares(px, py, pz))),
}
PROPERTIES = (*(spelling for spellings in SPELLINGS.values() for spelling in spellings), *_DERIVED)


def coordinate(vector: Node, name: str) -> Node | None:
    for position, canonical in enumerate(_COORDINATES):
        if name in SPELLINGS[canonical]:
            return vector.args[position]
    derive = _DERIVED.get(name.lower())
    return derive(*map(real, _cartesian(vector))) if derive else None


def delta_r(eta1: Node, eta2: Node, phi1: Node, phi2: Node) -> Node:
    return norm(arithmetic("-", eta1, eta2), delta_phi(phi1, phi2))
