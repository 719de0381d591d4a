"""The programs that each step runs, and their versions."""

import contextlib
import fnmatch
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Collection
from typing import NamedTuple

from contrib import UserError
from tasks.metagenomics.options import Options

_DEBIAN_JARS = "/usr/share/java"
Version = tuple[int, ...]
_NEWEST = (1 << 30,)
_ACCEPTED = {
    "kneaddata": ((0, 11), (1,), "0.11 or later"),
    "humann": ((3, 9), (4,), "3.9"),
    "diamond": ((2, 0, 15), _NEWEST, "2.0.15 or later"),
}
_ADVICE = {
    "trf": " To leave tandem repeats in, add --bypass-trf to KneadData's options.",
    "metaphlan": " HUMAnN asks for it even when it is given a profile.",
}


class Program(NamedTuple):
    command: str
    counts: bool = True
    """Whether its version is part of the fingerprint. A security update of Java should not rerun a study."""


def _given(name: str, options: Options) -> str:
    """The tools take --NAME FOLDER for a program that is not on PATH."""
    return os.path.join(options.value(f"--{name}") or "", name)


def trimmomatic(options: Options) -> str | None:
    """The jar or script that KneadData is to use outside a container. Debian puts neither on PATH."""
    named = options.value("--trimmomatic")
    for folder in [named] if named else [*os.get_exec_path(), _DEBIAN_JARS]:
        with contextlib.suppress(OSError):
            if found := fnmatch.filter(os.listdir(folder), "trimmomatic*"):
                return os.path.join(folder, found[0])
    return None


def programs_for(tool: str, options: Options, *, in_image: bool, aligns: bool) -> list[Program]:
    needed = [Program(tool)]
    if aligns and not options.has("--bypass-nucleotide-search"):
        needed.append(Program(_given("bowtie2", options)))
    if tool == "kneaddata":
        if not options.has("--bypass-trf"):
            needed.append(Program(_given("trf", options)))
        if not options.has("--bypass-trim"):
            needed.append(Program("java", counts=False))
            script = None if in_image else trimmomatic(options) or "trimmomatic"
            if script and not script.endswith(".jar"):
                needed.append(Program(script))
    if tool == "humann":
        if not options.has("--bypass-translated-search"):
            needed.append(Program(_given("diamond", options)))
        if options.value("--minpath") != "off":
            needed.append(Program("glpsol", counts=False))
        if not options.has("--bypass-prescreen", "--bypass-nucleotide-index", "--bypass-nucleotide-search"):
            needed.append(Program(_given("metaphlan", options), counts=False))
    return needed


def _run(words: list[str], image: str | None) -> subprocess.CompletedProcess[bytes]:
    with contextlib.ExitStack() as stack:
        if image:
            from contrib.environments import containers

            words = [*stack.enter_context(containers.running(image)), *words]
        return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _ask(command: str, image: str | None) -> str | None:
    flag = {"java": "-version", "trimmomatic": "-version", "trf": "-v"}.get(os.path.basename(command), "--version")
    done = _run([command, flag], image)
    text = (done.stdout + done.stderr).decode(errors="replace")
    # TRF exits non-zero even when it succeeds.
    answered = not done.returncode or "Tandem Repeats Finder" in text
    found = re.search(r"(?:^|[\s\"]v?)(\d+(?:\.\d+)+|\d+(?=\"))", text) if answered else None
    return found[1] if found else None


@functools.cache
def _version_of_file(path: str, changed: int) -> str | None:
    with contextlib.suppress(OSError):
        return _ask(path, None)
    return None


def version(command: str, image: str | None = None) -> str | None:
    """None if the program is absent or does not start."""
    if image:
        return _ask(command, image)
    path = shutil.which(command)
    return _version_of_file(path, os.stat(path).st_ctime_ns) if path else None


def _passes_trial(trf: str, image: str | None) -> bool:
    """Debian's TRF reports its version, and then ends every real search with exit code 253."""
    trial = (
        'cd "$(mktemp -d)"; trap \'rm -r "$PWD"\' EXIT; printf ">1\\nACGT\\n" > r; "$0" r 2 7 7 80 10 50 500 -h -ngs'
    )
    return not _run(["bash", "-c", trial, trf], image).returncode


def as_numbers(version: str | None) -> Version:
    return tuple(map(int, version.split("."))) if version else ()


def metaphlan_flags(image: str | None) -> tuple[str, str]:
    """Return MetaPhlAn's options for its database folder and for its file of hits. Version 4.2 renamed both."""
    if as_numbers(version("metaphlan", image)) >= (4, 2):
        return "--db_dir", "--mapout"
    return "--bowtie2db", "--bowtie2out"


def _accepted(name: str, tools: Collection[str]) -> tuple[Version, Version, str]:
    """Return the oldest version, the first that is too new, and that in words. `tools` are those that will run."""
    if name != "metaphlan":
        return _ACCEPTED.get(name, ((), _NEWEST, ""))
    if "humann" not in tools:
        return (4, 0, 2), (5,), "4.0.2 or later, which can be told to download nothing"
    if "metaphlan" in tools:
        return (4, 0, 2), (4, 2), "4.0.2 to 4.1, as HUMAnN 3.9 refuses 4.2. With `stages: taxonomy`, 4.2 works"
    return (3,), (4, 2), "3.0 to 4.1, as HUMAnN 3.9 refuses 4.2"


def check_program(command: str, image: str | None, tools: Collection[str]) -> None:
    name, found = os.path.basename(command), version(command, image)
    advice = "" if name in tools else _ADVICE.get(name, "")
    if found and name == "trf" and not _passes_trial(command, image):
        raise UserError(f"this build of trf exits with an error when it succeeds. Use Bioconda's.{advice}")
    if found is None and image:
        raise UserError(f"{command} does not run in {image}.{advice}")
    if found is None and (path := shutil.which(command)):
        raise UserError(f"{path} fails when asked for its version. Install it again.")
    if found is None:
        raise UserError(f"{command} is not on PATH. Install it, or set `tools: containers`.{advice}")
    oldest, too_new, wanted = _accepted(name, tools)
    if not oldest <= as_numbers(found) < too_new:
        raise UserError(f"{name} is version {found}{f' in {image}' if image else ''}, and must be {wanted}.")
