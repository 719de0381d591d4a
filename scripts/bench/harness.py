"""What the benchmarks share: a work folder, peers in their own environments, timing, and the result lines."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = Path(os.environ.get("GREENPIPE_REFERENCE", ROOT.parent / "shared"))
WORK = Path(os.environ.get("GREENPIPE_BENCH", "/var/tmp/greenpipe-bench"))
SERVICES = Path(os.environ.get("GREENPIPE_SERVICES", "/var/tmp/greenpipe-services"))

os.environ.update(AWS_EC2_METADATA_DISABLED="true", DVC_NO_ANALYTICS="1", XDG_STATE_HOME=str(WORK / "state"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def fresh_folder(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    (WORK / name).mkdir(parents=True)
    return WORK / name


def peer(name: str, *packages: str, conda: bool = False) -> Path:
    """The bin folder of a peer's own environment, installed on first use."""
    home = WORK / "peers" / name
    if not (home / "installed").exists():
        if conda:
            subprocess.run(["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", *packages], check=True)
        else:
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            subprocess.run([home / "bin/python", "-m", "pip", "install", "-q", *packages], check=True)
        (home / "installed").touch()
    return home / "bin"


def service(name: str) -> dict[str, str]:
    file = SERVICES / name / "env"
    if not file.exists():
        sys.exit(f"This needs a server: run `scripts/services/{name} start`.")
    return dict(line.split("=", 1) for line in file.read_text().splitlines() if line)


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    """The peak resident memory of the largest process."""
    output: str


def timed(
    command: Sequence[object],
    folder: Path,
    *,
    env: dict[str, str] | None = None,
    repeat: int = 1,
    before: Callable[[], object] | None = None,
) -> Timing:
    """The median wall time of a whole command, which must succeed. `before` prepares each repeat, untimed."""
    seconds, peak, text = [], 0, ""
    for _ in range(repeat):
        if before:
            before()
        with tempfile.TemporaryFile() as log:
            began = time.perf_counter()
            words, variables = [str(word) for word in command], os.environ | (env or {})
            process = subprocess.Popen(words, cwd=folder, env=variables, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds.append(time.perf_counter() - began)
            process.returncode, peak = os.waitstatus_to_exitcode(status), max(peak, usage.ru_maxrss)
            log.seek(0)
            text = log.read().decode(errors="replace")
        if process.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{text[-3000:]}")
    return Timing(statistics.median(seconds), peak / 1024, text)


def compare(work: str, ours: float, name: str, theirs: float, *, faster: float = 0, within: float = 0) -> None:
    """One result line. The target is to be `faster` times the peer's speed, or `within` a factor of a floor."""
    ratio = f"{ours / theirs:.2f}x its time" if within else f"{theirs / ours:.1f}x faster"
    met = ours / theirs <= within if within else theirs / ours >= faster
    target = f"  (target {within or faster:g}x: {'met' if met else 'MISSED'})" if within or faster else ""
    print(f"{work}: {ours:.3g} s; {name} {theirs:.3g} s; {ratio}{target}", flush=True)


def limit(work: str, value: float, unit: str, most: float) -> None:
    print(f"{work}: {value:.3g} {unit}  (target {most:g} {unit}: {'met' if value <= most else 'MISSED'})", flush=True)


def main(*cases: Callable[[], None]) -> None:
    """Run the cases named on the command line, or all."""
    by_name = {case.__name__: case for case in cases}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"There is no case {min(unknown)}. The cases are: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
