"""The statistics of the mass fit, over pseudo-experiments and against independent implementations."""

import numpy as np
import pytest
from scipy import integrate, stats

from tasks.hep.physics import goodness, measuring, toy
from tasks.hep.physics.fitting import FitFailed, fit_data, fit_sidebands, fit_simulation
from tasks.hep.physics.likelihood import Events
from tasks.hep.physics.shapes import curve_named
from tasks.hep.physics.splot import signal_weights
from tasks.hep.schema import Fit, Free, Shape

RANGE = (5000.0, 5700.0)
SHAPE = {"mean": 5279.0, "sigma": 19.0, "alpha": 1.7, "n": 4.0}
SPEC = Fit("m", RANGE, Shape("crystal_ball"))
REFERENCE = stats.crystalball(1.7, 4.0, 5279, 19)
IN_RANGE = REFERENCE.cdf(RANGE[1]) - REFERENCE.cdf(RANGE[0])


def masses(random, signal, background):
    peak = toy.crystal_ball(random, random.poisson(signal / IN_RANGE), **SHAPE)
    return np.concatenate([peak, toy.exponential(random, random.poisson(background), -0.002, *RANGE)])


def pull(fitted, name, truth):
    return (fitted.values[name] - truth) / fitted.errors[name]


def assert_standard(pulls):
    assert abs(np.mean(pulls)) < 0.15
    assert abs(np.std(pulls) - 1) < 0.1


@pytest.mark.parametrize(
    ("shape", "values"),
    [
        ("gaussian", [5200, 30]),
        ("voigtian", [5300, 5, 0.2]),
        ("voigtian", [5300, 2, 60]),
        ("crystal_ball", [5279, 19, 0.8, 1.0]),
        ("double_crystal_ball", [5279, 19, 1.2, 3.0, 2.0, 0.7]),
        ("exponential", [0.0]),
        ("exponential", [-0.01]),
        ("chebyshev", [-0.3, 0.1, 0.05]),
    ],
)
def test_a_shapes_areas_are_its_integrals(shape, values):
    curve, edges = curve_named(shape, *RANGE), np.array([5000, 5190, 5290, 5330, 5700.0])
    for low, high, area in zip(edges, edges[1:], curve.areas(edges, values), strict=False):
        grid = np.linspace(low, high, 20001)
        assert area == pytest.approx(integrate.simpson(curve.height(grid, values), x=grid), rel=1e-6, abs=1e-12)


def test_the_crystal_ball_and_its_generator_are_scipys():
    curve, values, x = curve_named("crystal_ball", *RANGE), list(SHAPE.values()), np.linspace(*RANGE, 50)
    assert curve.height(x, values) / curve.total(values) == pytest.approx(REFERENCE.pdf(x) / IN_RANGE, abs=1e-12)
    assert stats.kstest(toy.crystal_ball(np.random.default_rng(1), 50_000, **SHAPE), REFERENCE.cdf).pvalue > 0.01


@pytest.mark.slow
def test_over_500_experiments_the_yields_pull_is_standard():
    random = np.random.default_rng(1)
    fits = [fit_data(SPEC, Events(masses(random, 400, 1500)), SHAPE) for _ in range(500)]
    assert_standard([pull(fitted, "signal_yield", 400) for fitted in fits])
    p_values = [goodness.compare(fitted, 50)[0]["p_value"] for fitted in fits]
    assert 0.45 < np.mean(p_values) < 0.55


@pytest.mark.slow
def test_weighted_fits_have_unit_width_pulls():
    """The weights vary with the mass and some are negative, so that scaling by Σw²/Σw would not do."""
    random, fits = np.random.default_rng(2), []
    for _ in range(500):
        x = masses(random, 600, 1500)
        spread = np.where(abs(x - 5279) < 50, 1.5, 0.3)
        fits.append(fit_data(SPEC, Events(x, 3 * (1 + spread * random.uniform(-1, 1, len(x)))), SHAPE))
    assert_standard([pull(fitted, "signal_yield", 1800) for fitted in fits])
    assert_standard([pull(fitted, "background_yield", 4500) for fitted in fits])


def test_background_alone_gives_no_signal():
    random = np.random.default_rng(3)
    fits = [fit_data(SPEC, Events(masses(random, 0, 1500)), SHAPE) for _ in range(25)]
    significances = [fitted.significance for fitted in fits]
    assert abs(np.mean(significances)) < 0.6
    assert max(significances) < 3
    assert all("too small to measure" in fitted.warnings[0] and "mean" not in fitted.errors for fitted in fits)


def test_a_few_background_events_are_never_taken_for_a_broad_peak():
    """In these samples a free peak takes over the background, and its yield is five times its error."""
    for seed in (10, 110, 358):
        events = Events(masses(np.random.default_rng(seed), 0, 60))
        fitted = fit_data(SPEC, events, SHAPE)
        assert (fitted.values["sigma"], fitted.significance < 3) == (19, True)
        assert "too few to take a significance" in fitted.warnings[-1]
        tails = Fit("m", RANGE, Shape("crystal_ball", given={"alpha": 1.7, "n": 4.0, "sigma": Free(250)}))
        assert any("no clear peak" in text for text in fit_data(tails, events).warnings)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sample_with_no_background_is_fitted(weighted):
    random = np.random.default_rng(10)
    for _ in range(20):
        x = masses(random, 600, 0)
        fitted = fit_data(SPEC, Events(x, random.choice([-1, 1, 1, 1, 1], len(x)) / 0.6 if weighted else None), SHAPE)
        assert abs(pull(fitted, "signal_yield", 600)) < 4
        assert "sigma" in fitted.errors
        assert ("slope" in fitted.errors) == ("background_yield" in fitted.errors)
        assert fitted.errors.get("background_yield", 1) > 0.1


def test_a_large_sample_reaches_the_same_minimum_as_a_plain_likelihood():
    from iminuit import Minuit, cost

    x = masses(np.random.default_rng(4), 10_000, 20_000)
    x = x[(x > RANGE[0]) & (x < RANGE[1])]
    fitted = fit_data(Fit("m", RANGE, Shape("gaussian")), Events(x))

    def density(x, signal_yield, background_yield, mean, sigma, slope):
        falling = slope * np.exp(slope * (x - 5000)) / np.expm1(slope * 700)
        return signal_yield + background_yield, signal_yield * stats.norm.pdf(
            x, mean, sigma
        ) + background_yield * falling

    plain = Minuit(cost.ExtendedUnbinnedNLL(x, density), **{name: 1.001 * v for name, v in fitted.values.items()})
    plain.limits["slope"] = (-0.01, -1e-4)
    plain.migrad().hesse()
    for name, error in fitted.errors.items():
        assert abs(fitted.values[name] - plain.values[name]) < 0.05 * error
        assert error == pytest.approx(plain.errors[name], rel=0.02)


def test_tails_come_from_simulation_and_the_core_from_data():
    random = np.random.default_rng(5)
    simulated = fit_simulation(SPEC, Events(toy.crystal_ball(random, 30_000, 5275, 16, 1.7, 4.0))).values
    assert simulated["alpha"] == pytest.approx(1.7, abs=0.1)
    wider = Fit("m", RANGE, Shape("crystal_ball", given={"mean": 5279.0, "sigma": 19.0}))
    same = fit_simulation(wider, Events(toy.crystal_ball(np.random.default_rng(5), 30_000, 5275, 16, 1.7, 4.0)))
    assert same.values == simulated
    fitted = fit_data(SPEC, Events(masses(random, 3000, 2000)), simulated)
    assert (fitted.values["alpha"], fitted.values["n"]) == (simulated["alpha"], simulated["n"])
    assert abs(pull(fitted, "sigma", 19)) < 3
    assert abs(pull(fitted, "mean", 5279)) < 3


def test_sweights_are_those_of_the_sweights_package():
    from sweights import SWeight

    fitted = fit_data(SPEC, Events(masses(np.random.default_rng(6), 800, 2500)), SHAPE)
    parts, x = fitted.model.components.values(), fitted.events.x
    pdfs = [lambda m, part=part: part.pdf(np.atleast_1d(m), fitted.values).reshape(np.shape(m)) for part in parts]
    yields = [fitted.values[part.yield_name] for part in parts]
    theirs = SWeight(x, pdfs, yields, [RANGE], method="summation", verbose=False, checks=False).get_weight(0, x)
    ours = signal_weights(fitted)(x)
    assert ours == pytest.approx(theirs, abs=1e-6)
    assert ours.sum() == pytest.approx(yields[0], rel=1e-3)
    assert list(signal_weights(fitted)(np.array([4000.0, 6000.0]))) == [0, 0]


def test_a_blind_fit_ignores_the_window_and_extrapolates_across_it():
    x = masses(np.random.default_rng(7), 0, 5000)
    fitted = fit_sidebands(SPEC, Events(x), (5200, 5360))
    assert abs(pull(fitted, "background_yield", 5000)) < 3
    assert fit_sidebands(SPEC, Events(np.append(x, [5280] * 900)), (5200, 5360)).values == fitted.values


def test_a_poor_fit_and_a_parameter_at_its_limit_are_flagged():
    events = Events(masses(np.random.default_rng(8), 5000, 2000))
    narrow = Fit("m", RANGE, Shape("gaussian", given={"sigma": Free(8, (5, 10))}))
    found, _ = measuring.summary(fit_data(narrow, events), narrow)
    assert found["goodness_of_fit"]["poor"]
    assert "sigma is at its limit" in found["warnings"][0]
    assert "The fit is poor" in found["warnings"][-1]
    assert measuring.summary(fit_data(SPEC, events, SHAPE), SPEC)[0]["warnings"] == []


def test_a_fit_that_cannot_converge_says_why():
    both_flat = Fit("m", RANGE, Shape("gaussian", given={"mean": 5300.0, "sigma": 1e9}), Shape("chebyshev", 0))
    with pytest.raises(FitFailed, match=r"did not converge: \w+"):
        fit_data(both_flat, Events(masses(np.random.default_rng(9), 100, 500)))
    with pytest.raises(FitFailed, match=r"only 0 data candidates lie in the range 5000 to 5700.*span 5.1 to 5.6"):
        fit_data(SPEC, Events(np.linspace(5.1, 5.6, 100)))


@pytest.mark.parametrize("seed", range(12))
def test_start_values_find_a_peak_of_any_scale_and_place(seed):
    random = np.random.default_rng(seed)
    low, span = 10 ** random.uniform(-2, 5), 10 ** random.uniform(-1, 4)
    mean, sigma = low + span * random.uniform(0.15, 0.85), span * 10 ** random.uniform(-2.5, -1.3)
    signal, background = random.integers(400, 3000), random.integers(0, 4000)
    smooth = toy.exponential(random, background, random.uniform(-3, 1) / span, low, low + span)
    events = Events(np.concatenate([random.normal(mean, sigma, signal), smooth]))
    shape = Shape("chebyshev", 3) if seed % 2 else Shape("exponential")
    fitted = fit_data(Fit("m", (low, low + span), Shape("gaussian"), shape), events)
    assert max(abs(pull(fitted, *pair)) for pair in (("mean", mean), ("sigma", sigma), ("signal_yield", signal))) < 4
