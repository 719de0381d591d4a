"""One unchanged Snakefile under `greenpipe snakemake` and under Snakemake itself, locally and on Slurm."""

import statistics

import clusters
import engine
from harness import compare, main

OURS = ["greenpipe", "snakemake"]


def local() -> None:
    work, times = engine.Work("snakefiles", 1000), []
    for command, cold in (([*OURS, "-c2"], 3), (engine.snakemake(), 1)):
        times.append([work.time(command, cold, work.reset), work.time(command, 5), work.time(command, 3, work.edit)])
    for what, target, ours, theirs in zip(("cold", "nothing to do", "one change"), (8, 1, 0), *times, strict=True):
        compare(f"a Snakefile of 3,001 jobs, {what}", ours.seconds, "Snakemake", theirs.seconds, faster=target)


def slurm() -> None:
    command = [*OURS, "--executor", "slurm", "--jobs", clusters.JOBS]
    command += ["--default-resources", "slurm_partition=submit", "mem_mb=1000", "runtime=10"]
    ours = statistics.median(clusters.merged("slurm", {"Snakefile": clusters.SNAKEFILE}, command) for _ in range(3))
    theirs = clusters.with_snakemake("--groups", "tiny=g", "--group-components", "g=25", "--cores", 2)
    compare("a Snakefile of 200 tiny jobs on Slurm", ours, "Snakemake in groups of 25", theirs, faster=15)


if __name__ == "__main__":
    main(local, slurm)
