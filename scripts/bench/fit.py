"""The fitter beside RooFit, hepstats, numba-stats and sweights, and the coverage of its intervals.

Times are CPU seconds of one thread, from events in memory to errors from Hesse.
"""

import functools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Both sides are held to AVX2, which is all that most clusters have.
os.environ["NPY_DISABLE_CPU_FEATURES"] = "X86_V4 AVX512_ICL AVX512_SPR"

import harness
import numpy as np
import yaml

from tasks.hep import reading
from tasks.hep.fitter import procedure, profiles, simulation, toys
from tasks.hep.fitter.building import layout_of
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import Layout, Term
from tasks.hep.fitter.minimising import FitFailed, Fitted, fit
from tasks.hep.fitter.shapes import curve_of
from tasks.hep.fitter.splot import SWeights
from tasks.hep.fitter.start_values import UNLIMITED
from tasks.hep.physics import toy

PEERS = Path(__file__).with_name("fits")
RANGE = (5000, 5700)
MODELS = {
    "single": "components: {peak: gaussian, comb: exponential}",
    "simultaneous": """
        categories: {a: c == 0, b: c == 1, c: c == 2, d: c == 3}
        components:
          peak: {shape: crystal_ball, alpha: {constraint: [1.7, 0.05]}, n: {constraint: [4, 0.3]}}
          second: {shape: gaussian, mean: peak_mean + 87.2, sigma: peak_sigma, yield: R * peak_yield}
          comb: exponential
        parameters: {R: {start: 0.1}}
        split: [peak_sigma, comb_slope]""",
}


def layout_from(text: str) -> Layout:
    section = {"observable": "m", "range": list(RANGE)} | (yaml.safe_load(text) or {})
    return layout_of(reading.typed(reading.spelled_out({"samples": {"data": "-"}, "fit": section}), "-"), [], None)


def truth_of(kind: str, size: int) -> dict[str, float]:
    if kind == "single":
        shapes = {"peak_mean": 5279.0, "peak_sigma": 19.0, "comb_slope": -0.002}
        return shapes | {"peak_yield": 0.25 * size, "comb_yield": 0.75 * size}
    truth = {"peak_mean": 5279.0, "peak_alpha": 1.7, "peak_n": 4.0, "R": 0.25}
    for index, name in enumerate("abcd"):
        truth |= {f"peak_sigma_{name}": 15.0 + 3 * index, f"comb_slope_{name}": -0.001 * (1 + index / 2)}
        truth |= {f"peak_yield_{name}": 0.06 * size, f"comb_yield_{name}": 0.175 * size}
    return truth


def generated(kind: str, size: int) -> tuple[Path, Layout, list[Events]]:
    """Draw a sample, in no order, and leave it in a folder for the peer."""
    folder, layout, truth = harness.fresh_folder("fit"), layout_from(MODELS[kind]), truth_of(kind, size)
    values = {name: truth[name] for name, each in layout.parameters.items() if each.is_free}
    model = toys.Truth(layout, values, values, dict.fromkeys(values, UNLIMITED), [[] for _ in layout.channels])
    random = np.random.default_rng(1)
    data = [Events(random.permutation(events.x)) for events in toys.Generator(model).events(random)]
    category = np.repeat(np.arange(len(data), dtype=np.int32), [len(events.x) for events in data])
    np.savez(folder / "events.npz", m=np.concatenate([events.x for events in data]), category=category)
    (folder / "truth.json").write_text(json.dumps(truth))
    return folder, layout, data


def roofit(folder: Path, *arguments: object) -> list:
    python = harness.peer("root", "root_base", conda=True) / "python"
    (folder / ".rootrc").write_text("RooFit.BatchCompute: avx2\n")
    output = harness.timed([python, PEERS / "with_roofit.py", *arguments], folder).output
    return json.loads(
        next(line for line in reversed(output.splitlines()) if line.startswith("[") and line.endswith('"]'))
    )


def seconds_of(work: Callable[[], object]) -> tuple[float, object]:
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def simultaneous() -> None:
    """Three components in four categories, with two constraints. Ours finds its own start values."""
    folder, layout, data = generated("simultaneous", 1_000_000)
    ours, fitted = seconds_of(lambda: fit(layout, [events.in_order() for events in data]))
    theirs, expected, version = roofit(folder, "simultaneous", "fit", 0)
    harness.compare("Simultaneous fit, 1M events, 20 parameters", ours, f"RooFit {version}", theirs, faster=5)
    worst = max(abs(fitted.values[name] - value) / error for name, (value, error) in expected.items())
    errors = max(abs(fitted.error(name) / error - 1) for name, (_, error) in expected.items())
    print(f"  values agree to {worst:.3f} sigma, errors to {errors:.1%}")


def _toys(kind: str, size: int) -> None:
    """RooMCStudy's time for fewer toys is scaled up, if GREENPIPE_PEER_TOYS gives their number."""
    folder, layout, data = generated(kind, size)
    fitted = fit(layout, [events.in_order() for events in data])
    ours, found = seconds_of(lambda: toys.fit_batch(toys.Truth.of(layout, fitted.starts, data), 1, range(1000)))
    number = int(os.environ.get("GREENPIPE_PEER_TOYS", 1000))
    theirs, converged, version = roofit(folder, kind, "toys", number)
    work = f"1,000 toys of the {kind} model, {size:,} events each"
    harness.compare(work, ours, f"RooMCStudy {version}", theirs * 1000 / number, faster=5)
    print(f"  converged: {1000 - found['failed']} of 1000; RooMCStudy {converged} of {number}")


def small_toys() -> None:
    _toys("single", 4000)


def large_toys() -> None:
    _toys("simultaneous", 20_000)


def limit() -> None:
    path = harness.REFERENCE / "data/hep/cms_psi2S.csv"
    layout = layout_from("""
        range: [3.5, 3.9]
        components: {psi: gaussian, x: {shape: gaussian, mean: 3.8717, sigma: 0.034}, comb: exponential}""")
    masses = np.sort(np.genfromtxt(path, delimiter=",", names=True)["M"])
    ours = profiles.limit(fit(layout, [Events(masses[(masses >= 3.5) & (masses <= 3.9)])]), "x_yield", 0.95)
    # hepstats calls float() on an array of one value, which NumPy 2.4 refuses. Every limit is then None.
    python = harness.peer("hepstats", "hepstats", "zfit", "numpy<2.4") / "python"
    output = harness.timed([python, PEERS / "with_hepstats.py", path], harness.fresh_folder("fit-limit")).output
    theirs = json.loads(next(line for line in output.splitlines() if line.startswith('{"')))
    bands = dict(zip(("m1", "p1", "m2", "p2"), [*ours["bands"]["one_sigma"], *ours["bands"]["two_sigma"]], strict=True))
    for name, value in (ours | {f"expected_{name}": value for name, value in bands.items()}).items():
        if name in theirs:
            print(f"95% CLs limit, {name}: {value:.1f}; hepstats {theirs[name]:.1f}")


def _sample(random: np.random.Generator, signal: float, background: float, mean=5280.0, sigma=20.0) -> np.ndarray:
    sizes = random.poisson([signal, background])
    return np.sort(np.append(random.normal(mean, sigma, sizes[0]), toy.exponential(random, sizes[1], -0.002, *RANGE)))


def _coverage(title: str, name: str, truth: float, experiment: Callable[[np.random.Generator], Fitted]) -> None:
    """The samples come from NumPy, and not from the fitter's own generator."""
    pulls, covered, number = [], [], 1000
    for seed in range(number):
        try:
            fitted = experiment(np.random.default_rng([7, seed]))
        except FitFailed:
            continue
        if fitted.values[name] < 0 or fitted.at_limits:
            procedure.intervals(fitted)
        pulls.append((fitted.values[name] - truth) / fitted.error(name))
        covered.append(profiles.rise(fitted, name, truth) <= 1 if name in fitted.starts else abs(pulls[-1]) <= 1)
    share = sum(covered) / number
    verdict = "met" if 0.65 <= share <= 0.72 else "MISSED"
    print(
        f"{title}: the interval covers {share:.1%} (target 65% to 72%: {verdict}), "
        f"the error {np.mean(np.abs(pulls) <= 1):.1%}; pull {np.mean(pulls):+.2f}, width {np.std(pulls):.2f}; "
        f"{number - len(pulls)} failed",
        flush=True,
    )


def coverage() -> None:
    plain, simulated = layout_from(""), Events(_sample(np.random.default_rng(1), 50_000, 0))
    layout, loose = simulation.constrained(
        plain, "signal", simulation.fit_shape(plain, "signal", plain.channels, [simulated])
    )
    polynomial = layout_from("background: chebyshev")
    categories = layout_from("{categories: {a: c < 0, b: c == 0, c: c > 0}, split: [slope]}")

    def as_simulated(*sample: float) -> Callable[[np.random.Generator], Fitted]:
        return lambda random: procedure.fit_data(layout, [Events(_sample(random, *sample))], loose)

    def weighted(random: np.random.Generator) -> Fitted:
        x = np.sort(
            np.append(random.normal(5280, 20, random.poisson(300)), random.uniform(*RANGE, random.poisson(1000)))
        )
        return fit(polynomial, [Events(x, random.normal(1, np.where(abs(x - 5280) < 50, 1.2, 0.6)))])

    def three(random: np.random.Generator) -> Fitted:
        return fit(categories, [Events(_sample(random, *sizes)) for sizes in ((60, 400), (300, 2000), (150, 100))])

    _coverage("Small signal, 8 on 60", "signal_yield", 8, as_simulated(8, 60))
    _coverage("150 on 3,000, 20% wider and 0.25 sigma off", "signal_yield", 150, as_simulated(150, 3000, 5285, 24))
    _coverage("Weights, some negative, on a polynomial", "signal_yield", 300, weighted)
    _coverage("Three categories, the smallest", "signal_yield_a", 60, three)


def free_tails() -> None:
    layout = layout_from("signal: double_crystal_ball")

    def fitted(alpha: float, n: float, random: np.random.Generator) -> Fitted:
        sides = random.choice([-1, 1], random.poisson(1500))
        shifts = toy.crystal_ball(random, 4 * len(sides), 0, 15, alpha, n)
        peak = 5350 + sides * shifts[(shifts < 0) & (shifts > -350)][: len(sides)]
        return fit(layout, [Events(np.sort(np.append(peak, _sample(random, 0, 3000))))])

    for alpha, n in ((2, 1.5), (1.7, 4), (1.3, 10)):
        _coverage(f"Free double Crystal Ball, n = {n}", "signal_yield", 1500, functools.partial(fitted, alpha, n))


def libraries() -> None:
    """Why the shapes and the sWeights are our own."""
    python = harness.peer("numba-stats", "numba-stats") / "python"
    call = "crystalball.pdf(x, 1.7, 4.0, 5279.0, 19.0) / np.diff(crystalball.cdf(ends, 1.7, 4.0, 5279.0, 19.0))"
    script = (
        "import time, numpy as np, scipy.special; x, ends = np.linspace(5000, 5700, 600), np.array([5000.0, 5700.0])\n"
        f"start = time.process_time(); from numba_stats import crystalball; {call}; ready = time.process_time()\n"
        f"for _ in range(5000): {call}\n"
        "print(ready - start, (time.process_time() - ready) / 5000)"
    )
    start, each = map(
        float, harness.timed([python, "-c", script], harness.fresh_folder("fit"), repeat=2).output.split()
    )
    curve, x = curve_of(Term("", "crystal_ball", 0, "", []), *RANGE), np.linspace(*RANGE, 600)
    ours = seconds_of(lambda: [curve.density(x, (5279.0, 19.0, 1.7, 4.0)) for _ in range(5000)])[0] / 5000
    print(f"Crystal Ball, 600 points: {ours * 1e6:.0f} µs; numba-stats {each * 1e6:.0f} µs, loaded in {start:.2f} s")

    fitted = fit(layout_from(""), [Events(_sample(np.random.default_rng(1), 800, 2500))])
    mixture, point = fitted.model.mixtures[0], fitted.values

    def with_sweights() -> object:
        from sweights.experimental import Cows

        pdfs = [lambda m, row=row: mixture.shapes(np.ravel(m), point)[row].reshape(np.shape(m)) for row in range(2)]
        return Cows(None, *pdfs, lambda m: mixture.density(np.ravel(m), point).reshape(np.shape(m)), range=RANGE)(x)

    ours = seconds_of(lambda: SWeights(mixture, point).of("signal", x))[0]
    harness.compare("sWeights in a new process", ours, "sweights", seconds_of(with_sweights)[0])


if __name__ == "__main__":
    harness.main(simultaneous, small_toys, large_toys, limit, coverage, free_tails, libraries)
