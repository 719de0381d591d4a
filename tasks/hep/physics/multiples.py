"""Finding a file's events with several candidates, holding no more than one whole column."""

import numpy as np

from tasks.hep import trees
from tasks.hep.physics.events import is_among, losers, repeated
from tasks.hep.physics.shapes import Array
from tasks.hep.schema import EVENT


def surplus(path: str, observable: str, ranked_by: str | None, *, highest: bool) -> tuple[Array, dict[str, int]]:
    """The rows to drop so that each event keeps one candidate, and the counts to report."""
    keys = trees.read(path, EVENT, np.uint64)
    assert keys is not None
    shared, rows = repeated(keys), np.zeros(0, int)
    if len(shared):
        names = {EVENT, observable, ranked_by or observable}
        chunks = [chunk.where(is_among(chunk[EVENT], shared)) for chunk in trees.chunks_of(path, names)]
        found = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}
        rank = found[ranked_by].astype(float) * (-1 if highest else 1) if ranked_by else np.zeros(len(found[EVENT]))
        rows = losers(np.concatenate([chunk.entries for chunk in chunks]), found[EVENT], rank, found[observable])
    return rows, {"events": len(keys) - len(rows), "events_with_several": len(shared), "extra_candidates": len(rows)}
