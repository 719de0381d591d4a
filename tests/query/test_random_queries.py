"""Random queries on random jagged data give what a plain interpreter over lists gives."""

import math
import random
import re
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
from support.queries import RandomQueries, interpret, random_events, write_events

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


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in (100, 200, 300))])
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
