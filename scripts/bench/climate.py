"""The climate tasks beside Polars, and beside reading or decompressing the same files and doing nothing else.

The data is the reference stations, repeated under other ids. It takes 12 GB, and is kept for the next run.
The targets are for files in memory. If the machine empties its page cache by itself, point GREENPIPE_BENCH at a tmpfs.
"""

import collections
import csv
import io
import random
import re
import resource
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import deflate
import distributed
import pandas
import psutil
import pyarrow.parquet
from harness import REFERENCE, WORK, Timing, compare, fresh_folder, limit, main, peer, timed

from tasks.climate import load_daily

STATIONS = sorted((REFERENCE / "data/ghcn/dly").glob("*.dly"))
LUIGI = Path(sys.executable).with_name("luigi")
PEERS = Path(__file__).with_name("ghcn")
COPY = b"@@@@"
"""Stands in an id for the number of the copy."""
Files = Iterator[tuple[str, bytes]]
Ranges = list[tuple[int, str]]

DECOMPRESS = """
import glob, sys
from concurrent.futures import ThreadPoolExecutor
from isal import igzip

def read(path):
    with igzip.open(path) as file:
        while file.read(1 << 18):
            pass

list(ThreadPoolExecutor(2).map(read, glob.glob(sys.argv[1] + "/*.gz")))
"""


def data(name: str, files: Callable[[], Files]) -> Path:
    folder = WORK / "ghcn" / name
    if not folder.exists():
        draft = fresh_folder(f"ghcn/{name}.draft")
        for file, content in files():
            (draft / file).write_bytes(deflate.gzip_compress(content, 6) if file.endswith(".gz") else content)
        draft.rename(folder)
    return folder


def alias(number: int) -> bytes:
    return b"ZZ%b%05d" % (COPY, number)


def copied(texts: list[bytes], copies: int, ending: str) -> Files:
    for copy in range(copies):
        for text in texts:
            content = text.replace(COPY, b"%04d" % copy)
            yield f"{content[:11].decode()}.{ending}", content


def dly_texts() -> list[bytes]:
    return [file.read_bytes().replace(file.stem.encode(), alias(number)) for number, file in enumerate(STATIONS)]


def csv_rows(number: int) -> list[bytes]:
    rows = zip(*load_daily(STATIONS[number]).to_pydict().values(), strict=True)
    return [
        alias(number) + f",{year}{month:02}{day:02},{element},{value},{','.join(map(str.strip, flags))},\n".encode()
        for _, year, month, element, day, value, *flags in rows
    ]


def command(source: Path, *flags: str, task: str = "TemperatureRange") -> list[object]:
    return [LUIGI, "--module", "tasks", task, "--source", source, "--name", "bench", *flags]


def from_nothing(source: Path, *flags: str, repeat: int = 3) -> tuple[Timing, Path]:
    """Each run is in a new project. The files are in the page cache, and the kernel has been compiled."""
    folder = fresh_folder("climate")
    timed(command(source, *flags), folder)
    return timed(command(source, *flags), folder, repeat=repeat, before=lambda: fresh_folder("climate")), folder


def published() -> Ranges:
    with open(REFERENCE / "data/ghcn/expected.csv") as file:
        return [(int(row["t_range"]), row["date"]) for row in csv.DictReader(file)]


def ranges(folder: Path) -> Ranges:
    rows = pyarrow.parquet.read_table(folder / "results/tdiff-bench.parquet").to_pylist()
    return [(row["t_range"], str(row["date"])) for row in rows]


def check(folder: Path, expected: Ranges) -> None:
    if ranges(folder) != expected:
        sys.exit("The result is wrong.")


def memory(work: str, source: Path, task: str = "TemperatureRange", most: int = 400) -> None:
    """The peak over all of the run's processes together, a page that they share counted once."""
    words, peak = [*map(str, command(source, task=task))], 0
    run = psutil.Popen(words, cwd=fresh_folder("climate"), stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    while run.poll() is None:
        try:
            peak = max(peak, sum(process.memory_full_info().pss for process in [run, *run.children(recursive=True)]))
        except psutil.Error:
            continue
        time.sleep(0.01)
    if run.returncode:
        sys.exit(f"{' '.join(words)} failed.")
    limit(f"{work}, memory", peak / 1e6, "MB", most)


def with_polars(reduction: str, source: Path, folder: Path, repeat: int = 1) -> tuple[str, float]:
    python = peer("polars", "polars") / "python"
    version = timed([python, "-c", "import polars; print(polars.__version__)"], folder).output.strip()
    timing = timed([python, PEERS / "with_polars.py", reduction, source], folder, repeat=repeat)
    return f"Polars {version}", timing.seconds


def check_polars(folder: Path, ours: str, theirs: str) -> None:
    """The peer must have done the same work."""
    expected = pandas.read_parquet(folder / f"polars-{theirs}.parquet")
    keys = [name for name in ("station_id", "year", "month") if name in expected]
    expected = expected.sort_values(keys, ignore_index=True)
    found = pandas.read_parquet(folder / f"results/{ours}-bench.parquet", columns=list(expected))
    pandas.testing.assert_frame_equal(found, expected, check_dtype=False)


def seconds_until(words: list[object], folder: Path, result: str) -> tuple[float, float]:
    """Return the time until a result is in place, and until the command ends."""
    began = time.time()
    whole = timed(words, folder).seconds
    return (folder / "results" / result).stat().st_ctime - began, whole


def medians(runs: list[tuple[float, float]]) -> list[float]:
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def ten_gigabytes() -> Path:
    return data("10GB", lambda: copied(dly_texts(), 474, "dly"))


def require_in_memory(source: Path) -> None:
    """Otherwise both sides would only time the disk."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    sample = sorted(source.iterdir())[::100]
    size = sum(len(file.read_bytes()) for file in sample)
    from_disk = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before)
    if from_disk > size / 10:
        sys.exit(f"{source} does not stay in the page cache. Point GREENPIPE_BENCH at a tmpfs.")


def small() -> None:
    source, result = STATIONS[0].parent, "tdiff-bench.parquet"
    timed(command(source), fresh_folder("climate"))
    new = [seconds_until(command(source), folder := fresh_folder("climate"), result) for _ in range(5)]
    again = [seconds_until(command(source, "--force-all"), folder, result) for _ in range(5)]
    check(folder, published())
    theirs = with_polars("ranges", source, folder, repeat=5)
    check_polars(folder, "tdiff", "ranges")
    for project, runs in (("a new project", new), ("a used project", again)):
        table, whole = medians(runs)
        compare(f"21 MB in {project}, until the table ({whole:.3g} s with the plot)", table, *theirs, faster=1)


def large() -> None:
    ours, folder = from_nothing(ten_gigabytes())
    check(folder, published() * 474)
    require_in_memory(ten_gigabytes())
    theirs = with_polars("ranges", ten_gigabytes(), folder)
    check_polars(folder, "tdiff", "ranges")
    compare("10 GB in 37,446 files, whole command", ours.seconds, *theirs, faster=8)


def summaries() -> None:
    source, task = ten_gigabytes(), "StationSummaries"
    memory("StationSummaries of 10 GB", source, task, 600)
    require_in_memory(source)
    words, result = command(source, task=task), "annual-bench.parquet"
    tables, whole = medians([seconds_until(words, folder := fresh_folder("climate"), result) for _ in range(3)])
    theirs = with_polars("summaries", source, folder)
    check_polars(folder, "annual", "annual")
    check_polars(folder, "monthly", "monthly")
    compare(f"StationSummaries of 10 GB, until the tables ({whole:.3g} s with the plot)", tables, *theirs, faster=5)


OWN = """
import numpy as np
from tasks.climate import StationReduction

class Widest(StationReduction):
    elements = ["TMAX", "TMIN"]

    def reduce(self, station):
        ranges = station["TMAX"] - station["TMIN"]
        if not np.isnan(ranges).all():
            day = np.nanargmax(ranges)
            return {"t_range": ranges[day], "date": station.dates[day]}
"""


def own() -> None:
    """TemperatureRange's question, asked through a user's own reduction."""
    folder = fresh_folder("climate")
    (folder / "own.py").write_text(OWN)
    words = [LUIGI, "--module", "own", "Widest", "--source", ten_gigabytes(), "--name", "bench"]
    timing = timed(words, folder, env={"PYTHONPATH": str(folder)})
    (folder / "results/widest-bench.parquet").rename(folder / "results/tdiff-bench.parquet")
    check(folder, published() * 474)
    print(f"10 GB through StationReduction: {timing.seconds:.3g} s")


def scan() -> None:
    source, ours, floor = ten_gigabytes(), list[float](), list[float]()
    for _ in range(5):
        folder = fresh_folder("climate")
        floor.append(timed([sys.executable, PEERS / "read_floor.py", source], folder).seconds)
        ours += map(float, re.findall(r"GB in ([\d.]+) s", timed(command(source), folder).output))
    compare("10 GB, the scan", statistics.median(ours), "reading alone", statistics.median(floor), within=2)
    memory("10 GB", source)


def nightly() -> None:
    def contents() -> Files:
        rng, listed = random.Random(0), []
        for name, content in copied([text[-15 * 270 :] for text in dly_texts()], 1494, "dly"):
            listed.append(f"{name[:11]} {rng.uniform(-60, 80):8.4f} {rng.uniform(-180, 180):9.4f}   10.0    {name}\n")
            yield name, content
        yield "ghcnd-stations.txt", "".join(listed).encode()

    source = data("many", contents)
    files = sorted(source.glob("*.dly"))
    work = f"{len(files):,} files"
    memory(work, source)
    folder = WORK / "climate"
    limit(f"{work}, nothing changed", timed(command(source), folder, repeat=5).seconds, "s", 2)
    update = timed(command(source), folder, repeat=3, before=lambda: [*map(Path.touch, files[::100])])
    print(f"{work}, 1% changed: {update.seconds:.3g} s. {re.findall('Read .*', update.output)[0]}")


def beside_decompression(work: str, source: Path, expected: Ranges) -> None:
    ours, folder = from_nothing(source)
    check(folder, expected)
    floor = timed([sys.executable, "-c", DECOMPRESS, source], folder, repeat=3)
    work = f"{work}, {sum(file.stat().st_size for file in source.iterdir()) / 1e6:.0f} MB compressed"
    print(f"{work}: {ours.seconds:.3g} s, of which the scan {re.findall(r'B in (.+? s)', ours.output)[0]}; ", end="")
    gzip = timed(["sh", "-c", "ls | xargs -P2 -n$(( ($(ls | wc -l) + 1) / 2 )) gzip -t"], source)
    print(f"decompression alone: ISA-L {floor.seconds:.3g} s, gzip {gzip.seconds:.3g} s")
    memory(work, source)


def archive() -> None:
    def files() -> Files:
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as packed:
            for name, content in copied(dly_texts(), 95, "dly"):
                member = tarfile.TarInfo(f"ghcnd_all/{name}")
                member.size = len(content)
                packed.addfile(member, io.BytesIO(content))
        yield "ghcnd_all.tar.gz", buffer.getvalue()

    beside_decompression("ghcnd_all.tar.gz of 2 GB", data("archive", files), published() * 95)


def gzipped() -> None:
    source = data("gzipped", lambda: copied(dly_texts(), 47, "dly.gz"))
    beside_decompression("3,713 .dly.gz files of 1 GB", source, published() * 47)


def by_station() -> None:
    def files() -> Files:
        return copied([b"".join(csv_rows(number)) for number in range(len(STATIONS))], 30, "csv.gz")

    beside_decompression("2,370 by-station CSV files", data("by_station", files), published() * 30)


def by_year() -> None:
    def files() -> Files:
        days = collections.defaultdict(list)
        for row in (row for number in range(len(STATIONS)) for row in csv_rows(number)):
            days[row[12:20]].append(row)
        for year in range(1975, 1979):
            texts = [b"".join(days[day]) for day in sorted(days) if int(day[:4]) == year]
            yield f"{year}.csv.gz", b"".join(text.replace(COPY, b"%04d" % n) for text in texts for n in range(400))

    timed(command(STATIONS[0].parent, "--start", "1975", "--end", "1978"), folder := fresh_folder("climate"))
    beside_decompression("4 by-year CSV files", data("by_year", files), ranges(folder) * 400)


COMPILE = """
from tasks.climate import native
native.read_checked = lambda path: None
native.function("sweep", None)
native.function("widest_days", None)
"""


def ways_in() -> None:
    """1 GB of .dly.gz files through each interface, and what the first run on a machine adds."""
    source = data("gzipped", lambda: copied(dly_texts(), 47, "dly.gz"))
    task = f"climate.TemperatureRange({str(source)!r}, 'bench')"
    build = f"import luigi; from tasks import climate; assert luigi.build([{task}])"
    private = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **private) as cluster:
        ways = {
            "luigi": command(source),
            "greenpipe run": [LUIGI.with_name("greenpipe"), "run", *command(source)[1:]],
            "luigi.build": [sys.executable, "-c", build],
            "a running Dask scheduler": command(source, "--dask-scheduler", cluster.scheduler_address),
        }
        for name, words in ways.items():
            timing = timed(words, folder := fresh_folder("climate"), repeat=3, before=lambda: fresh_folder("climate"))
            check(folder, published() * 47)
            print(f"1 GB as .dly.gz, {name}: {timing.seconds:.3g} s")
    print(f"compiling the kernel for .dly files: {timed([sys.executable, '-c', COMPILE], folder).seconds:.3g} s")


if __name__ == "__main__":
    main(small, large, summaries, own, scan, nightly, archive, gzipped, by_station, by_year, ways_in)
