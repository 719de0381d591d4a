"""The eight ADL queries on 2 threads, beside RDataFrame, uproot with awkward, and func_adl_uproot.

The events are drawn from the CMS sample in the reference data, and written by ROOT in files of 2M. QUERY_FILES sets
how many files the zlib cases read. Times are within the process, after imports and compiling; `whole` has those.
"""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean as mean
from typing import Any

import harness

ADL, DATA = Path(__file__).parent / "adl", harness.WORK / "query-data"
SAMPLE = harness.REFERENCE / "data/hep/Run2012B_SingleMu_1000.root"
FILES, EVENTS = int(os.environ.get("QUERY_FILES", 10)), 2_000_000
Times = dict[int, dict[str, Any]]
"""By query: its entries, and each pass's wall and CPU seconds."""


def root() -> dict[str, str]:
    return os.environ | {"PATH": f"{harness.peer('root', 'root_base', conda=True)}{os.pathsep}{os.environ['PATH']}"}


def made(name: str, make: Callable[[Path], object]) -> Path:
    if not (DATA / name).exists():
        DATA.mkdir(parents=True, exist_ok=True)
        make(DATA / f"partial-{name}")
        (DATA / f"partial-{name}").rename(DATA / name)
    return DATA / name


def files(kind: str, count: int) -> list[Path]:
    def write(path: Path) -> None:
        drawn = made(
            "drawn.root", lambda new: harness.timed([sys.executable, ADL / "events.py", SAMPLE, EVENTS, new], DATA)
        )
        if kind == "parquet":
            import awkward as ak
            import uproot

            ak.to_parquet(uproot.open(drawn)["Events"].arrays(), path, row_group_size=400_000, extensionarray=False)
        else:
            harness.timed(["python", ADL / "rewrite.py", drawn, kind, EVENTS, path], DATA, env=root())

    ending = "parquet" if kind == "parquet" else "root"
    first = made(f"{kind}-0.{ending}", write)
    return [made(f"{kind}-{number}.{ending}", lambda path: shutil.copyfile(first, path)) for number in range(count)]


def rdataframe() -> list[object]:
    def build(path: Path) -> None:
        compiler = (
            f"$(root-config --cxx) -O3 -march=native {shlex.join(map(str, [ADL / 'rdataframe.cxx', '-o', path]))}"
        )
        libraries = "$(root-config --cflags --libs) -lGenVector -Wl,-rpath,$(root-config --libdir)"
        subprocess.run(f"{compiler} {libraries}", shell=True, check=True, env=root())

    return [made("rdataframe", build)]


def run(name: str, command: list[object], inputs: list[Path], env: dict[str, str] | None = None) -> Times:
    for path in inputs:  # into the page cache, for everybody alike
        path.read_bytes()
    timing = harness.timed([*command, *inputs], harness.fresh_folder("query"), env=env)
    lines = {line["query"]: line for line in (json.loads(x) for x in timing.output.splitlines() if x.startswith("{"))}
    for key in ("seconds", "second", "repeat"):
        if key in lines[1]:
            shown = " ".join(f"{line[key][0]:6.3f}" for line in lines.values())
            print(f"  {name if key == 'seconds' else '  ' + key:18}{shown}", flush=True)
    if name == "greenpipe":
        harness.limit("peak memory", timing.megabytes, "MB", 1000)
    return lines


def contest(kind: str, count: int, peers: dict[str, list[object]], first: float = 0, repeat: float = 0) -> None:
    """Against whichever peer is the faster on each query."""
    inputs = files(kind, count)
    print(f"{kind}, {count * EVENTS:,} events, seconds for queries 1 to 8:")
    ours = run("greenpipe", [sys.executable, ADL / "with_greenpipe.py"], inputs)
    theirs = [run(name, command, inputs, root() if name == "RDataFrame" else None) for name, command in peers.items()]
    for times in theirs:
        for number, line in times.items():  # the peers compute in single precision, which moves a few entries
            assert abs(line["entries"] / ours[number]["entries"] - 1) < 1e-4, f"query {number} gives other entries"
    for clock, unit in enumerate(("", " (CPU time)")):
        seconds = {name: [x["seconds"][clock] for x in own.values()] for name, own in zip(peers, theirs, strict=True)}
        best = mean(map(min, zip(*seconds.values(), strict=True)))
        own = {key: mean(line[key][clock] for line in ours.values()) for key in ("seconds", "second", "repeat")}
        for name, times in seconds.items() if len(peers) > 1 else ():
            harness.compare(f"{kind}, first pass{unit}", own["seconds"], name, mean(times))
        passes = [("first pass", "seconds", first), ("second pass", "second", 0), ("repeat pass", "repeat", repeat)]
        for title, key, target in passes:
            harness.compare(f"{kind}, {title}{unit}", own[key], " or ".join(peers), best, faster=0 if clock else target)


def by_hand() -> dict[str, list[object]]:
    return {"uproot+awkward": [sys.executable, ADL / "by_hand.py"]}


def zlib() -> None:
    contest("zlib", FILES, {"RDataFrame": rdataframe(), **by_hand()}, first=2, repeat=8)


def func_adl_uproot() -> None:
    python = harness.peer("func_adl_uproot", "func_adl_uproot") / "python"
    contest("zlib", FILES, {"func_adl_uproot": [python, ADL / "with_func_adl_uproot.py"]}, first=8)


def lzma() -> None:
    contest("lzma", min(2, FILES), {"RDataFrame": rdataframe(), **by_hand()})


def rntuple() -> None:
    contest("rntuple", min(2, FILES), {"RDataFrame": rdataframe(), **by_hand()}, first=2)


def parquet() -> None:
    contest("parquet", min(2, FILES), {"pyarrow+awkward": by_hand()["uproot+awkward"]}, first=2)


def whole() -> None:
    """Whole processes, for a query that was never seen before: imports, compiling and reading, with an empty cache."""
    programs = {
        "greenpipe": [sys.executable, ADL / "once.py", "greenpipe"],
        "uproot+awkward": [sys.executable, ADL / "once.py", "uproot"],
        "PyROOT's RDataFrame": ["python", ADL / "with_pyroot.py"],
    }
    for count, number in itertools.product((1, FILES), (4, 5, 6)):
        timings = {}
        for name, command in programs.items():
            timings[name] = harness.timed(
                [*command, number, *files("zlib", count)],
                harness.fresh_folder("query"),
                env=root() if command[0] == "python" else None,
                repeat=3 if count == 1 else 1,
                before=lambda: harness.fresh_folder("query"),
            )
        ours = timings.pop("greenpipe")
        for name, theirs in timings.items():
            assert abs(float(theirs.output.split()[-1]) / float(ours.output) - 1) < 1e-4, f"{name} gives other entries"
            harness.compare(f"query {number}, {count * EVENTS:,} events", ours.seconds, name, theirs.seconds, faster=2)


def branches() -> None:
    """Reading alone, beside uproot with libdeflate: a flat branch, a dense and a sparse jagged one, a collection."""
    names = ["MET_pt", "Jet_pt", "Electron_pt", "Muon_pt,Muon_eta,Muon_phi,Muon_mass,Muon_charge"]
    print(harness.timed([sys.executable, ADL / "branches.py", *files("zlib", 1), *names], DATA).output, end="")


def ways_in() -> None:
    """Whole commands with an empty cache, on one file and on ten: a histogram, and a skim of every branch."""
    binary, folder = Path(sys.executable).parent, harness.fresh_folder("query")
    histogram, skim = "SelectMany(Jet_pt).AsHist(100, 15, 60)", "Where(nJet >= 4)"
    work = {
        "histogram": (histogram, "h.root"),
        "skim to Parquet": (skim, "s.parquet"),
        "skim to ROOT": (skim, "s.root"),
    }
    for count, (title, (query, output)) in itertools.product((1, 10), work.items()):
        inputs = list(map(str, files("zlib", count)))
        task = ["--module", "tasks", "Query", "--source", json.dumps(inputs), "--query", query, "--to", output]
        for command in ([binary / "greenpipe", "query", query, *inputs, "-o", output], [binary / "luigi", *task]):
            timing = harness.timed(command, folder, before=lambda: harness.fresh_folder("query"))
            shown = f"{timing.seconds:.2f} s, {timing.megabytes:.0f} MB"
            print(f"{title}, {count * EVENTS:,} events, {command[0].name}: {shown}", flush=True)
    harness.fresh_folder("query")


def prepare() -> None:
    """Makes all that the other cases need, and times nothing."""
    rdataframe()
    for kind in ("zlib", "parquet", "rntuple", "lzma"):
        files(kind, FILES if kind == "zlib" else 2)


if __name__ == "__main__":
    harness.main(prepare, zlib, func_adl_uproot, lzma, rntuple, parquet, whole, branches, ways_in)
