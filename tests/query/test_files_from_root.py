"""What only ROOT can write. `data/from_root.C` makes the file."""

from pathlib import Path

import pytest

from contrib import UserError
from contrib.query import Dataset, QueryWarning

FILE = Path(__file__).parent / "data/from_root.root"
pytestmark = pytest.mark.usefixtures("small_parts")


def test_a_c_string_can_be_empty_or_long():
    assert Dataset(FILE).Select("label").value().tolist() == ["x" * (event % 3 * 130) for event in range(30)]
    assert Dataset(FILE).Count("label == ''").value() == 10


def test_each_object_of_a_split_collection_has_its_own_string():
    names = ["", "b" * 150, "c" * 300]
    found = Dataset(FILE).Select(lambda e: e.tracks.Select(lambda track: track.name)).value()
    assert found.tolist() == [names[: event % 4] for event in range(30)]


def test_split_lorentz_vectors_are_four_vectors():
    pairs = Dataset(FILE).Where("muons.Count() == 2")
    found = pairs.Select("((muons[0] + muons[1]).M(), boson.M(), 2 * muons[1].Pt(), -2 * muons[1].X())").value()
    assert found.tolist() == [pytest.approx((2 * (10 + event),) * 4) for event in range(2, 30, 4)]


def test_mag_is_roots_and_a_name_needs_no_final_dot():
    assert Dataset(FILE).Select("(whole.Mag(), vertex.Mag(), whole.P())").First().value() == (84, 13, 13)


def test_a_counter_gives_the_offsets_that_a_branch_leaves_out():
    found = Dataset(FILE, "NoOffsets").Select("x").value()
    assert found.tolist() == [[event] * (event % 4) for event in range(30)]


def test_a_branch_that_uproot_misreads_is_named_and_the_file_is_not_called_damaged():
    events = Dataset(FILE, "NoOffsets")
    with pytest.raises(UserError, match=r"branch 'text' .* holds std::string, which uproot cannot read here"):
        events.Select("text").value()
    with pytest.warns(QueryWarning, match="Left out of the result: text"):
        assert events.Last().value() == {"n": 1, "x": [29]}
