"""The eight ADL benchmark queries of IRIS-HEP, as func_adl steps that greenpipe and func_adl_uproot both take."""

import time
from collections.abc import Callable


def stopwatch() -> Callable[[], list[float]]:
    """Gives the wall and CPU seconds since it was made."""
    wall, cpu = time.perf_counter(), time.process_time()
    return lambda: [time.perf_counter() - wall, time.process_time() - cpu]


def particles(kind: str, *fields: str) -> str:
    momentum = ", ".join(f"'{name}': e.{kind}_{name}" for name in ("pt", "eta", "phi", "mass"))
    others = "".join(f", '{name}': e.{kind}_{name}" for name in fields)
    vectors = f"Zip({{{momentum}}}).ToFourMomenta()"
    return f"Zip({{'p4': {vectors}{others}}})" if fields else vectors


OPPOSITE = "Choose(2).Where(lambda pair: pair.ElementAt(0).charge * pair.ElementAt(1).charge < 0)"
PAIR_MASS = "(pair.ElementAt(0).p4 + pair.ElementAt(1).p4).mass"
MET = ("Select", "lambda e: e.MET_pt")

STEPS: dict[int, list[tuple[str, str]]] = {
    1: [MET],
    2: [("SelectMany", "lambda e: e.Jet_pt")],
    3: [
        (
            "SelectMany",
            "lambda e: Zip({'pt': e.Jet_pt, 'eta': e.Jet_eta}).Where(lambda j: abs(j.eta) < 1).Select(lambda j: j.pt)",
        )
    ],
    4: [("Where", "lambda e: e.Jet_pt.Where(lambda pt: pt > 40).Count() >= 2"), MET],
    5: [
        (
            "Where",
            f"""lambda e: ({particles("Muon", "charge")}.{OPPOSITE}.Select(lambda pair: {PAIR_MASS})
                .Where(lambda mass: 60 < mass and mass < 120).Count() > 0)""",
        ),
        MET,
    ],
    6: [
        ("Where", "lambda e: e.Jet_pt.Count() >= 3"),
        (
            "Select",
            f"""lambda e: ({particles("Jet", "btag")}.Choose(3).Select(lambda three: {{
                    'tags': three.Select(lambda jet: jet.btag),
                    'p4': three.ElementAt(0).p4 + three.ElementAt(1).p4 + three.ElementAt(2).p4}})
                .OrderBy(lambda top: abs(top.p4.mass - 172.5)).First())""",
        ),
        ("Select", "lambda top: {'pt': top.p4.pt, 'btag': top.tags.Max()}"),
    ],
    7: [
        (
            "Select",
            f"""lambda e: {{'jets': {particles("Jet")}.Where(lambda jet: jet.pt > 30),
                'leptons': {particles("Electron")}.Concat({particles("Muon")}).Where(lambda one: one.pt > 10)}}""",
        ),
        (
            "Select",
            """lambda e: (e.jets.Where(lambda jet: not e.leptons.Any(lambda one: jet.deltaR(one) < 0.4))
                .Select(lambda jet: jet.pt).Sum())""",
        ),
    ],
    8: [
        ("Where", "lambda e: e.Electron_pt.Count() + e.Muon_pt.Count() >= 3"),
        (
            "Select",
            f"""lambda e: {{'electrons': {particles("Electron", "charge")}, 'muons': {particles("Muon", "charge")},
                'met': {{'pt': e.MET_pt, 'phi': e.MET_phi}}}}""",
        ),
        (
            "Select",
            f"""lambda e: {{'leptons': e.electrons.Concat(e.muons), 'met': e.met,
                'pairs': e.electrons.{OPPOSITE}.Concat(e.muons.{OPPOSITE})}}""",
        ),
        ("Where", "lambda e: e.pairs.Count() > 0"),
        (
            "Select",
            f"""lambda e: {{'leptons': e.leptons, 'met': e.met,
                'z': e.pairs.OrderBy(lambda pair: abs({PAIR_MASS} - 91.2)).First()}}""",
        ),
        (
            "Select",
            """lambda e: {'met': e.met, 'other': e.leptons
                .Where(lambda one: one.p4.pt != e.z.ElementAt(0).p4.pt and one.p4.pt != e.z.ElementAt(1).p4.pt)
                .OrderBy(lambda one: one.p4.pt).Last().p4}""",
        ),
        ("Select", "lambda e: (2 * e.other.pt * e.met.pt * (1 - np.cos(e.other.phi - e.met.phi))) ** 0.5"),
    ],
}

AXES: dict[int, dict[str, tuple[int, float, float]]] = {
    **{number: {"": (100, 0, 200)} for number in (1, 4, 5)},
    **{number: {"": (100, 15, 60)} for number in (2, 3)},
    6: {"pt": (100, 15, 40), "btag": (100, 0, 1)},
    7: {"": (100, 15, 200)},
    8: {"": (100, 15, 250)},
}
"""Each query's histograms, by the field that they show."""


def stream(dataset, number):  # type: ignore[no-untyped-def]
    for operator, text in STEPS[number]:
        dataset = getattr(dataset, operator)(text)
    return dataset
