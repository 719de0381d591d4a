"""Checks that the files of one sample belong together."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from contrib import UserError
from contrib.query.tables import Array
from tasks.hep import trees
from tasks.hep.physics.events import hashed, is_among, repeated
from tasks.hep.schema import EVENT, MATCHED

_RUN = 8
"""Without event numbers, a candidate is known by the masses of so many in a row."""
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
    masses = trees.column(path, observable, np.float32)
    length = min(_RUN, len(masses))
    if length < 2:
        return np.zeros(0, np.uint64)
    return _distinct(hashed(*(masses[start : len(masses) - length + start + 1] for start in range(length))))


def _in_several(parts: list[Array]) -> Array:
    joined = np.concatenate(parts)
    parts.clear()
    joined.sort()
    return repeated(joined)


def _pairs_with_one_number(paths: Iterable[str]) -> float:
    keys = np.concatenate([_distinct(trees.column(path, EVENT, np.uint64)) for path in paths])
    counts = np.unique(keys, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1) / 2)


def refuse_shared(files: Mapping[str, str], observable: str, place: str, *, has_event_id: bool) -> None:
    """`files` maps what to call each file to the path of its candidates."""
    if len(files) < 2:
        return

    def marks(path: str) -> Array:
        return _marks(path, observable, has_event_id=has_event_id)

    shared = _in_several([marks(path) for path in files.values()])
    if not len(shared):
        return
    if has_event_id and len(shared) < _BY_CHANCE * _pairs_with_one_number(files.values()):
        refuse_shared(files, observable, place, has_event_id=False)
        return
    first, second = [name for name, path in files.items() if is_among(shared[:1], marks(path))[0]][:2]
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
