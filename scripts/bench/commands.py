"""The greenpipe commands that look at a finished project, on the engine benchmark's graph with one input changed."""

from engine import OURS, Work
from harness import main, timed

MERGE = ["--module", "flow", "Merge"]
COMMANDS = [
    ["status"],
    ["why", *MERGE],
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
REMOVALS = [["clean", "B", "--yes"], ["clean", "--logs", "0", "--orphans", "--yes"]]


def _time_each(files: int, repeat: int) -> None:
    work = Work("commands", files)
    work.time(OURS)
    work.edit()
    for words in [*COMMANDS, *REMOVALS]:
        times = 1 if words in REMOVALS else repeat
        timing = timed(["greenpipe", *words], work.folder, env={"N": str(files)}, repeat=times)
        print(
            f"{3 * files + 1:,} tasks, {' '.join(words)}: {timing.seconds:.3g} s, {timing.megabytes:.0f} MB", flush=True
        )


def usual() -> None:
    _time_each(1000, 3)


def ten_times() -> None:
    _time_each(10_000, 1)


if __name__ == "__main__":
    main(usual, ten_times)
