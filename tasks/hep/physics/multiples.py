"""Finding a file's events with several candidates, holding no more than one whole column."""

import numpy as np

from contrib.query.tables import Array
from tasks.hep import trees
from tasks.hep.physics.events import is_among, losers, repeated
from tasks.hep.schema import CUT_WEIGHT, EVENT


def _keys_in_order(path: str) -> Array:
    keys = trees.column(path, EVENT, np.uint64)
    keys.sort()
    return keys


def count(path: str) -> dict[str, int]:
    keys = _keys_in_order(path)
    extra = int(np.count_nonzero(keys[1:] == keys[:-1]))
    return {"events": len(keys) - extra, "events_with_several": len(repeated(keys)), "extra_candidates": extra}


def surplus(path: str, observable: str, ranked_by: str | None, *, highest: bool) -> Array:
    """The rows to drop so that each event keeps one candidate."""
    if not len(shared := repeated(_keys_in_order(path))):
        return np.zeros(0, int)
    names = {EVENT, observable, ranked_by or observable} | ({CUT_WEIGHT} & trees.columns_of(path).keys())
    chunks = [chunk.where(is_among(chunk[EVENT], shared)) for chunk in trees.chunks_of(path, names)]
    found = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}
    rank = found[ranked_by].astype(float) * (-1 if highest else 1) if ranked_by else np.zeros(len(found[EVENT]))
    rows = np.concatenate([chunk.entries for chunk in chunks])
    return losers(rows, found[EVENT], rank, found[observable], found.get(CUT_WEIGHT, np.ones(len(rows))))
