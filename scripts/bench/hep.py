"""The particle-physics analysis: the toy, a large fit beside RooFit, selection's memory, and the network scan."""

import json
import shutil
import sys
from pathlib import Path

import harness

LUIGI = [Path(sys.executable).with_name("luigi"), "--module", "tasks"]
FIT = {"observable": "B_M", "range": [4900, 5900], "signal": "crystal_ball"}

OURS = """
import json, time
from tasks.hep import trees
from tasks.hep.physics.fitting import fit_data
from tasks.hep.physics.likelihood import Events
from tasks.hep.schema import Fit, Shape

events, began = Events(trees.column("events.root", "B_M")), time.perf_counter()
fitted = fit_data(Fit("B_M", (4900, 5900), Shape("crystal_ball")), events)
print(json.dumps([time.perf_counter() - began, {n: [fitted.values[n], e] for n, e in fitted.errors.items()}]))
"""
ROOFIT = """
import json, sys, time
import ROOT

mass, size = ROOT.RooRealVar("B_M", "", 4900, 5900), int(sys.argv[1])
starts = {
    "signal_yield": (0.28 * size, 0, 2 * size), "background_yield": (0.72 * size, 0, 2 * size),
    "mean": (5280, 5200, 5350), "sigma": (20, 5, 50), "alpha": (1.5, 0.1, 6), "n": (4, 0.5, 60),
    "slope": (-0.0021, -0.01, 0),
}
p = {name: ROOT.RooRealVar(name, "", *start) for name, start in starts.items()}
peak = ROOT.RooCBShape("peak", "", mass, p["mean"], p["sigma"], p["alpha"], p["n"])
smooth = ROOT.RooExponential("smooth", "", mass, p["slope"])
model = ROOT.RooAddPdf("model", "", [peak, smooth], [p["signal_yield"], p["background_yield"]])
values = ROOT.RDataFrame("DecayTree", "events.root").AsNumpy(["B_M"])["B_M"].astype(float)
data = ROOT.RooDataSet.from_numpy({"B_M": values[(values >= 4900) & (values <= 5900)]}, [mass])
options = dict(Extended=True, Offset=True, EvalBackend="cpu", PrintLevel=-1, Save=True)
model.fitTo(data.reduce(EventRange=(0, 2000)), **options)  # so that PyROOT's compiling is not timed
for name, start in starts.items():
    p[name].setVal(start[0])
    p[name].removeError()
began = time.perf_counter()
result = model.fitTo(data, **options)
seconds = time.perf_counter() - began
assert result.status() == 0
print(json.dumps([seconds, {name: [v.getVal(), v.getError()] for name, v in p.items()}, ROOT.__version__]))
"""


def write_events(path: Path, size: int) -> None:
    from contrib.query.arrays import column_of
    from tasks.hep import trees
    from tasks.hep.physics.toy import generate
    from tasks.hep.schema import Toy

    settings = Toy(signal=size * 3 // 10, background=size * 676 // 1000)
    first = next(generate(settings, "data", "", 0))
    trees.write(str(path), {name: column_of(array) for name, array in first.items()}, generate(settings, "data", "", 0))


def toy() -> None:
    folder = harness.fresh_folder("hep-toy")
    cold = harness.timed([*LUIGI, "FitResults"], folder, repeat=3, before=lambda: harness.fresh_folder("hep-toy"))
    harness.limit("Toy analysis, cold", cold.seconds, "s", 15)
    harness.limit(
        "Toy analysis, nothing to do", harness.timed([*LUIGI, "FitResults"], folder, repeat=7).seconds, "s", 0.5
    )


def fit() -> None:
    """Both are timed from events in memory to errors from Hesse, on one core. RooFit is given good start values."""
    python, folder = harness.peer("root", "root_base", conda=True) / "python", harness.fresh_folder("hep-fit")
    size, one_core = 1_000_000, {"OPENBLAS_NUM_THREADS": "1"}
    write_events(folder / "events.root", size)

    def last_line(*command: object) -> list:
        return json.loads(harness.timed(command, folder, env=one_core).output.splitlines()[-1])

    ours, found = last_line(sys.executable, "-c", OURS)
    theirs, expected, version = last_line(python, "-c", ROOFIT, size)
    harness.compare("Crystal Ball + exponential, 1M events", ours, f"RooFit {version}", theirs, faster=3)
    worst = max(abs(found[name][0] - value) / error for name, (value, error) in expected.items())
    errors = max(abs(found[name][1] / error - 1) for name, (_, error) in expected.items())
    print(f"  values agree to {worst:.2f} sigma, errors to {errors:.1%}")


def memory() -> None:
    """One file, of which the cuts keep four fifths, all the way to the fit."""
    folder = harness.fresh_folder("hep-memory")
    write_events(folder / "events.root", 20_000_000)
    text = {"samples": {"data": "events.root"}, "preselection": "B_PT > 1500", "selection": "trigger", "fit": FIT}
    (folder / "analysis.yml").write_text(json.dumps(text))
    for work, flags in (("Selecting from 20M events", ["--until", "MergeFiles"]), ("Then sWeights and the fit", [])):
        taken = harness.timed([*LUIGI, "FitResults", "--config", "analysis.yml", *flags], folder)
        harness.limit(f"{work} ({taken.seconds:.1f} s), largest process", taken.megabytes, "MB", 1000)
    shutil.rmtree(folder)


def scan() -> None:
    taken = harness.timed([*LUIGI, "NetworkScan"], harness.fresh_folder("hep-scan"))
    harness.limit("Default network scan, cold, toy generation and selection included", taken.seconds, "s", 120)


if __name__ == "__main__":
    harness.main(toy, fit, memory, scan)
