"""Reading and checking an analysis file, and finding its samples."""

import copy
import random

import pytest
import yaml
from support import hep

from contrib import UserError
from contrib.engine.base import pinned_files
from tasks.hep import FitResults
from tasks.hep.analysis import load
from tasks.hep.reading import laid_over
from tasks.hep.schema import Shape


@pytest.fixture
def checked(tmp_path):

    def check(text, name="a.yml"):
        (tmp_path / name).write_text(text if isinstance(text, str) else yaml.dump(text, Dumper=yaml.CSafeDumper))
        load(name).check_against_files()
        return load(name)

    return check


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("preselction: x", "unknown key 'preselction'. Did you mean 'preselection'?"),
        ("fit: {rnage: [1, 2]}", "fit: unknown key 'rnage'. Did you mean 'range'?"),
        ("fit: {range: [5700, 5000]}", "fit.range: expected [low, high], with low below high."),
        ("fit: {range: [5000, .inf]}", "fit.range: expected [low, high]"),
        ("fit: {range: 60-120}", "fit.range: expected a list, got text."),
        ("fit: {observable: null}", "fit: the key 'observable' is missing."),
        ("fit: {observable: B_M / 1000}", "fit.observable: 'B_M / 1000' is not a plain name."),
        ("fit: {signal: gauss}", "fit.signal: no shape 'gauss'. Did you mean 'gaussian'?"),
        ("fit: {signal: {width: 2}}", "fit.signal: unknown key 'width'. The parameters of crystal_ball are"),
        ("fit: {signal: {mean: 5.28}}", "fit.signal.mean: 5.28 lies outside fit.range."),
        ("fit: {signal: {sigma: -1}}", "fit.signal.sigma: expected a positive number."),
        ("fit: {signal: {sigma: {strat: 3}}}", "fit.signal.sigma: unknown key 'strat'. Did you mean 'start'?"),
        ("samples: {mc: {wieght: x}}", "samples.mc: unknown key 'wieght'. Did you mean 'weight'?"),
        ("samples: {mc: {generated: {2018: -1}}}", "samples.mc.generated: expected a positive number"),
        ("luminosity: {2016: 1.6}", "luminosity: nothing is given for mc 2018."),
        ("columns: {w: {python: mine.py:f, inputs: x}}", "columns.w: mine.py: no such file or directory."),
        ("fit: {signal: {mean: sigma, sigma: 2 * mean}}", "expressions use each other: mean -> sigma -> mean."),
        ("fit: {signal: {sigma: 2 * maen}}", "fit.signal.sigma: no parameter 'maen'. Did you mean 'mean'?"),
        ("fit: {signal: {sigma: 'mean[0]'}}", "holds only numbers, parameters and mathematics."),
        ("fit: {signal: {from: sim}}", "fit.signal: no sample 'sim'."),
        ("fit: {components: {a: gaussian}}", "Give one or the other."),
        ("fit: {parameters: {R: {start: 1}}}", "fit.parameters.R: no component uses it."),
        ("fit: {derived: {mean: 2 * sigma}}", "fit.derived.mean: the name mean is taken by fit.signal.mean."),
        ("fit: {split: [slop]}", "fit.split: no parameter 'slop'. Did you mean 'slope'?"),
        ("fit: {categories: {a: nTracks > 5, b: nTracks > 5}}", "fit.categories: a and b overlap"),
        ("fit: {categories: {a: {cut: x, smaple: data}}}", "fit.categories.a: unknown key 'smaple'."),
        ("fit: {categories: {a: x > 1, b: x < 1}, signal: {mean: {a: 1, c: 2}}}", "fit.signal.mean: no category 'c'."),
        ("fit: {categories: {by: polarity}}", "fit.by: the data's paths have no {polarity}."),
        ("fit: {limit: {parameter: slope}}", "fit.limit: no yield depends on slope."),
        ("fit: {toys: {inject: {R: 1}}}", "fit.toys.inject: no parameter 'R'."),
        ("labels: {singal: x}", "labels: no component, category or parameter 'singal'. Did you mean 'signal'?"),
        ("systematics: {shape: [poly]}", "systematics.shape: no variation 'poly'."),
        ("samples: {data: real/*.root}", "samples: toy and real samples cannot be mixed."),
        ("years: [2018, 2018]", "years: 2018 is listed twice."),
        ("years: [2016, 2018]", "selection: nothing is given for data 2016. Add it, or add `default`."),
        ("selection: {2012: null, 2081: x, default: y}", "selection: '2081' is not a sample, a year or"),
        ("preselection: B_PT = 3", "To compare, write ==."),
        ("preselection: __import__('os').system('touch x')", "preselection: names such as '__import__' are not"),
        ("preselection: open('x', 'w')", "no function 'open'."),
        ("preselection: [[a, b]]", "preselection: expected text"),
        ("define: {mass: log_pt, log_pt: mass}", "define: they use each other"),
        ("define: {event_weight: 2}", "define: event_weight is a column that a later stage adds"),
        ("network: {features: [mass, log_pt]}", "network.features: mass is the fit's observable"),
        ("network: {features: [B_M, log_pt]}", "B_M and the fit's observable both come from B_M alone"),
        ("network: {sidebands: [[5000, 5200]]}", "network.sidebands: [5000, 5200] overlaps signal_window."),
        ("network: {cut: {expected_signal: null}}", "significance needs expected_signal"),
        ("network: {model: bdt}", "network.model: expected mlp, scan or file.py:function."),
        ("spectra: [mass]", "sWeights are not valid for the fit's own observable"),
        ("candidates: first", "candidates: expected all, random,"),
        ("candidates: {highest: mass}", "would bias the fit"),
        ("{blind: true, signal_window: null}", "blind: give the signal_window"),
        ("name: ../up", "name: '../up' cannot be used."),
        ("scan: {robust: false}", "monotonic needs robust"),
        ("variations: {peek: {blind: false}}", "variations.peek: blind is the same for every variation."),
        ("variations: {v: {fit: {bins: many}}}", "variations.v: fit.bins: expected a whole number, got text."),
        ("{blind: true, variations: {v: {define: {mass: B_M + 200}}}}", "variations.v: while blind, another"),
        ("{blind: true, variations: {v: {samples: {data: {rename: {m2: B_M}}}}}}", "variations.v: while blind"),
        ("spectra: [B_M]", "spectra: B_M and the fit's observable both come from B_M alone"),
        ("fit: {background: {order: 3}}", "fit.background: unknown key 'order'."),
        ("{blind: true, variations: {v: {fit: {observable: nTracks}}}}", "another observable could show"),
    ],
)
def test_a_fault_is_named_with_its_place(checked, changes, message):
    with pytest.raises(UserError) as caught:
        checked(laid_over(hep.small_toy(), yaml.safe_load(changes)))
    assert str(caught.value).startswith("a.yml: ")
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


def test_shorthands_mean_the_long_forms(checked, tmp_path):
    touch(tmp_path, "n/2016/a.root")
    short = "years: 2016\nselection:\nsamples: {data: 'n/{year}/*.root'}\n"
    short += "fit: {observable: m, range: ['1', 2e0], signal: gaussian}"
    long = {"years": ["2016"], "samples": {"data": {"files": "n/{year}/*.root"}}}
    long["fit"] = {"observable": "m", "range": [1.0, 2.0], "signal": {"shape": "gaussian"}}
    assert checked(short).nominal == checked(long, "b.yml").nominal


def test_a_shape_has_its_default_and_a_constant_is_a_feature(checked):
    text = hep.small_toy(define={"mass": "B_M", "run": {2018: 2}})
    text["network"]["features"], text["fit"]["signal"] = ["run", "B_PT"], {"sigma": 20}
    assert checked(text).nominal.fit.signal == Shape("gaussian", given={"sigma": 20.0})


@pytest.mark.parametrize("name", ["shape", "template", "spectra"])
def test_a_variation_keeps_the_neighbours_of_a_name_that_is_also_one_of_our_keys(name):
    base = {"define": {name: {"2016": "a", "2018": "b"}, "mass": "B_M * 1.001"}}
    varied = laid_over(base, {"define": {name: {"2018": "c"}}})
    assert varied == {"define": {name: {"2016": "a", "2018": "c"}, "mass": "B_M * 1.001"}}


def test_null_in_a_variation_removes_the_key(checked):
    changes = {"selection": {2018: None}, "axes": {"mass": None}}
    text = hep.small_toy(selection={2018: "B_PT > 1", "default": "B_PT > 2"}, variations={"v": changes})
    assert checked(text).recipe("v", "data", "year=2018").settings("selection")["selection"] == ["B_PT > 2"]


def test_a_name_that_wildcards_can_read_in_two_ways_is_refused(checked, tmp_path):
    touch(tmp_path, "Bu_Kee_2016_Up_job_1.root")
    text = hep.PLAIN | {"samples": {"data": "{mode}_{year}_{polarity}_*.root"}}
    with pytest.raises(UserError, match=r"can be read as year=.* List the values under `years` and `wildcards`"):
        checked(text)
    assert checked(text | {"years": [2016]}).listing("", "data").categories() == ["year=2016/mode=Bu_Kee/polarity=Up"]


def test_wildcards_are_listed_or_found_and_paths_are_relative_to_the_file(checked, tmp_path):
    names = [
        f"étude [1]/n/{year}_{side}/{job}/t.root" for year in (2016, 2017) for side in ("Up", "Do") for job in (2, 10)
    ]
    touch(tmp_path, *names)
    text = hep.PLAIN | {"samples": {"data": "n/{year}_{polarity}/*/t.root"}}
    listing = checked(text, "étude [1]/a.yml").listing("", "data")
    assert listing.years() == ["2016", "2017"]
    assert listing.sources("2017") == [
        (f"year=2017/polarity={side}", f"étude [1]/n/2017_{side}/{job}/t.root")
        for side in ("Do", "Up")
        for job in (2, 10)
    ]
    listed = text | {"years": [2016], "wildcards": {"polarity": ["Up"]}}
    assert [path for _, path in checked(listed, "étude [1]/a.yml").listing("", "data").sources()] == names[:2]
    with pytest.raises(UserError, match=r"samples.data: no file matches étude \[1\]/n/2016_Down/\*/t.root\."):
        checked(listed | {"wildcards": {"polarity": ["Up", "Down"]}}, "étude [1]/a.yml")


def test_files_can_be_given_by_year_and_never_count_twice(checked, tmp_path):
    touch(tmp_path, "a.root", "b.root", "c.root")
    by_year = hep.PLAIN | {"samples": {"data": {2016: "a.root", 2017: ["b.root", "[bc].root"]}}}
    expected = [("year=2016", "a.root"), ("year=2017", "b.root"), ("year=2017", "c.root")]
    assert checked(by_year).listing("", "data").sources() == expected
    with pytest.raises(UserError, match=r"a\.root would count twice, as year=2016 and year=2017"):
        checked(hep.PLAIN | {"years": [2016, 2017], "samples": {"data": "*.root"}})
    touch(tmp_path, "n/2018/a.root")
    (tmp_path / "n/latest").symlink_to("2018")
    with pytest.raises(UserError, match=r"n/2018/a\.root and n/latest/a\.root are one file"):
        checked(hep.PLAIN | {"samples": {"data": "n/{year}/*.root"}})


def test_a_later_run_in_one_process_shares_by_the_files_that_are_there_then(checked, tmp_path):
    touch(tmp_path, "a.root")
    checked(hep.PLAIN | {"samples": {"data": "a.root"}, "variations": {"v": {"samples": {"data": "*.root"}}}})

    def fitted_by():
        with pinned_files.pinning({}):
            return FitResults(config="a.yml").requires()["v"]["fit"].variation

    assert fitted_by() == ""
    touch(tmp_path, "b.root")
    assert fitted_by() == "v"


def test_variations_share_the_stages_that_are_the_same(checked):
    variations = {
        "shape": {"fit": {"background": "chebyshev"}},
        "late": {"selection": {2018: "nTracks < 200"}},
        "late_shape": {"selection": {2018: "nTracks < 200"}, "fit": {"background": "chebyshev"}},
    }
    checked(hep.small_toy(years=[2012, 2018], variations=variations))
    seen, stack = set(), [FitResults(config="a.yml")]
    while stack:
        stack += (fresh := set(stack.pop().deps()) - seen)
        seen |= fresh

    def own(name):
        return {task.task_family for task in seen if task.variation == name}

    assert own("shape") == own("late_shape") == {"SWeight", "FullLuminosity", "FitMass", "PlotFit"}
    assert {"Select", "TrainNetwork"} <= own("late")
    assert not {"TruthMatch", "Preselect"} & own("late")
    assert {task.category for task in seen if (task.task_family, task.variation) == ("Select", "late")} == {"year=2018"}


def test_any_damage_to_the_file_is_accepted_or_refused_in_one_line(checked):
    junk = [None, True, -1, 0, 1e400, 2.5, "", "x", "{", "a b", "2018", [], [[]], [1, "a"], {}, {"a": {}}, {2018: 1}]
    chance, refused = random.Random(1), 0
    for _ in range(150):
        text = hep.small_toy(variations={"v": {"fit": {"bins": 20}}})
        section = text
        while isinstance(section[key := chance.choice(list(section))], dict) and section[key] and chance.random() < 0.7:
            section = section[key]
        section[key] = copy.deepcopy(chance.choice(junk))
        try:
            checked(text)
            FitResults(config="a.yml").deps()
        except UserError as error:
            refused += 1
            assert str(error).startswith("a.yml: ")
            assert "\n" not in str(error)
    assert 60 < refused < 150
