"""The eight ADL queries on 2 threads, beside RDataFrame, uproot with awkward, and func_adl_uproot.

The events are drawn from the CMS sample in the reference data, and written by ROOT in files of 2M. QUERY_FILES sets
how many files the zlib cases read. Times are within the process, after imports and compiling; `start` has those.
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
    for key in ("seconds", "uncached", "repeat"):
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
        own = {key: mean(line[key][clock] for line in ours.values()) for key in ("seconds", "uncached", "repeat")}
        for name, times in seconds.items() if len(peers) > 1 else ():
            harness.compare(f"{kind}, first pass{unit}", own["seconds"], name, mean(times))
        passes = [("first pass", "seconds", first), ("no cache", "uncached", 0), ("repeat pass", "repeat", repeat)]
        for title, key, target in passes:
            harness.compare(f"{kind}, {title}{unit}", own[key], " or ".join(peers), best, faster=0 if clock else target)


def by_hand() -> dict[str, list[object]]:
    return {"uproot+awkward": [sys.executable, ADL / "by_hand.py"]}


def zlib() -> None:
    contest("zlib", FILES, {"RDataFrame": rdataframe(), **by_hand()}, first=2, repeat=5)


def func_adl_uproot() -> None:
    python = harness.peer("func_adl_uproot", "func_adl_uproot") / "python"
    contest("zlib", FILES, {"func_adl_uproot": [python, ADL / "with_func_adl_uproot.py"]}, first=8)


def lzma() -> None:
    contest("lzma", min(2, FILES), {"RDataFrame": rdataframe(), **by_hand()})


def rntuple() -> None:
    contest("rntuple", min(2, FILES), {"RDataFrame": rdataframe(), **by_hand()})


def parquet() -> None:
    contest("parquet", min(2, FILES), {"pyarrow+awkward": by_hand()["uproot+awkward"]})


def start() -> None:
    """Whole processes on 1,000 events: the first run compiles, and the next finds the loops in the cache."""
    folder = harness.fresh_folder("query")
    script = "from queries import stream; from contrib.query import Dataset; stream(Dataset({!r}), {}).value()"
    for number in (1, 4, 6, 8):
        command = [sys.executable, "-c", script.format(str(SAMPLE), number)]
        first, again = (harness.timed(command, folder, env={"PYTHONPATH": str(ADL)}, repeat=n).seconds for n in (1, 3))
        print(f"query {number}, whole process: {first:.2f} s at first, {again:.2f} s again", flush=True)
    script = (
        f"import ROOT; ROOT.RDataFrame('Events', {str(SAMPLE)!r}).Filter('Sum(Jet_pt > 40) >= 2').Count().GetValue()"
    )
    theirs = harness.timed(["python", "-c", script], folder, env=root(), repeat=3)
    print(f"query 4 in PyROOT's RDataFrame, whole process: {theirs.seconds:.2f} s")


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
    harness.main(prepare, zlib, func_adl_uproot, lzma, rntuple, parquet, start, ways_in)
