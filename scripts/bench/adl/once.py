"""`once.py TOOL NUMBER FILE...` runs one ADL query as a user's script would, and prints its entries."""

import sys

tool, number, *paths = sys.argv[1:]
if tool == "uproot":
    from by_hand import total

    print(total(int(number), paths))
else:
    from queries import AXES, stream

    from contrib.query import Dataset

    axes = AXES[int(number)]
    found = stream(Dataset(paths, threads=2), int(number)).AsHist(axes.get("", axes)).value()
    print(sum(histogram.sum() for histogram in (found.values() if isinstance(found, dict) else [found])))
