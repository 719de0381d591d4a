"""Checks that the files of one sample belong together."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import special

from contrib import UserError
from contrib.query.tables import Array
from tasks.hep import trees
from tasks.hep.physics.events import hashed, is_among, repeated
from tasks.hep.schema import EVENT, MATCHED

_RUN = 8
"""Without event numbers, a candidate is known by the masses of so many in a row."""
_FALSE_ALARM = 1e-4
"""Files with fewer candidates are refused if chance would give as many of their matches less often than this."""
_BY_CHANCE = 1e-3
"""Where jobs reuse event numbers, this share of the pairs with one number may have the same mass too."""
_FEWEST_TO_COMPARE = 30
_OTHER_DECAY = 0.2
"""The distance between two cumulative mass distributions that a change of resolution does not explain."""


def _distinct(keys: Array) -> Array:
    keys.sort()
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])] if len(keys) else keys


def _marks(path: str, observable: str, *, has_event_id: bool) -> Array:
    """A number for each candidate, which is the same in any file that holds it."""
    if has_event_id:
        chunks = trees.chunks_of(path, [EVENT, observable])
        marks = [hashed(chunk[EVENT], chunk[observable].astype(np.float32)) for chunk in chunks]
        return _distinct(np.concatenate([np.zeros(0, np.uint64), *marks]))
    return _runs(trees.column(path, observable, np.float32), _RUN)


def _runs(masses: Array, length: int) -> Array:
    """A number for each run of so many candidates in a row."""
    if len(masses) < length:
        return np.zeros(0, np.uint64)
    return _distinct(hashed(*(masses[start : len(masses) - length + start + 1] for start in range(length))))


def _chance_of_one_mass(masses: Array) -> float:
    """A high estimate of the chance that two different candidates have the same stored mass."""
    gaps = np.diff(np.unique(masses))
    if len(gaps) < 2:
        return 1.0
    # If the masses were rounded, each gap is a multiple of the step. So is the difference of two gaps.
    precision = float(np.spacing(np.abs(masses).max()))
    differences = np.diff(np.sort(gaps))
    step = max(float(differences[differences > 4 * precision].min(initial=gaps.min())), precision)
    bins = min(50, 1 + len(masses) // 10)
    widths = np.diff(np.quantile(masses, np.linspace(0, 1, bins + 1)))
    return 2 * float(np.mean(step / np.maximum(widths, step))) / bins


def _holders_of_a_short_file(files: Mapping[str, str], observable: str) -> list[str]:
    """Look for each file that is shorter than a run, as a whole, in the others. Name the files that hold one."""
    masses = {name: trees.column(path, observable, np.float32) for name, path in files.items()}
    lengths = {len(own) for own in masses.values() if 0 < len(own) < _RUN}
    if not lengths:
        return []
    everything = np.concatenate(list(masses.values()))
    chance = _chance_of_one_mass(everything)
    for length in sorted(lengths, reverse=True):
        runs = {name: _runs(own, length) for name, own in masses.items()}
        short = np.concatenate([runs[name] for name, own in masses.items() if len(own) == length])
        shared = np.intersect1d(short, _in_several(list(runs.values())))
        by_chance = len(short) * len(everything) * chance**length
        if len(shared) and special.pdtrc(len(shared) - 1, by_chance) < _FALSE_ALARM:
            return [name for name, own in runs.items() if shared[0] in own]
    return []


def _in_several(parts: list[Array]) -> Array:
    joined = np.concatenate(parts)
    parts.clear()
    joined.sort()
    return repeated(joined)


def _pairs_with_one_number(paths: Iterable[str]) -> float:
    keys = np.concatenate([_distinct(trees.column(path, EVENT, np.uint64)) for path in paths])
    counts = np.unique(keys, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1) / 2)


def _holders(files: Mapping[str, str], observable: str, *, has_event_id: bool) -> list[str]:
    """Name the files that hold one same candidate, if there are any."""

    def marks(path: str) -> Array:
        return _marks(path, observable, has_event_id=has_event_id)

    shared = _in_several([marks(path) for path in files.values()])
    if not len(shared):
        return [] if has_event_id else _holders_of_a_short_file(files, observable)
    if has_event_id and len(shared) < _BY_CHANCE * _pairs_with_one_number(files.values()):
        return _holders(files, observable, has_event_id=False)
    return [name for name, path in files.items() if is_among(shared[:1], marks(path))[0]]


def refuse_shared(files: Mapping[str, str], observable: str, place: str, *, has_event_id: bool) -> None:
    """`files` maps what to call each file to the path of its candidates."""
    if len(files) < 2:
        return
    holders = _holders(files, observable, has_event_id=has_event_id)
    if not holders:
        return
    first, second = holders[:2]
    raise UserError(
        f"{place}: {first} and {second} hold the same candidates, which would count twice. "
        "Remove a merged file that lies beside its parts, or a job that was run twice."
    )


def _true_masses(path: str, observable: str) -> Array:
    masses = trees.column(path, observable)
    if MATCHED in trees.columns_of(path):
        masses = masses[trees.column(path, MATCHED, bool)]
    return np.sort(masses[:: len(masses) // 5000 + 1])


def refuse_other_decays(files: Mapping[str, str], observable: str, place: str) -> None:
    """Refuse simulated files whose peaks differ, as when the pattern also matches a background mode."""
    if len(files) < 2:
        return
    masses = {name: _true_masses(path, observable) for name, path in files.items()}
    largest = max(masses, key=lambda name: len(masses[name]))
    usual = masses[largest]
    for name, own in masses.items():
        if len(own) < _FEWEST_TO_COMPARE:
            continue
        below = [np.searchsorted(each, own, side="right") / len(each) for each in (own, usual)]
        chance = 3 * math.sqrt(1 / len(own) + 1 / len(usual))
        if np.abs(below[0] - below[1]).max() > max(_OTHER_DECAY, chance):
            raise UserError(
                f"{place}: {largest} and {name} have different shapes in {observable}, so they are not one decay. "
                "Give a background mode a sample of its own. If both are signal, add `mixture: true`."
            )
