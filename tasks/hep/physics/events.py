"""Which event a candidate belongs to, and what to do when an event has several."""

import zlib
from collections.abc import Container

import numpy as np

from contrib.query.tables import Array, Chunk
from tasks.hep.physics.tally import Row
from tasks.hep.schema import CATEGORY, CUT_WEIGHT, MATCHED, WEIGHT, Interval

_USUAL_NAMES = (
    ("runNumber", "eventNumber"),
    ("RUNNUMBER", "EVENTNUMBER"),
    ("RunNumber", "EventNumber"),
    ("run", "luminosityBlock", "event"),
    ("run", "event"),
    ("Run", "Event"),
)


def usual_event_id(branches: Container[str]) -> tuple[str, ...]:
    return next((names for names in _USUAL_NAMES if all(name in branches for name in names)), ())


def code_of(text: str) -> int:
    return zlib.crc32(text.encode()) >> 1


def count(row: Row, chunk: Chunk, chosen: Array | None = None) -> None:
    """Add candidates to a row of the cut flow. The fake ones that simulation still carries do not count."""
    if MATCHED in chunk:
        chosen = chunk[MATCHED] if chosen is None else chosen & chunk[MATCHED]
    rows = chunk.rows if chosen is None else int(np.count_nonzero(chosen))
    if WEIGHT not in chunk:
        row.count(rows)
        return
    which = slice(None) if chosen is None else chosen
    weights, plain = chunk[WEIGHT][which], None
    row.not_finite += int(np.count_nonzero(~np.isfinite(weights)))
    weights = np.nan_to_num(weights, posinf=0, neginf=0)
    if CUT_WEIGHT in chunk:
        shares = chunk[CUT_WEIGHT][which]
        plain = np.divide(weights, shares, out=np.zeros(rows), where=shares != 0)
    row.count(rows, weights, plain)


def count_by_category(rows: dict[str, Row], chunk: Chunk) -> None:
    for category, row in rows.items():
        count(row, chunk, chunk[CATEGORY] == code_of(category))


def without_fakes(chunk: Chunk) -> Chunk:
    return chunk.where(chunk[MATCHED]) if MATCHED in chunk else chunk


def hashed(*columns: Array | int) -> Array:
    """64 well-mixed bits for each row (SplitMix64's finaliser). Whole numbers hash alike in any integer type."""
    key = np.zeros(1, np.uint64)
    for column in map(np.atleast_1d, columns):
        bits = column.astype(np.float64).view(np.uint64) if column.dtype.kind == "f" else column.astype(np.uint64)
        key = key + bits + np.uint64(0x9E3779B97F4A7C15)
        key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        key ^= key >> np.uint64(31)
    return key


def repeated(keys: Array) -> Array:
    """Return the keys that occur more than once. `keys` must be sorted."""
    return np.unique(keys[1:][keys[1:] == keys[:-1]])


def is_inside(values: Array, bounds: Interval) -> Array:
    """Compare in double precision, as the fit does, whatever the branch's type."""
    return np.asarray((values >= np.float64(bounds[0])) & (values <= np.float64(bounds[1])))


def is_outside(values: Array, bounds: Interval) -> Array:
    return ~is_inside(values, bounds)


def is_among(keys: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return np.asarray(ordered[np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)] == keys)


def losers(rows: Array, keys: Array, rank: Array, observable: Array, chances: Array) -> Array:
    """The rows, in order, that lose to a candidate of their event with a lower `rank`.

    Ties are settled by a hash of the event and the candidate, so neither the files' order nor the mass is favoured.
    `chances` are the efficiency weights. In data, a rival that fails their cut is gone before the choice. So here a
    rival competes only with its chance. A candidate's own chance is not drawn, because its weight holds that already.
    """
    order = np.lexsort((hashed(keys, observable), rank, keys))
    rows, keys, chances = rows[order], keys[order], chances[order]
    draws = hashed(keys, chances)
    fails = draws / 2.0**64 > chances
    passed_before: Array = np.cumsum(~fails) - ~fails
    first_of_event = np.searchsorted(keys, keys)
    is_beaten: Array = passed_before > passed_before[first_of_event]
    # Candidates with the same weight share the track that is cut on. If one passes, so does its better twin.
    has_better_twin = np.ones(len(rows), bool)
    has_better_twin[np.unique(draws, return_index=True)[1]] = False
    return np.sort(rows[is_beaten | has_better_twin])
