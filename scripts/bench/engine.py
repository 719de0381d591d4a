"""The engine beside make and Snakemake: three `cat` stages for each file and a merge, and a checkpoint's fan-out."""

import itertools
import shutil
import statistics
from pathlib import Path

from harness import Timing, compare, fresh_folder, limit, main, peer, timed

MERGE = "find c -name '*.txt' | sort | xargs cat"
STAGES = f"""
import os
import luigi
from contrib import File, Task

class Stage(Task):
    i = luigi.IntParameter()

    def output(self):
        return luigi.LocalTarget(f"{{self.task_family.lower()}}/{{self.i}}.txt")

    def run(self):
        self.shell("cat {{input}} > {{output}}")

class A(Stage):
    def requires(self):
        return File(f"in/{{self.i}}.txt")

class B(Stage):
    def requires(self):
        return A(self.i)

class C(Stage):
    def requires(self):
        return B(self.i)

class Merge(Task):
    def requires(self):
        return [C(i) for i in range(int(os.environ["N"]))]

    def output(self):
        return luigi.LocalTarget("merged.txt")

    def run(self):
        self.shell({MERGE + " > {output}"!r})
"""
MAKEFILE = f".SECONDARY:\nmerged.txt: $(patsubst in/%,c/%,$(wildcard in/*))\n\t{MERGE} > $@\n" + "".join(
    f"{stage}/%: {source}/%\n\tcat $< > $@\n" for source, stage in itertools.pairwise(["in", *"abc"])
)
STAGE_RULE = """
rule make_{stage}:
    input: "{source}/{{number}}.txt"
    output: "{stage}/{{number}}.txt"
    shell: "cat {{input}} > {{output}}"
"""
SNAKEFILE = f"""
import os
rule everything:
    input: [f"c/{{number}}.txt" for number in range(int(os.environ["N"]))]
    output: "merged.txt"
    shell: {MERGE + " > {output}"!r}
""" + "".join(STAGE_RULE.format(source=source, stage=stage) for source, stage in itertools.pairwise(["in", *"abc"]))
SPLIT = "cd {output} && seq $N | split -l 1 -a 5 -d"
CHECKPOINT = f"""
import os
import luigi
from contrib import Task, directory

class Split(Task):
    def output(self):
        return directory("parts")

    def run(self):
        self.shell({SPLIT!r})

class Copy(Task):
    name = luigi.Parameter()

    def requires(self):
        return Split()

    def output(self):
        return luigi.LocalTarget(f"c/{{self.name}}.txt")

    def run(self):
        self.shell("cat {{input}}/{{name}} > {{output}}")

class Merge(Task):
    def requires(self):
        return Split()

    def output(self):
        return luigi.LocalTarget("merged.txt")

    def run(self):
        yield [Copy(name) for name in sorted(os.listdir("parts"))]
        self.shell({MERGE + " > {output}"!r})
"""
CHECKPOINT_SNAKEFILE = f"""
import os
def copies(wildcards):
    return expand("c/{{name}}.txt", name=sorted(os.listdir(checkpoints.split.get().output[0])))
rule merge:
    input: copies
    output: "merged.txt"
    shell: {MERGE + " > {output}"!r}
checkpoint split:
    output: directory("parts")
    shell: {"mkdir {output} && " + SPLIT!r}
rule copy:
    input: "parts/{{name}}"
    output: "c/{{name}}.txt"
    shell: "cat {{input}} > {{output}}"
"""
ONE_SECOND = """
import time
import luigi
from contrib import Task

class Observed(Task):
    def output(self):
        return luigi.LocalTarget(self.task_family)

    def run(self):
        began = time.perf_counter()
        self.shell("python script.py")
        with open(self.output().path, "w") as file:
            print(time.perf_counter() - began, file=file)

class Unobserved(Observed):
    observe = False
"""
BUSY = """
import time, numpy
end = time.monotonic() + 0.9
while time.monotonic() < end:
    pass
"""
PATIENCE = 300
"""Seconds after which Snakemake's checkpoint is stopped."""
OURS = ["luigi", "--module", "flow", "Merge", "--workers", 2]


class Work:
    def __init__(self, name: str, files: int, *, inputs: bool = True) -> None:
        self.folder, self._files, self._edits = fresh_folder(f"engine-{name}"), files, itertools.count()
        (self.folder / "in").mkdir()
        for index in range(files if inputs else 0):
            (self.folder / f"in/{index}.txt").write_text(f"{index}\n")
        (self.folder / "flow.py").write_text(STAGES if inputs else CHECKPOINT)
        (self.folder / "Makefile").write_text(MAKEFILE)
        (self.folder / "Snakefile").write_text(SNAKEFILE if inputs else CHECKPOINT_SNAKEFILE)

    def reset(self) -> None:
        for name in (*"abc", "parts", "logs", ".greenpipe", ".snakemake"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / "merged.txt").unlink(missing_ok=True)
        for name in "abc":
            (self.folder / name).mkdir()

    def edit(self) -> None:
        (self.folder / "in/7.txt").write_text(f"edit {next(self._edits)}\n")

    def time(self, command: list[object], repeat: int = 1, before: object = None) -> Timing:
        env = {"N": str(self._files), "PYTHONPATH": "."}
        timing = timed(command, self.folder, env=env, repeat=repeat, before=before)
        if "--dry-run" not in command:
            assert len((self.folder / "merged.txt").read_text().splitlines()) == self._files
        return timing


def snakemake() -> list[object]:
    program: Path = peer("workflows", "snakemake", "snakemake-executor-plugin-slurm", "law", "b2luigi", "htcondor")
    return [
        program / "snakemake",
        "-c2",
        "--scheduler",
        "greedy",
        "--max-jobs-per-timespan",
        "100000/1s",
        "--quiet",
        "all",
    ]


def stages() -> None:
    work, times = Work("stages", 1000), {}
    floor = work.time(["make", "-s", "-j2"], 3, work.reset)
    for name, command, cold in (("ours", OURS, 5), ("theirs", snakemake(), 1)):
        times[name] = [work.time(command, cold, work.reset), work.time(command, 5), work.time(command, 5, work.edit)]
    compare("1,000 files x 3 stages, cold", times["ours"][0].seconds, "make", floor.seconds, within=2)
    for what, target, ours, theirs in zip(
        ("cold", "nothing to do", "one change"), (15, 5, 5), *times.values(), strict=True
    ):
        compare(f"1,000 files x 3 stages, {what}", ours.seconds, "Snakemake", theirs.seconds, faster=target)


def with_bash() -> None:
    """A pipe makes each command need a shell."""
    work = Work("with-bash", 1000)
    for name in ("flow.py", "Snakefile"):
        text = (work.folder / name).read_text()
        (work.folder / name).write_text(text.replace("cat {input} >", "cat {input} | cat >"))
    ours, theirs = work.time(OURS, 3, work.reset), work.time(snakemake(), 1, work.reset)
    compare("1,000 files x 3 stages with a pipe, cold", ours.seconds, "Snakemake", theirs.seconds, faster=15)


def observing() -> None:
    """What a task of about a second pays for being observed: a Python script that imports NumPy and then computes."""
    folder = fresh_folder("engine-observing")
    (folder / "flow.py").write_text(ONE_SECOND)
    (folder / "script.py").write_text(BUSY)
    times: dict[str, list[float]] = {"Observed": [], "Unobserved": []}
    for _, family in itertools.product(range(7), times):
        timed(["luigi", "--module", "flow", family, "--force-all"], folder, env={"PYTHONPATH": "."})
        times[family].append(float((folder / family).read_text()))
    observed, unobserved = map(statistics.median, times.values())
    limit(f"a task of {unobserved:.3g} s pays", 100 * (observed / unobserved - 1), "%", 3)


def scaling() -> None:
    small, large = (Work("scaling", files).time(OURS) for files in (1000, 10_000))
    print(f"cold: 1,000 files {small.seconds:.3g} s; 10,000 files {large.seconds:.3g} s")
    limit("10,000 files, the largest process", large.megabytes, "MB", 400)


def _in_python(files: int) -> Work:
    """The stages copy in Python, so that a large run measures the engine and not `cat`."""
    work = Work("large", files)
    copying = "shutil.copyfile(self.input().path, self.output().path)"
    text = STAGES.replace('self.shell("cat {input} > {output}")', copying)
    (work.folder / "flow.py").write_text(f"import shutil\n{text}")
    return work


def large() -> None:
    work = _in_python(100_000)
    cold = work.time(OURS)
    print(f"300,001 tasks, cold: {cold.seconds:.3g} s, {cold.megabytes:.0f} MB", flush=True)
    idle = work.time(OURS, 3)
    limit("300,001 tasks, nothing to do", idle.seconds, "s", 10)
    limit("its memory", idle.megabytes, "MB", 600)
    small = work.time(["luigi", "--module", "flow", "A", "--i", 7], 3, work.edit)
    limit("one small task in that project", small.seconds, "s", 0.5)
    limit("its memory", small.megabytes, "MB", 100)


def million() -> None:
    """Point GREENPIPE_BENCH at a tmpfs of 14 GB, or the larger run also measures a disk that the smaller does not."""
    for files in (33_333, 333_333):
        cold = _in_python(files).time(OURS)
        print(f"{3 * files + 1:,} tasks, cold: {cold.seconds:.4g} s, {cold.megabytes:.0f} MB", flush=True)


def dry_run() -> None:
    work = Work("dry-run", 10_000)
    ours, theirs = work.time([*OURS, "--dry-run"], 3), work.time([*snakemake(), "--dry-run"])
    compare("dry run of 30,001 tasks", ours.seconds, "Snakemake", theirs.seconds, faster=10)


def checkpoint() -> None:
    work = Work("checkpoint", 10_000, inputs=False)
    ours = work.time(OURS, 3, work.reset)
    work.reset()
    stopped = ["sh", "-c", f'timeout {PATIENCE} "$@" || [ $? = 124 ]', "sh", *snakemake()]
    theirs = timed(stopped, work.folder, env={"N": "10000"})
    name = f"Snakemake, having made {len(list(work.folder.glob('c/*'))):,} of them,"
    compare("a checkpoint that fans out to 10,000", ours.seconds, name, theirs.seconds, faster=10)


if __name__ == "__main__":
    main(stages, with_bash, observing, scaling, large, million, dry_run, checkpoint)
