"""The eight ADL queries in greenpipe: `with_greenpipe.py FILE...` prints a line of JSON for each.

Each query's first pass has an empty cache, so it gains nothing from the columns of the one before.
Its second pass fills the cache.
"""

import json
import shutil
import sys

import luigi
from queries import AXES, stopwatch, stream

from contrib.query import Dataset


def timed(number, cache_size="10GB", files=None):
    luigi.configuration.get_config().set("query", "cache_size", cache_size)
    axes, elapsed = AXES[number], stopwatch()
    rows = stream(Dataset(sys.argv[1:][:files], threads=2), number)
    found = rows.AsHist(axes.get("", axes)).value()
    entries = sum(histogram.sum() for histogram in (found.values() if isinstance(found, dict) else [found]))
    return elapsed(), entries


for number in sorted(AXES):
    timed(number, "0", files=1)  # imports and compiles
    first, second, *repeats = (timed(number) for _ in range(5))
    assert {entries for _, entries in (second, *repeats)} == {first[1]}
    times = {"seconds": first[0], "second": second[0], "repeat": sorted(repeats)[1][0]}
    print(json.dumps({"query": number, **times, "entries": first[1]}))
    shutil.rmtree("scratch")
