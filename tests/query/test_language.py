"""What each part of the language means, and what is refused."""

import dataclasses
import math
import random
import re
import subprocess
import sys
from math import sqrt as root

import numpy as np
import pytest
from support.queries import write_events

from contrib import UserError
from contrib.query import Dataset
from contrib.query.expression import parse
from contrib.query.request import parse_query
from contrib.query.tables import open_table

MEANINGS = {
    "e['MET_pt'] / 4 - e.id ** 2": [2.5, 4, 3.5, 1],
    "-7 // 2 + -e.id % 3": [-4, -2, -3, -4],
    "15 < e.MET_pt <= 30": [False, True, True, False],
    "not e.flag": [False, True, False, True],
    "(e.MET_pt > 15) & (e.id < 3)": [False, True, True, False],
    "e.nJet > 0 and e.Jet_pt[0] > 40": [True, False, True, False],
    "e.nJet == 0 or e.Jet_pt[-1] > 40": [False, True, True, True],
    "e.Jet_pt[1] if e.nJet > 1 else -1": [20, -1, -1, 60],
    "e.id in [1, 3]": [False, True, False, True],
    "e.id in [0, 2, 10, 11, 12, 13, 14, 15, 16]": [True, False, True, False],
    "[5, 6, 7, 8][e.id]": [5, 6, 7, 8],
    "max(e.id, 2) + np.sqrt(e.id * e.id) + math.floor(2.5)": [4, 5, 6, 8],
    "{'a': (e.id, [e.flag])}.a[1][0]": [True, False, True, False],
    "len(e.Jets())": [3, 0, 1, 2],
    "'odd' if e.id % 2 else 'éven'": ["éven", "odd", "éven", "odd"],
    "e.Jet_pt * 2 + e.id": [[100, 40, 70], [], [92], [53, 123]],
    "e.Jet_eta[e.Jet_pt > 30]": [[0.5, 1.5], [], [-0.25], [3]],
    "e.Jet.Where(lambda j: j.pt() > 30).Count()": [2, 0, 1, 1],
    "e.Jet.OrderByDescending(lambda j: j.pt).Select(lambda j: j.eta)": [[0.5, 1.5, -2], [], [-0.25], [3, 0]],
    "e.Jet_pt.Choose(2).Select(lambda p: p[0] - p[1])": [[30, 15, -15], [], [], [-35]],
    "e.Jet_pt.Concat(e.Jet_eta).Sum()": [105, 0, 44.75, 88],
    "e.Jet_pt.Aggregate(1, lambda total, pt: total * pt)": [35000, 1, 45, 1500],
    "e.Jet_pt.All(lambda pt: pt > 22)": [False, True, True, True],
    "[[a - b for b in e.Jet_pt if b < a] for a in e.Jet_pt]": [[[30, 15], [], [15]], [], [[]], [[], [35]]],
    "Zip({'a': e.Jet_pt, 'b': e.Jet_eta})[:1]": [
        [{"a": 50, "b": 0.5}],
        [],
        [{"a": 45, "b": -0.25}],
        [{"a": 25, "b": 0}],
    ],
}


def test_meanings(events):
    """One query, which is one compilation."""
    found = events.Select(f"lambda e: ({', '.join(MEANINGS)})").value()
    assert {text: found[str(at)].tolist() for at, text in enumerate(MEANINGS)} == MEANINGS


def test_flat_meanings_are_the_same_without_compiling(events, monkeypatch):
    monkeypatch.setattr("contrib.query.kernels.compiled", None)
    for text in list(MEANINGS)[:14]:
        assert events.Select(f"lambda e: {text}").value().tolist() == MEANINGS[text], text


def test_four_vectors(events):
    first, second = "{'pt': 30, 'eta': 0.5, 'phi': 3, 'mass': 5}", "{'px': -3, 'py': -4, 'pz': 12, 'E': 20}"
    pair = events.Select(f"lambda e: ({first}.ToFourMomentum(), {second}.ToFourMomentum())")
    found = pair.Select(lambda v: ((v[0] + v[1]).mass, (v[0] + v[1]).pt, v[0].deltaphi(v[1]), v[0].deltaR(v[1])))
    x, y, z = 30 * math.cos(3) - 3, 30 * math.sin(3) - 4, 30 * math.sinh(0.5) + 12
    energy, apart = math.hypot(30 * math.cosh(0.5), 5) + 20, 3 - math.atan2(-4, -3) - 2 * math.pi
    expected = math.sqrt(energy**2 - x * x - y * y - z * z), math.hypot(x, y), apart
    assert found.First().value() == pytest.approx((*expected, math.hypot(apart, 0.5 - math.asinh(12 / 5))))


def test_roots_delta_phi_has_roots_sign_and_a_position_is_no_momentum(events):
    assert events.Select("(DeltaPhi(1.0, 0.25), deltaPhi(1.0, 0.25))").First().value() == (-0.75, 0.75)
    vertices = Dataset(write_events("a.root", [{"PV_x": 3.0, "PV_y": 4.0, "PV_z": 1.0}]))
    with pytest.raises(UserError, match="a four-vector needs"):
        vertices.Select("PV.pt").value()


def test_missing_momentum_needs_no_eta_or_mass(events):
    met = events.Select(lambda e: {"pt": e.MET_pt, "phi": 0.5}.ToFourMomentum())
    assert met.First().value() == {"pt": 10, "phi": 0.5}
    assert met.Select(lambda v: ((v + v).pt, v.deltaphi(2))).First().value() == pytest.approx((20, -1.5))


def test_a_returned_four_vector_has_its_energy_and_an_empty_sum_has_eta_0(events):
    jets = events.Select("Zip({'pt': Jet_pt, 'eta': Jet_eta, 'phi': Jet_eta, 'e': 9 * Jet_pt}).ToFourMomenta()")
    mass = pytest.approx(45 * math.sqrt(81 - math.cosh(0.25) ** 2))
    assert jets.ElementAt(2).value() == [{"pt": 45, "eta": -0.25, "phi": -0.25, "mass": mass, "e": 405}]
    assert jets.Select(lambda v: v.Sum()).ElementAt(1).value() == dict.fromkeys(["pt", "eta", "phi", "mass", "e"], 0)


def test_one_row_of_a_dataset(events):
    assert parse_query("Select(id).ElementAt(-1)").result == "ElementAt"
    assert [parse_query(text).result for text in ("Last(Jet_pt)", "ElementAt(Jet_pt, 0)", "Last()")] == ["", "", "Last"]
    assert events.Last("flag").value()["id"] == 2
    assert events.Select("'a' if flag else 'é\\''").Contains("é'").value()
    for stream in (events.ElementAt(4), events.ElementAt(-5)):
        with pytest.raises(UserError, match="ElementAt: the query gives only 4 rows"):
            stream.value()


def test_top_level_operators(events):
    jets = events.SelectMany(lambda e: e.Jet_pt)
    assert jets.Where(lambda pt: pt > 30).value().tolist() == [50, 35, 45, 60]
    assert (events.Count().value(), jets.Count().value(), events.Count(lambda e: e.flag).value()) == (4, 6, 2)
    assert (jets.Sum().value(), jets.Min().value(), jets.Max().value()) == (235, 20, 60)
    assert (jets.Any(lambda pt: pt > 60).value(), jets.All(lambda pt: pt >= 20).value()) == (False, True)
    assert (jets.Take(4).Sum().value(), jets.First(lambda pt: pt < 30).value()) == (150, 20)
    assert events.Where("id == 1").value().tolist() == [
        {"id": 1, "MET_pt": 20, "flag": False, "nJet": 0, "Jet_pt": [], "Jet_eta": []}
    ]


e = pt = "a global with an argument's name"
LEAST = np.float32(22)


@dataclasses.dataclass
class Cuts:
    met: float = 15


def is_hard(jet, least=LEAST):
    """A helper."""
    central = abs(jet.eta) < 2
    if not central:
        return False
    return jet.pt > least


def test_python_lambdas_capture_constants_and_helpers(events):
    cuts, settings, wanted, shift = Cuts(), {"runs": {0, 2, 3}}, "Jet_eta", -2
    # fmt: off
    found = events.Where(lambda e: e.MET_pt > cuts.met).Where(lambda e: e.id in settings["runs"]).Select(
        lambda e: (  # a comment, with a lambda e: in it (
            e.Jet.Where(is_hard).Select(lambda j: root(j.pt * j.pt) + shift ** 2),
            e[wanted].Count() * np.pi if e.MET_pt < math.inf else 0))
    # fmt: on
    assert found.value().tolist() == [([49], math.pi), ([29], 2 * math.pi)]
    kind, weights = "Jet", np.array([0.5, 2])
    first = events.Where("id == 0")
    named = first.Select(lambda e: (e[f"{kind}_pt"][0], getattr(e, kind + "_eta")[0], weights[e.id] / weights.sum()))
    assert named.value().tolist() == [(50, 0.5, 0.2)]
    streams = [events.Count(lambda e, least=least: e.MET_pt > least) for least in (5, 25)]
    assert [stream.value() for stream in streams] == [4, 2]
    with pytest.raises(UserError, match=r"test_language.py, line \d+: `cuts`: a query can capture numbers"):
        events.Select(lambda e: cuts)


def test_a_lambda_whose_file_has_changed_is_not_misread(events, tmp_path):
    (file := tmp_path / "cuts.py").write_text("cut = lambda e: e.MET_pt > 25\n")
    exec(compile("cut = lambda e: e.MET_pt < 25\n", str(file), "exec"), names := {})
    with pytest.raises(UserError, match="has changed since it ran"):
        events.Where(names["cut"])


def test_picking_columns_imports_no_compiler_and_building_reads_nothing():
    script = """
import sys
from contrib.query import Dataset
jets = Dataset("a.root").Where(lambda e: e.flag).SelectMany(lambda e: e.Jet_pt)
assert not {"numpy", "uproot"} & sys.modules.keys()
print(jets.Sum().value(), {"numba", "llvmlite", "pandas", "dask"} & sys.modules.keys())"""
    write_events("a.root")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "150.0 set()\n"


REFUSALS = {
    "lambda e: e.Jet_PT": r"step 1, Select: `e.Jet_PT` at column 11: no branch 'Jet_PT' in .* Did you mean 'Jet_pt'\?",
    "lambda e: e.Jet.Select(\n  lambda j: j.ptt)": r"`j.ptt` at line 2, column 13: Jet has no 'ptt'.*mean 'pt'",
    "lambda e: e.Jetz('Jetz')": "no collection 'Jetz'.*mean 'Jet'",
    "lambda e: e.Jet_pt.Wher(lambda x: x > 1)": "Did you mean 'Where'",
    "lambda e: e.MET_pt.Sum()": "`e.MET_pt.Sum..` at column 11: expected a sequence, but this is a number",
    "lambda e: 1 if e.MET_pt else 0": "expected a condition, but this is a number",
    "lambda e: e.MET_pt + 'a'": "expected a number, but this is text",
    "lambda e: (1, 2)[2]": "out of range for 2 elements",
    "lambda e: {'pt': e.MET_pt, 'phi': 0}.ToFourMomentum().mass": "this needs mass",
    "MET_pt / (nJet or 1)": "give True or False",
    "Jet_pt.Take(-2)": "the number of elements is negative",
    "lambda e: cut": "the name 'cut' is not defined",
    "lambda e, f: e": "must take 1 argument",
    "lambda e: e.id = 1": "To compare, write ==",
    "lambda e: (x := 1)": "not supported",
    "lambda e: f'{e}'": "not supported",
    "__import__('os').system('touch hacked')": "names such as '__import__' are not allowed",
    "lambda e: e.__class__": "not allowed",
    "lambda e: open('hacked', 'w')": "no function 'open'",
    "lambda e: np.save('hacked', 1)": "no function 'save'",
    "1" + " + 1" * 30_000: "longer than 100,000 characters",
    "(" * 300 + "id" + ")" * 300: "more than 150 levels deep",
    "-" * 5000 + "id": "more than 150 levels deep",
    "lambda e: " + "".join(f"e.Jet_pt.Select(lambda x{n}: " for n in range(20)) + "1" + ")" * 20: "more than 18 loops",
}


@pytest.mark.parametrize("text", REFUSALS, ids=lambda text: text[:30])
def test_refusals_come_before_any_data_is_read(events, text, monkeypatch, tmp_path):
    monkeypatch.setattr("contrib.query.files.Table.read", None)
    with pytest.raises(UserError, match=REFUSALS[text]):
        events.Select(text).value()
    assert not list(tmp_path.glob("hacked*"))


def test_long_and_swelling_queries_work_or_are_refused(events):
    counted = doubled = deep = events.Select("id")
    for _ in range(150):
        counted, deep = (
            counted.Select("lambda x: x + 0.5"),
            deep.Select("lambda x: sin(x) + 1 + x * 2 - 3 - x / 4 + 5 + 6 + 7"),
        )
    assert counted.value().tolist() == [75, 76, 77, 78]
    with pytest.raises(UserError, match="1,000 operations depend on each other"):
        deep.value()
    for _ in range(60):
        doubled = doubled.Select("lambda x: (x, x)")
    with pytest.raises(UserError, match="which is the limit"):
        doubled.value()
    with pytest.raises(UserError, match="more than 200 steps"):
        for _ in range(200):
            counted = counted.Where("true")


@pytest.mark.parametrize(
    ("operator", "text", "message"),
    [
        ("Select", "lambda e: e.Jet_pt[1]", r"`e.Jet_pt\[1\]` at column 11: the index is out of range in event 11"),
        ("Select", "lambda e: e.Jet_pt.Where(lambda x: x > 0).First()", "the sequence is empty in event 11"),
        ("SelectMany", "lambda e: e.Jet_pt.Select(lambda x: e.Jet_pt[int(x)])", "out of range in event 12"),
        ("SelectMany", "lambda e: e.Jet_pt.Select(lambda x: 1 // (int(x) - 9))", "division by zero in event 12"),
        ("Select", "lambda e: e.Jet_pt.Count() * 2**62", "64-bit integer in event 0"),
    ],
)
def test_failures_name_the_file_and_event(small_parts, operator, text, message):
    write_events("bad.root", [{"Jet_pt": pts} for pts in [*[[1.0, 0.5]] * 11, [], [9.0, 1.0]]], group=5)
    with pytest.raises(UserError, match=f"{message} of bad.root"):
        getattr(Dataset("bad.root"), operator)(text).value()


def test_cuts_and_definitions_take_roots_spelling_and_jagged_input():
    with open_table(write_events("a.root")) as table:
        for text, expected in {
            "MET_pt > 15 && !flag": [False, True, False, True],
            "nJet > 0 && TMath::Abs(Jet_eta[0]) < 0.3": [False, False, True, True],
            "flag ? MET_pt^2 > 500 : id == 1": [False, True, True, False],
            "Sum$(Jet_pt > 30) >= 2": [True, False, False, False],
        }.items():
            (chunk,) = table.chunks((cut := parse(text)).columns(table.schema, cut=True))
            assert cut.mask(chunk).tolist() == expected, text
    assert parse("x / 2").evaluate({"x": np.arange(3)}).tolist() == [0, 0.5, 1]


def test_mangled_queries_give_a_result_or_a_clear_error(events, monkeypatch):
    from contrib.query import execution, sinks, sources

    draw, files, accepted = random.Random(3), sources.resolve(events._sources, None), 0
    texts = [f"Where(nJet > 0).Select(lambda e: {text}).AsAwkwardArray()" for text in MEANINGS]
    texts += ["SelectMany(Jet_pt).Take(2).AsHist(5, 0, 9)", "Select(Jet).AsROOTTTree('a', 'b', ['c'])"] * 4
    words = [re.findall(r"\w+|\S", text) for text in texts]
    for _ in range(1500):
        tokens = list(draw.choice(words))
        for _ in range(draw.randint(1, 2)):
            at, other = draw.randrange(len(tokens)), draw.choice(words)
            fitting = [x for x in other if x[0].isalnum() == tokens[at][0].isalnum()]
            tokens[at : at + 1] = draw.choice(
                [[], [draw.choice(fitting)], [draw.choice(fitting)], draw.sample(other, 2)]
            )
        try:
            request = parse_query(re.sub(r"(?<=[=<>!*/']) (?=[=*/\w])| (?=')", "", " ".join(tokens)))
            execution.execute(request, files, sink=sinks.Checking(request.sink()), threads=1)
            accepted += 1
        except UserError:
            pass
    assert accepted > 20
