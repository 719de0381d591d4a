"""The commands that look at a finished project, on the engine benchmark's graph and 200 results, one input changed."""

from engine import STAGES, Work
from harness import main, timed

MERGE = ["--module", "flow", "Merge"]
COMMANDS = [
    ["status"],
    ["why", *MERGE],
    ["why", *MERGE, "--until", "C"],
    ["graph", *MERGE, "--stages"],
    ["graph", *MERGE],
    ["graph", *MERGE, "--format", "svg"],
    ["logs", "B", "--i", "7"],
    ["logs", "B"],
    ["usage"],
    ["clean", "B"],
    ["clean", "--logs", "0"],
    ["clean", "--orphans"],
    ["report"],
]
PLOTS = """
class Plot(Task):
    i = luigi.IntParameter()

    def requires(self):
        return Merge()

    def output(self):
        return luigi.LocalTarget(f"results/{self.i}.txt")

    def run(self):
        self.shell("echo {i} > {output}")

class Plots(luigi.WrapperTask):
    def requires(self):
        return [Plot(i) for i in range(200)]
"""
"""The report traces each of these results back through every task."""
REMOVAL = ["clean", "B", "--yes"]


def _time_each(files: int, repeat: int) -> None:
    work = Work("commands", files)
    (work.folder / "flow.py").write_text(STAGES + PLOTS)
    work.time(["luigi", "--module", "flow", "Plots"])
    work.edit()
    for words in [*COMMANDS, REMOVAL]:
        times = 1 if words is REMOVAL else repeat
        timing = timed(["greenpipe", *words], work.folder, env={"N": str(files)}, repeat=times)
        print(
            f"{3 * files + 201:,} tasks, {' '.join(words)}: {timing.seconds:.3g} s, {timing.megabytes:.0f} MB",
            flush=True,
        )


def usual() -> None:
    _time_each(1000, 3)


def ten_times() -> None:
    _time_each(10_000, 1)


if __name__ == "__main__":
    main(usual, ten_times)
