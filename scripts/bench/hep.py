"""The particle-physics analysis: the toy, many and large files, and the network scan."""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import harness
import yaml

LUIGI = [Path(sys.executable).with_name("luigi"), "--module", "tasks"]
FIT = {"observable": "B_M", "range": [4900, 5900], "signal": "crystal_ball"}


def write_events(path: Path, size: int, index: int = 0, sample: str = "data") -> None:
    """As ROOT or Parquet, by the name's ending."""
    import pyarrow
    import pyarrow.parquet

    from contrib.query.arrays import column_of
    from tasks.hep import trees
    from tasks.hep.physics.toy import generate
    from tasks.hep.schema import Toy

    settings = Toy(signal=size * 3 // 10, background=size * 676 // 1000, simulation=size)
    blocks = generate(settings, sample, "", index)
    first = next(blocks)
    blocks = itertools.chain([first], blocks)
    if path.suffix == ".root":
        trees.write(str(path), {name: column_of(array) for name, array in first.items()}, blocks)
    else:
        pyarrow.parquet.write_table(pyarrow.concat_tables(map(pyarrow.table, blocks)), path)


def samples(kind: str, files: int, size: int, sample: str = "data") -> str:
    """The glob of some files, which are made on first use."""
    home = harness.WORK / "hep-samples" / f"{sample}-{files}-{size}-{kind}"
    if not (home / "made").exists():
        home.mkdir(parents=True, exist_ok=True)
        for index in range(files):
            write_events(home / f"{index}.{kind}", size, index, sample)
        (home / "made").touch()
    return f"{home}/*.{kind}"


def toy_analysis() -> dict:
    from tasks.hep.analysis import toy_file

    return yaml.safe_load(Path(toy_file()).read_text())


def report(work: str, folder: Path, text: dict, *flags: str, task: str = "FitResults") -> None:
    (folder / "analysis.yml").write_text(yaml.safe_dump(text))
    before = sum(os.times()[2:4])
    taken = harness.timed([*LUIGI, task, "--config", "analysis.yml", *flags], folder)
    cpu = sum(os.times()[2:4]) - before
    print(f"{work}: {taken.seconds:.3g} s, {cpu:.3g} CPU s, largest process {taken.megabytes:.0f} MB", flush=True)


def toy() -> None:
    folder = harness.fresh_folder("hep-toy")
    cold = harness.timed([*LUIGI, "FitResults"], folder, repeat=3, before=lambda: harness.fresh_folder("hep-toy"))
    harness.limit("Toy analysis, cold", cold.seconds, "s", 10)
    harness.limit(
        "Toy analysis, nothing to do", harness.timed([*LUIGI, "FitResults"], folder, repeat=7).seconds, "s", 0.5
    )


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


def many_files() -> None:
    """Files of 600 candidates, with no simulation."""
    variations = {"pid": {"selection": "K_ProbNNk > 0.2"}, "shape": {"fit": {"background": "chebyshev"}}}
    variations["range"] = {"fit": {"range": [5000, 5700]}}
    for kind, files in (("root", 100), ("root", 1000), ("parquet", 1000)):
        folder, work = harness.fresh_folder("hep-many"), f"{files:,} small {kind} files"
        text = {"samples": {"data": samples(kind, files, 600)}, "preselection": "B_PT > 1500", "selection": "trigger"}
        text["fit"] = FIT
        report(f"{work}, cold", folder, text)
        report("  nothing to do", folder, text)
        report("  a dry run with three variations", folder, text | {"variations": variations}, "--dry-run")


def large_files() -> None:
    """The toy's whole analysis, network included, on two files of data and one of simulation."""
    for kind, size in (("root", 500_000), ("root", 5_000_000), ("parquet", 5_000_000)):
        text = toy_analysis() | {"years": [2018], "name": "large"}
        text["samples"]["data"] = samples(kind, 2, size)
        text["samples"]["mc"]["files"] = samples(kind, 1, size // 10, "mc")
        report(f"{2 * size:,} candidates in two {kind} files", harness.fresh_folder("hep-large"), text)


def large_scan() -> None:
    """The default scan with ten times its constants."""
    folder, text = harness.fresh_folder("hep-scan"), toy_analysis()
    text["scan"]["lipschitz"] = list(range(1, 31))
    report("30 constants, cold", folder, text, task="NetworkScan")
    report("  nothing to do", folder, text, task="NetworkScan")


def scan() -> None:
    taken = harness.timed([*LUIGI, "NetworkScan"], harness.fresh_folder("hep-scan"))
    harness.limit("Default network scan, cold, toy generation and selection included", taken.seconds, "s", 120)


if __name__ == "__main__":
    harness.main(toy, memory, many_files, large_files, scan, large_scan)
