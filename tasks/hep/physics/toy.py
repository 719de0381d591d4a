"""Toy ntuples of a B decay: a peak with a radiative tail, mismatched candidates and combinatorial background."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy import special

from contrib.query.tables import Array
from tasks.hep.physics.events import code_of
from tasks.hep.schema import TOY_SIGNAL, Toy

TRUTH = {"mean": 5279.4, "sigma": 19.0, "alpha": 1.7, "n": 4.0, "slope": -0.002}
"""The toy data are drawn with these values. As in life, the simulation's resolution is a little too good."""
_SIMULATED_SIGMA = 18.0
_LOW, _HIGH = 4900.0, 5900.0
_MISMATCHED = 0.08
"""The share of signal events with a second candidate, in which one track is the wrong one."""
_MISMATCHED_CATEGORY = 60
_BLOCK = 200_000


def crystal_ball(random: Generator, size: int, mean: float, sigma: float, alpha: float, n: float) -> Array:
    tail = n / alpha / (n - 1) * math.exp(-(alpha**2) / 2)
    core = math.sqrt(2 * math.pi) * special.ndtr(alpha)
    u = 1 - random.random(size)
    in_tail = -alpha - n / alpha * (u ** (-1 / (n - 1)) - 1)
    in_core = -special.ndtri(u * special.ndtr(alpha))
    return np.asarray(mean + sigma * np.where(random.random(size) < tail / (tail + core), in_tail, in_core))


def exponential(random: Generator, size: int, slope: float, low: float, high: float) -> Array:
    return np.asarray(low + np.log1p(random.random(size) * math.expm1(slope * (high - low))) / slope)


def _candidates(random: Generator, events: Array, likeness: float, sigma: float | None) -> dict[str, Array]:
    """`likeness` runs from 0 for combinatorial background to 1 for signal. Nothing else depends on the mass."""
    size = len(events)

    def between(background: float, signal: float) -> float:
        return background + likeness * (signal - background)

    if sigma is None:
        mass = exponential(random, size, TRUTH["slope"], _LOW, _HIGH)
    else:
        mass = crystal_ball(random, size, TRUTH["mean"], sigma, TRUTH["alpha"], TRUTH["n"])
    boost = random.normal(size=size)
    floats = {
        "B_M": mass,
        "B_PT": np.exp(between(8.15, 8.75) + 0.5 * boost),
        "B_IPCHI2": random.chisquare(2, size) * between(4.5, 1.1),
        "B_FDCHI2": np.exp(between(4.7, 6.6) + 0.4 * boost + between(1.0, 1.3) * random.normal(size=size)),
        "B_VCHI2": random.chisquare(3, size) * between(2.3, 1.0),
        "K_ProbNNk": random.beta(between(1.0, 4.0), between(1.5, 1.0), size),
    }
    return {name: values.astype(np.float32) for name, values in floats.items()} | {
        "trigger": random.random(size) < between(0.8, 0.92),
        "nTracks": random.negative_binomial(6, 6 / (6 + between(190, 150)), size).astype(np.int32),
        "eventNumber": events.astype(np.uint64),
        TOY_SIGNAL: np.full(size, sigma is not None),
    }


def generate(toy: Toy, sample: str, category: str, index: int) -> Iterator[dict[str, Array]]:
    """One file's candidates, in blocks. Each file is a run of its own."""
    run = code_of(f"{sample}/{category}/{index}")
    random, is_data = np.random.default_rng([toy.seed, run]), sample == "data"
    signal, background = (toy.signal, toy.background) if is_data else (toy.simulation, 0)
    blocks, first = 1 + (signal + background) // _BLOCK, 1
    for _ in range(blocks):
        peaking, other = random.poisson([signal / blocks, background / blocks])
        numbers = first + random.permutation(peaking + other)
        first += peaking + other
        parts = [
            _candidates(random, numbers[:peaking], 1.0, TRUTH["sigma"] if is_data else _SIMULATED_SIGMA),
            _candidates(random, numbers[:peaking][random.random(peaking) < _MISMATCHED], 0.4, None),
            _candidates(random, numbers[peaking:], 0.0, None),
        ]
        block = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        size = len(block["B_M"])
        block["runNumber"] = np.full(size, run, np.uint32)
        if not is_data:
            block["B_BKGCAT"] = np.where(block.pop(TOY_SIGNAL), 0, _MISMATCHED_CATEGORY).astype(np.int32)
            block["pid_weight"] = random.gamma(100, 0.0097, size).astype(np.float32)
        order = np.argsort(block["eventNumber"], kind="stable")
        yield {name: values[order] for name, values in block.items()}
