"""The statistics of the fit, over pseudo-experiments and against independent implementations."""

import itertools

import numpy as np
import pytest
from scipy import integrate, stats
from support import hep

from tasks.hep.fitter import goodness, procedure, profiles, simulation, spectra, toys
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.formulas import Formula
from tasks.hep.fitter.layout import Term
from tasks.hep.fitter.minimising import FitFailed, fit, minimise
from tasks.hep.fitter.shapes import curve_of
from tasks.hep.fitter.splot import SWeights
from tasks.hep.physics import toy
from tasks.hep.recipe import expression

RANGE = (5000.0, 5700.0)
SHAPE = {"mean": 5279.0, "sigma": 19.0, "alpha": 1.7, "n": 4.0}
KNOWN_TAIL = "signal: {shape: crystal_ball, alpha: 1.7, n: 4}"
KNOWN_PEAK = "signal: {mean: 5280, sigma: 20}"


def events(x, weights=None):
    return Events(x, weights).where((x >= RANGE[0]) & (x <= RANGE[1])).in_order()


def sample(random, signal, background, **shape):
    sizes = random.poisson([signal, background])
    return events(np.append(hep.peak(random, sizes[0], **shape), hep.slope(random, sizes[1])))


def pull(fitted, name, truth):
    return (fitted.values[name] - truth) / fitted.error(name)


def curve(shape, order=2):
    return curve_of(Term("", shape, order, "", [], template=[1, 3, 2, 0.5]), *RANGE)


@pytest.mark.parametrize(
    ("shape", "values"),
    [
        ("gaussian", [5200, 30]),
        ("voigtian", [5300, 5, 0.2]),
        ("voigtian", [5300, 2, 60]),
        ("breit_wigner", [5300, 20]),
        ("crystal_ball", [5279, 19, 0.8, 1.0]),
        ("double_crystal_ball", [5279, 19, 1.2, 3.0, 2.0, 0.7]),
        ("bifurcated_gaussian", [5279, 40, 15]),
        ("johnson_su", [5279, 30, 0.4, 1.3]),
        ("argus", [5600, -12, 1.5]),
        ("exponential", [0.0]),
        ("exponential", [-0.01]),
        ("uniform", []),
        ("chebyshev", [-0.3, 0.1, 0.05]),
        ("bernstein", [0.3, 2.0, 0.1]),
        ("template", []),
        ("gaussian + crystal_ball", [5279, 15, 2.0, 1.1, 3.0, 0.3]),
    ],
)
def test_a_shapes_areas_are_its_integrals(shape, values):
    found, edges = curve(shape), [5000, 5190, 5290, 5330, 5700.0]
    for low, high in [*itertools.pairwise(edges), RANGE]:
        grid = np.linspace(low, high, 20001)
        expected = integrate.simpson(found.height(grid, values), x=grid)
        assert found.area(low, high, values) == pytest.approx(expected, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(
    ("shape", "values", "parts"),
    [
        ("crystal_ball", list(SHAPE.values()), {stats.crystalball(1.7, 4.0, 5279, 19): 1}),
        ("johnson_su", [5279, 30, 0.4, 1.3], {stats.johnsonsu(0.4, 1.3, 5279, 30): 1}),
        ("breit_wigner", [5300, 20], {stats.cauchy(5300, 10): 1}),
        ("argus", [5600, -4.5, 0.5], {stats.argus(3, scale=5600): 1}),
        ("bernstein", [0, 3], {stats.beta(1, 3, 5000, 700): 0.25, stats.beta(3, 1, 5000, 700): 0.75}),
        ("gaussian + gaussian", [5279, 15, 3, 0.2], {stats.norm(5279, 15): 0.8, stats.norm(5279, 45): 0.2}),
    ],
)
def test_a_shape_is_scipys(shape, values, parts):
    x = np.linspace(*RANGE, 50)
    expected = sum(share * part.pdf(x) / np.diff(part.cdf(RANGE)) for part, share in parts.items())
    assert curve(shape).density(x, values) == pytest.approx(expected, abs=1e-12)


def test_the_toys_crystal_ball_is_scipys():
    drawn = toy.crystal_ball(np.random.default_rng(1), 50_000, **SHAPE)
    assert stats.kstest(drawn, stats.crystalball(1.7, 4.0, 5279, 19).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    "text", ["a * b^2 - a / b", "-a ** 2 + sqrt(b)", "a > b ? 1 : TMath::Exp(a)", "hypot(a, np.log(b))"]
)
def test_a_parameters_expression_means_what_a_querys_does(text):
    expected = expression(text, "").evaluate({"a": np.array([1.5]), "b": np.array([2.5])})[0]
    assert Formula(text).evaluate({"a": 1.5, "b": 2.5}) == pytest.approx(expected)


@pytest.mark.parametrize(("sigma", "weighted"), [(20, False), (20, True), (0.7, False)])
def test_the_summary_of_a_large_sample_gives_the_minimum_of_a_plain_likelihood(sigma, weighted):
    from iminuit import Minuit

    random = np.random.default_rng(4)
    x = sample(random, 600, 20_000, sigma=sigma).x
    weights = random.uniform(-0.3, 2, len(x)) if weighted else np.ones(len(x))
    fitted = fit(hep.layout(), [Events(x, weights if weighted else None)])
    assert (len(fitted.cost.categories[0].summary.x) < len(x) / 4) == (sigma > 1)

    def cost(signal_yield, mean, sigma, background_yield, slope):
        falling = slope * np.exp(slope * (x - 5000)) / np.expm1(slope * 700)
        bell = np.exp(-0.5 * ((x - mean) / sigma) ** 2) / sigma / np.sqrt(2 * np.pi)
        logs = np.log((signal_yield * bell + background_yield * falling) / 30)
        return 2 * (signal_yield + background_yield - 20_000 - weights @ logs)

    plain = Minuit(cost, **{name: value + fitted.error(name) for name, value in fitted.values.items()})
    plain.errors, plain.tol = [fitted.error(name) for name in plain.parameters], 0.001
    plain.migrad().hesse()
    for name in fitted.starts:
        assert abs(pull(fitted, name, plain.values[name])) < 0.02
        assert weighted or fitted.error(name) == pytest.approx(plain.errors[name], rel=0.01)
    if not weighted:
        ends = plain.minos("signal_yield").merrors["signal_yield"]
        expected = plain.values["signal_yield"] + np.array([ends.lower, ends.upper])
        assert profiles.interval(fitted, "signal_yield") == pytest.approx(expected, abs=0.02 * ends.upper)


@pytest.mark.slow
def test_weighted_fits_have_unit_width_pulls():
    """The weights vary with the mass and some are negative, so that scaling by Σw²/Σw would not do."""
    random, layout, pulls, fitted = np.random.default_rng(2), hep.layout("background: chebyshev"), [], None
    for _ in range(300):
        x = np.append(hep.peak(random, random.poisson(600)), random.uniform(*RANGE, random.poisson(1500)))
        spread = np.where(abs(x - 5279) < 50, 1.5, 0.3)
        fitted = fit(layout, [events(x, 3 * (1 + spread * random.uniform(-1, 1, len(x))))], near=fitted)
        pulls.append([pull(fitted, "signal_yield", 1800), pull(fitted, "background_yield", 4500)])
    assert np.mean(pulls, axis=0) == pytest.approx([0, 0], abs=0.2)
    assert np.std(pulls, axis=0) == pytest.approx([1, 1], abs=0.12)


def test_negative_weights_do_not_break_a_polynomial():
    random, layout = np.random.default_rng(3), hep.layout("background: {shape: chebyshev, order: 3}")
    for _ in range(25):
        x = sample(random, 200, 500).x
        fitted = fit(layout, [Events(x, random.choice([-1, 1, 1, 1, 1], len(x)) / 0.6)])
        assert abs(pull(fitted, "signal_yield", 200)) < 4


def from_simulation(layout, simulated):
    return simulation.constrained(
        layout, "signal", simulation.fit_shape(layout, "signal", layout.channels, [simulated])
    )


def test_tails_are_constrained_to_simulation_and_a_clear_core_is_free():
    random = np.random.default_rng(5)
    simulated = events(toy.crystal_ball(random, 30_000, 5275, 16, 1.7, 4.0))
    layout, loose = from_simulation(hep.layout("signal: crystal_ball"), simulated)
    tails = layout.constraints[-1]
    assert (tails.names, tails.centres[0]) == (["alpha", "n"], pytest.approx(1.7, abs=0.1))
    assert tails.covariance[0][1] < 0
    wider = from_simulation(hep.layout("signal: {shape: crystal_ball, mean: 5279, sigma: 19}"), simulated)
    assert wider.layout.constraints == [tails]
    data = events(np.append(toy.crystal_ball(random, 3000, **SHAPE), hep.slope(random, 2000)))
    fitted = procedure.fit_data(layout, [data], loose)
    assert fitted.layout.constrained == {"alpha", "n"}
    assert 0 < fitted.error("alpha") < tails.covariance[0][0] ** 0.5
    assert max(abs(pull(fitted, name, truth)) for name, truth in SHAPE.items()) < 3


@pytest.mark.parametrize("shape", ["double_crystal_ball", "johnson_su", "gaussian + gaussian"])
def test_a_tail_that_the_simulation_lacks_is_no_fault(shape):
    random = np.random.default_rng(6)
    layout, loose = from_simulation(hep.layout(f"signal: {shape}"), events(hep.peak(random, 3000)))
    assert abs(pull(procedure.fit_data(layout, [sample(random, 800, 2000)], loose), "signal_yield", 800)) < 3


@pytest.mark.slow
def test_free_tails_do_not_take_in_the_background():
    """With nothing to hold n, these 40 yields are 83 too high on average."""
    layout, excesses = hep.layout("signal: double_crystal_ball"), []
    for seed in range(40):
        random = np.random.default_rng([7, seed])
        tail = toy.crystal_ball(random, 5000, 0, 15, 1.7, 4)
        peak = 5350 + random.choice([-1, 1], 1500) * tail[tail < 0][:1500]
        excesses.append(fit(layout, [events(np.append(peak, hep.slope(random, 3000)))]).values["signal_yield"] - 1500)
    assert abs(np.mean(excesses)) < 35
    assert np.std(excesses) < 75


def test_a_free_tail_with_no_events_spoils_no_error():
    random, layout = np.random.default_rng(1), hep.layout("signal: double_crystal_ball")
    for _ in range(12):
        fitted = fit(layout, [sample(random, 1500, 3000)])
        assert fitted.error("background_yield") > 50
        assert fitted.error("signal_yield") > 35


@pytest.mark.parametrize("background", [60, 1500])
def test_background_alone_gives_no_signal(background):
    random = np.random.default_rng(3)
    layout, loose = from_simulation(hep.layout(), events(hep.peak(random, 3000)))
    fits = [procedure.fit_data(layout, [sample(random, 0, background)], loose) for _ in range(20)]
    significances = [profiles.significance(fitted, fitted.layout.terms_of("signal", "data")) for fitted in fits]
    assert abs(np.mean(significances)) < 0.7
    assert max(significances) < 3.3
    assert all(fitted.layout.constrained == {"mean", "sigma"} for fitted in fits)


def test_with_nothing_under_the_peak_the_interval_and_the_limit_are_a_counting_experiments():
    x = np.append(np.linspace(5010, 5100, 6), np.linspace(5450, 5690, 8))
    fitted = fit(hep.layout("{signal: {mean: 5280, sigma: 2}, background: uniform}"), [Events(x)])
    assert -0.3 < fitted.values["signal_yield"] <= 0
    assert procedure.intervals(fitted)["signal_yield"][1] == pytest.approx(0.5, abs=0.2)
    assert fitted.error("signal_yield") > 0.3
    assert profiles.limit(fitted, "signal_yield", 0.95)["observed"] == pytest.approx(3.0, abs=0.02)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sample_with_no_background_is_fitted(weighted):
    random = np.random.default_rng(10)
    for _ in range(15):
        x = events(toy.crystal_ball(random, 600, **SHAPE)).x
        weights = random.choice([-1, 1, 1, 1, 1], len(x)) / 0.6 if weighted else None
        fitted = fit(hep.layout(KNOWN_TAIL), [Events(x, weights)])
        assert abs(pull(fitted, "signal_yield", 600)) < 4
        assert fitted.error("sigma") > 0
        assert fitted.error("background_yield") == 0 or fitted.error("background_yield") > 0.1


def test_sweights_are_those_of_the_sweights_package():
    from sweights.experimental import Cows

    fitted = fit(hep.layout(), [sample(np.random.default_rng(6), 800, 2500)])
    mixture, point, x = fitted.model.mixtures[0], fitted.values, fitted.cost.data[0].x
    pdfs = [lambda m, row=row: mixture.shapes(np.ravel(m), point)[row].reshape(np.shape(m)) for row in range(2)]
    theirs = Cows(None, *pdfs, lambda m: mixture.density(np.ravel(m), point).reshape(np.shape(m)), range=RANGE)
    ours = SWeights(mixture, point).of("signal", x)
    assert ours == pytest.approx(theirs(x), abs=1e-5)
    assert ours.sum() == pytest.approx(point["signal_yield"], rel=1e-3)


def test_a_variable_that_the_width_depends_on_is_found_and_gets_a_right_spectrum():
    random, edges = np.random.default_rng(1), np.array([0, 0.5, 1])
    variable = random.random(30_000)
    x = np.append(hep.peak(random, 6000, sigma=np.where(variable[:6000] < 0.5, 12, 35)), hep.slope(random, 24_000))
    fitted, order = fit(hep.layout(), [events(x)]), np.argsort(x)
    part = spectra.Candidates(fitted.model.mixtures[0], events(x), variable[order])
    assert spectra.independence(fitted.layout, [part], fitted.values) < 1e-10
    others = [part._replace(variable=random.random(30_000)) for _ in range(12)]
    assert 0.25 < np.mean([spectra.independence(fitted.layout, [each], fitted.values) for each in others]) < 0.75
    weights = SWeights(part.mixture, fitted.values).of("signal", part.masses.x)
    assert weights[part.variable > 0.5].sum() < 2500
    values, variances = spectra.fitted_in_bins(fitted.layout, part, fitted.values, "signal", edges, weights)
    assert (abs(values - 3000) < 3 * np.sqrt(variances)).all()


def test_a_blind_fit_extrapolates_across_the_window_and_expects_the_open_fits_limit():
    x = sample(np.random.default_rng(7), 0, 5000).x
    whole, blind = hep.layout(KNOWN_PEAK), hep.layout(KNOWN_PEAK, blind=True, signal_window=[5200, 5360])
    sidebands = fit(procedure.sidebands_only(blind, "signal", None), [Events(x[(x < 5200) | (x > 5360)])])
    assert list(sidebands.values) == ["background_yield", "slope"]
    assert abs(pull(sidebands, "background_yield", 5000)) < 3
    opened = fit(whole, [Events(x)])
    hidden = profiles.blind_limit(opened.model, opened.starts, sidebands, "signal_yield", 0.95)
    assert "observed" not in hidden
    assert hidden["expected"] == pytest.approx(profiles.limit(opened, "signal_yield", 0.95)["expected"], rel=0.03)


def test_a_poor_fit_and_a_parameter_at_its_limit_are_flagged():
    data = [sample(np.random.default_rng(8), 5000, 2000)]
    narrow = fit(hep.layout("signal: {sigma: {start: 8, limits: [5, 10]}}"), data)
    assert goodness.compare(narrow, None)[0]["poor"]
    assert narrow.at_limits == ["sigma"]
    test, (panel,) = goodness.compare(fit(hep.layout(), data), None)
    assert (test["poor"], panel["width"]) == (False, pytest.approx(10))


def test_a_fit_that_cannot_converge_says_why():
    both_flat = hep.layout("{signal: {mean: 5300, sigma: 1.0e+9}, background: uniform}")
    with pytest.raises(FitFailed, match=r"did not converge: \w+"):
        fit(both_flat, [sample(np.random.default_rng(9), 100, 500)])


@pytest.mark.parametrize("seed", range(12))
def test_start_values_find_a_peak_of_any_scale_and_place(seed):
    random = np.random.default_rng(seed)
    low, span = 10 ** random.uniform(-2, 5), 10 ** random.uniform(-1, 4)
    mean, sigma = low + span * random.uniform(0.15, 0.85), span * 10 ** random.uniform(-2.5, -1.3)
    signal, background = random.integers(400, 3000), random.integers(0, 4000)
    smooth = toy.exponential(random, background, random.uniform(-3, 1) / span, low, low + span)
    x = np.sort(np.concatenate([random.normal(mean, sigma, signal).clip(low, low + span), smooth]))
    shape = ["exponential", "{shape: chebyshev, order: 3}", "{shape: bernstein, order: 3}"][seed % 3]
    fitted = fit(hep.layout(f"{{range: [{low:f}, {low + span + 1e-6:f}], background: {shape}}}"), [Events(x)])
    assert max(abs(pull(fitted, *pair)) for pair in (("mean", mean), ("sigma", sigma), ("signal_yield", signal))) < 4


def test_start_values_find_two_peaks_and_the_size_of_a_branching_ratio():
    random = np.random.default_rng(1)
    x = np.concatenate([hep.peak(random, 3000), hep.peak(random, 500, 5500, 12), hep.slope(random, 4000)])
    layout = hep.layout("""
        components: {big: gaussian, small: {shape: gaussian, yield: BR * 1e9}, comb: exponential}
        parameters: {BR: {start: 0}}""")
    fitted = fit(layout, [events(x)])
    truths = {"big_mean": 5280, "small_mean": 5500, "small_sigma": 12, "BR": 5e-7}
    assert max(abs(pull(fitted, name, truth)) for name, truth in truths.items()) < 3


def test_an_expression_follows_a_split_parameter_and_a_bare_yield_is_the_total():
    layout = hep.layout("""
        categories: {a: x < 1, b: x > 1}
        components: {one: gaussian, two: {shape: gaussian, sigma: 2 * one_sigma, yield: R * one_yield}}
        parameters: {R: {start: 0.1}}
        split: [one_sigma]
        derived: {share: one_yield_a / one_yield}""")
    meanings = {name: each.meanings for name, each in layout.parameters.items()}
    assert meanings["two_sigma_b"] == {"one_sigma": "one_sigma_b"}
    assert meanings["two_yield_a"] == {"R": "R", "one_yield": "one_yield_a"}
    assert list(meanings["one_yield"]) == ["one_yield_a", "one_yield_b"]
    assert meanings["share"]["one_yield"] == "one_yield"


def test_a_small_template_adds_its_own_error_and_a_large_one_is_unbiased():
    random, errors = np.random.default_rng(2), []
    data = [sample(random, 20_000, 40_000)]
    for size in (300, 100_000):
        smoother = simulation.Smoother(events(hep.peak(random, size)), RANGE)
        layout = hep.layout("signal: {template: mc}", samples={"data": "a.root", "mc": "b.root"})
        fitted = fit(procedure.with_templates(layout, {("", "signal"): smoother.heights()}), data)
        procedure.add_template_errors(fitted, {("", "signal"): smoother})
        assert abs(pull(fitted, "signal_yield", 20_000)) < 3
        errors.append(fitted.error("signal_yield"))
    assert errors[0] > 1.3 * errors[1]


def test_toys_draw_their_constraints_and_do_not_depend_on_the_batches():
    fitted = fit(hep.layout("signal: {sigma: {constraint: [20, 0.5]}}"), [sample(np.random.default_rng(1), 300, 900)])
    truth = toys.Truth.of(fitted.layout, fitted.starts, fitted.cost.data)
    whole = toys.fit_batch(truth, 1, range(150))
    assert toys.fit_batch(truth, 1, [7, 8])["pulls"]["mean"] == whole["pulls"]["mean"][7:9]
    assert whole["failed"] == 0
    for found in toys.summary([whole])[0].values():
        assert (found["pull_mean"], found["pull_width"]) == (pytest.approx(0, abs=0.27), pytest.approx(1, abs=0.2))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_toys_quick_fit_is_minuits(weighted):
    random = np.random.default_rng(1)
    layout = hep.layout("""
        categories: {a: c < 0, b: c > 0}
        signal: {shape: crystal_ball, alpha: 1.7, n: {constraint: [4, 0.3]}, yield: {a: N * (1 + A), b: N * (1 - A)}}
        parameters: {N: {start: 500}, A: {start: 0}}
        split: [slope]""")
    data = [events(np.append(toy.crystal_ball(random, 900, **SHAPE), hep.slope(random, 2000))) for _ in "ab"]
    if weighted:
        data = [Events(each.x, random.uniform(0.2, 3, len(each.x))) for each in data]
    experiments = toys.Experiments(toys.Truth.of(layout, fit(layout, data).starts, data))
    for _ in range(5):
        cost = experiments.drawn(random)
        quick, careful = experiments.refitter.fit(cost), minimise(cost, experiments.starts)
        for name in careful.starts:
            assert abs(pull(careful, name, quick.values[name])) < 0.05
            assert quick.error(name) == pytest.approx(careful.error(name), rel=0.02)
