"""`branches.py FILE BRANCH...` prints the CPU time to read each branch: ours, and uproot's with libdeflate."""

import sys
import time

import numpy as np
import uproot

from contrib.query.tables import open_table

uproot.ZLIB.library = uproot.compression._decompress_ZLIB.library = "deflate"
np.empty(31 << 20, np.uint8)  # as in a query: glibc then keeps the memory that either side frees


def fastest(work):
    times = []
    for _ in range(5):
        began = time.process_time()
        work()
        times.append(1000 * (time.process_time() - began))
    return min(times)


def compare(path, names):
    with open_table(path) as table, uproot.open(path, array_cache=None, handler=uproot.MemmapSource) as file:
        tree = file[table.tree]
        ours = fastest(lambda: [len(next(table.read(names, a, b, b - a))) for a, b in table.parts()])
        theirs = fastest(lambda: [len(tree.arrays(names, entry_start=a, entry_stop=b)) for a, b in table.parts()])
    print(f"  {','.join(names)}: {ours:.1f} ms; uproot {theirs:.1f} ms; {theirs / ours:.2f}x faster", flush=True)


for group in sys.argv[2:]:
    compare(sys.argv[1], group.split(","))
