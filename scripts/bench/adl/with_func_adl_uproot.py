"""The eight ADL queries in func_adl_uproot: `with_func_adl_uproot.py FILE...` prints a line of JSON for each."""

import json
import sys

import awkward as ak
import dask
import numpy as np
from func_adl_uproot import UprootDataset
from queries import AXES, stopwatch, stream

dask.config.set(num_workers=2)
for number in (1, *sorted(AXES)):  # the first pass pays for imports, and the second replaces it
    elapsed = stopwatch()
    values = stream(UprootDataset(sys.argv[1:], "Events"), number).value()
    columns = [(ak.to_numpy(values[name] if name else values), axis) for name, axis in AXES[number].items()]
    total = sum(int(np.histogram(column, bins, (low, high))[0].sum()) for column, (bins, low, high) in columns)
    print(json.dumps({"query": number, "seconds": elapsed(), "entries": total}), flush=True)
