"""Events for the benchmark: `events.py SAMPLE COUNT OUTPUT` draws from a CMS sample, and smears every number."""

import sys

import awkward as ak
import numpy as np
import uproot

FIELDS = {"Jet": "btag", "Muon": "charge", "Electron": "charge"}


def main(sample: str, count: str, output: str) -> None:
    random, source = np.random.default_rng(1), uproot.open(sample)["Events"].arrays()

    def smeared(column: ak.Array, stored_exactly: bool = False) -> ak.Array:
        """Repeated values would compress far better than real ones. Charges and lepton masses do repeat."""
        if stored_exactly:
            return column
        flat = ak.to_numpy(ak.flatten(column, axis=None))
        flat = np.where(flat == -10, flat, flat * random.normal(1, 0.01, len(flat))).astype(np.float32)
        return ak.unflatten(flat, ak.num(column)) if column.ndim > 1 else flat

    with uproot.recreate(output, compression=None) as file:
        for first in range(0, int(count), 250_000):
            drawn = source[random.integers(len(source), size=min(250_000, int(count) - first))]
            columns = {name: smeared(drawn[name]) for name in ("MET_pt", "MET_phi")}
            for kind, last in FIELDS.items():
                exact = ("charge",) if kind == "Jet" else ("charge", "mass")
                names = ("pt", "eta", "phi", "mass", last)
                columns[kind] = ak.zip({name: smeared(drawn[f"{kind}_{name}"], name in exact) for name in names})
            if first:
                file["Events"].extend(columns)
            else:
                file.mktree("Events", columns)


if __name__ == "__main__":
    main(*sys.argv[1:])
