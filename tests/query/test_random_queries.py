"""Random queries on random jagged data give what a plain interpreter over lists gives."""

import csv
import math
import random
import re
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
from support.queries import RandomQueries, Seq, interpret, random_events, write_events

from contrib import UserError
from contrib.query import Dataset

EVENTS = random_events(1, 24)
pytestmark = pytest.mark.filterwarnings("ignore:No file has")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    plain = [write_events(folder / kind, EVENTS, kind, 7) for kind in ("tree", "parquet", "rntuple")]
    events = ak.Array(EVENTS)
    columns = {name: events[name] for name in events.fields if not name.startswith("Muon")}
    objects = {kind: ak.zip({name: events[f"{kind}_{name}"] for name in ("pt", "charge")}) for kind in ("Jet", "Muon")}
    friend = write_events(folder / "friend", events[["Muon_pt", "Muon_charge"]], "parquet", 11)
    stored = write_events(folder / "objects", columns | objects, "rntuple", 7)
    return [*(Dataset(path, threads=1) for path in plain), Dataset(stored, friends=friend, threads=1)]


class Bounded:
    def __init__(self, array):
        self._array = array

    def __getitem__(self, at):
        assert 0 <= at < len(self._array), "read out of bounds"
        return self._array[at]

    def __setitem__(self, at, value):
        assert 0 <= at < len(self._array), "write out of bounds"
        self._array[at] = value


def uncompiled(source, types, cache):
    """The loop as Python runs it: quick to start, and every access is checked."""
    names = {"math": SimpleNamespace(**vars(math) | {"pow": np.power}), "np": np, **np.sctypeDict}
    exec(source, {**names, "bool": bool}, names)
    return lambda numbers, arrays: names["kernel"](*numbers, *map(Bounded, arrays))


def check(seed, dataset, *, failures):
    steps, expected, failing = RandomQueries(seed).steps(), [], []
    for event in EVENTS:
        try:
            expected += interpret(steps, event)
        except IndexError:
            failing.append(event["id"])

    def run(stream):
        for operator, text in steps:
            stream = getattr(stream, operator)(text)
        return stream.value().tolist()

    assert run(dataset.Where(f"lambda e: e.id not in {[*failing, -1]}")) == expected, (seed, steps)
    if failing and failures:
        try:  # it need not fail: a value that nothing uses is never computed
            run(dataset)
        except UserError as error:
            assert int(re.search(r"in event (\d+) of", str(error))[1]) in failing, (seed, steps)
    return len(expected)


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.long) for first in (100, 200, 300))])
def test_generated_loops_stay_in_bounds_and_agree(first, files, monkeypatch):
    monkeypatch.setattr("contrib.query.kernels.compiled", uncompiled)
    assert sum(check(seed, files[seed % 4], failures=True) for seed in range(first, first + 100)) > 500


def test_one_row_of_a_random_query_is_that_of_the_list(files, small_parts):
    draw = random.Random(4)
    for number in range(40):
        least = draw.randrange(6)
        expected = [pt for event in EVENTS for pt in event["Jet_pt"] if pt > least]
        stream = files[number % 4].SelectMany("Jet_pt").Where(f"lambda pt: pt > {least}")
        position, value = draw.randrange(-len(expected), len(expected)), draw.randrange(24) / 4
        found = stream.ElementAt(position).value(), stream.Last().value(), stream.Contains(value).value()
        assert found == (expected[position], expected[-1], value in expected)


@pytest.mark.parametrize("first", [1000, *(pytest.param(first, marks=pytest.mark.slow) for first in (1010, 1020))])
def test_compiled_queries_agree(first, files, small_parts):
    assert sum(check(seed, files[seed % 4], failures=False) for seed in range(first, first + 10)) > 20


class FlatQueries(RandomQueries):
    """Queries on rows that hold only numbers, as those of a CSV file do."""

    def steps(self):
        cuts = [("Where", self._lambda("particle", "bool", {}, 2)) for _ in range(self._random.randrange(3))]
        number, flag = (self._value(kind, {"e": "particle"}, 4) for kind in ("number", "bool"))
        return [*cuts, ("Select", f"lambda e: {{'a': {number}, 'b': {flag}}}")]


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def applied(steps, stream, function=str):
    for operator, text in steps:
        stream = getattr(stream, operator)(function(text))
    return stream


@pytest.fixture(params=["uncompiled", pytest.param("compiled", marks=pytest.mark.slow)])
def seeds(request, monkeypatch, small_parts):
    if request.param == "compiled":
        return range(60, 66)
    monkeypatch.setattr("contrib.query.kernels.compiled", uncompiled)
    return range(60)


def test_queries_on_a_csv_file_agree(seeds):
    pairs = [pair for event in EVENTS for pair in zip(event["Jet_pt"], event["Jet_charge"], strict=True)]
    rows = [{"pt": pt, "charge": charge} for pt, charge in pairs]
    dataset = Dataset(write_csv("jets.csv", rows), threads=1)
    for seed in seeds:
        steps = FlatQueries(seed).steps()
        expected = applied(steps, Seq(SimpleNamespace(**row) for row in rows), eval)
        assert applied(steps, dataset).value().tolist() == expected, (seed, steps)


class Vector:
    """A four-vector by the textbook."""

    def __init__(self, px, py, pz, e):
        self.px, self.py, self.pz, self.e = self.parts = px, py, pz, e
        self.pt, self.p = math.hypot(px, py), math.hypot(px, py, pz)
        self.eta, self.phi = math.asinh(pz / self.pt), math.atan2(py, px)
        self.mass = math.sqrt(e**2 - self.p**2)
        self.rapidity = math.atanh(pz / e)
        self.et, self.mt = e * self.pt / self.p, math.sqrt(e**2 - pz**2)

    @classmethod
    def of(cls, pt, eta, phi, mass):
        return cls(pt * math.cos(phi), pt * math.sin(phi), pt * math.sinh(eta), math.hypot(pt * math.cosh(eta), mass))

    def __add__(self, other):
        return Vector(*map(sum, zip(self.parts, other.parts, strict=True)))

    def __radd__(self, zero):
        return self

    def deltaphi(self, other):
        return math.remainder(self.phi - other.phi, math.tau)

    def deltaeta(self, other):
        return self.eta - other.eta

    def deltaR(self, other):
        return math.hypot(self.deltaphi(other), self.deltaeta(other))


def random_particle(draw):
    return {"pt": draw.uniform(1, 90), "eta": draw.uniform(-3, 3), "phi": draw.uniform(-3.14, 3.14), "mass": 5.0}


def random_measure(draw, names):
    """Return a number that is computed from sums of these four-vectors."""

    def total():
        return f"({' + '.join(draw.choices(names, k=draw.randint(1, 3)))})"

    if draw.random() < 0.3:
        return f"{total()}.{draw.choice(['deltaR', 'deltaphi', 'deltaeta'])}({total()})"
    fields = ["pt", "eta", "phi", "mass", "e", "px", "py", "pz", "p", "et", "mt", "rapidity"]
    return f"{total()}.{draw.choice(fields)}"


def random_vector_query(draw):
    cut = f"Where(lambda v: v.pt > {draw.randrange(40)})"
    ordered = f"OrderBy(lambda v: v.{draw.choice(['px', 'e', 'rapidity'])})"
    jets = draw.choice(["e.Jet", f"e.Jet.{cut}", f"e.Jet.{ordered}"])
    pairs = f"{jets}.Choose(2).Select(lambda t: {random_measure(draw, ['t[0]', 't[1]', 't.Sum()', 'e.Jet[0]'])})"
    return [("SelectMany", f"lambda e: {pairs}")]


def test_four_vectors_of_a_collection_agree(seeds):
    draw = random.Random(2)
    jets = [[random_particle(draw) for _ in range(draw.randrange(5))] for _ in range(12)]
    events = [{f"Jet_{name}": [jet[name] for jet in own] for name in ("pt", "eta", "phi", "mass")} for own in jets]
    datasets = [Dataset(write_events(kind, events, kind, 7), threads=1) for kind in ("tree", "parquet", "rntuple")]
    plain = Seq(SimpleNamespace(Jet=Seq(Vector.of(**jet) for jet in own)) for own in jets)
    for seed in seeds:
        steps = random_vector_query(random.Random(seed))
        found = applied(steps, datasets[seed % 3]).value().tolist()
        assert found == pytest.approx(applied(steps, plain, eval), abs=1e-9), (seed, steps)


def test_four_vectors_made_from_the_columns_of_a_csv_file_agree(seeds):
    draw = random.Random(3)
    pairs = [(random_particle(draw), Vector.of(**random_particle(draw))) for _ in range(12)]
    rows = [one | {"px": two.px, "py": two.py, "pz": two.pz, "E": two.e} for one, two in pairs]
    vectors = Dataset(write_csv("pairs.csv", rows), threads=1).Select(
        "lambda e: ({'pt': e.pt, 'eta': e.eta, 'phi': e.phi, 'mass': e.mass}.ToFourMomentum(),"
        " {'px': e.px, 'py': e.py, 'pz': e.pz, 'e': e.E}.ToFourMomentum())"
    )
    plain = Seq((Vector.of(**one), two) for one, two in pairs)
    for seed in seeds:
        measure = f"lambda t: {random_measure(random.Random(seed), ['t[0]', 't[1]'])}"
        found = vectors.Select(measure).value().tolist()
        assert found == pytest.approx(plain.Select(eval(measure)), abs=1e-9), (seed, measure)
