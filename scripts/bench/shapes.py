"""The engine through each way in, and on graphs of other shapes, each at one size and at ten times that."""

import shutil
import sys
from pathlib import Path

from engine import OURS, Work
from harness import fresh_folder, main, timed

FLOW = """
import os
from pathlib import Path
import luigi
from contrib import Task, load_config, temporary

N = int(os.environ["N"])

class Python(Task):
    i = luigi.IntParameter(default=N)

    def output(self):
        return luigi.LocalTarget(f"{self.task_family}/{self.i}")

    def run(self):
        Path(self.output().path).write_text(str(self.i))

class Plain(luigi.Task):
    i = luigi.IntParameter()
    output = Python.output

    def run(self):
        with self.output().open("w") as file:
            file.write(str(self.i))

class Chain(Python):
    def requires(self):
        return [Chain(self.i - 1)] if self.i > 1 else []

class OneByOne(Python):
    def run(self):
        for i in range(N):
            yield Python(i)
        super().run()

class Configured(Python):
    def run(self):
        Path(self.output().path).write_text(str(load_config("config.yml")["cuts"][self.i]))

class Script(Python):
    def run(self):
        self.shell("bash script.sh {i} > {output}")

class Passing(Python):
    def output(self):
        return temporary(super().output())

class Temporary(Python):
    def requires(self):
        return Passing(self.i)

class Split(Task):
    def output(self):
        return [luigi.LocalTarget(f"parts/{i}") for i in range(N)]

    def run(self):
        for target in self.output():
            Path(target.path).write_text(target.path[-9:])

class Part(Python):
    def requires(self):
        return Split()

    def run(self):
        Path(self.output().path).write_text(Path(self.input()[self.i].path).read_text())

class PassingSplit(Split):
    def output(self):
        return list(map(temporary, super().output()))

class PassingPart(Part):
    def requires(self):
        return PassingSplit()

class Many(luigi.WrapperTask):
    of = luigi.TaskParameter()

    def requires(self):
        return [self.of(i) for i in range(N)]

class AllToAll(Python):
    def requires(self):
        return Many(Python)

class AllToPassing(Python):
    def requires(self):
        return Many(Passing)
"""
SHAPES = {
    "Python tasks": ["Many", "--of", "Python"],
    "plain Luigi tasks": ["Many", "--of", "Plain"],
    "a chain": ["Chain"],
    "yielded one by one": ["OneByOne"],
    "a config key for each": ["Many", "--of", "Configured"],
    "a script for each": ["Many", "--of", "Script"],
    "a temporary input for each": ["Many", "--of", "Temporary"],
    "readers of one task's many outputs": ["Many", "--of", "Part"],
    "readers of one task's many temporary outputs": ["Many", "--of", "PassingPart"],
    "readers of one wrapper's many members": ["Many", "--of", "AllToAll"],
}


def _prepared(count: int) -> Path:
    folder = fresh_folder("shapes")
    (folder / "flow.py").write_text(FLOW)
    (folder / "script.sh").write_text("echo $1\n")
    (folder / "config.yml").write_text("cuts:\n" + "".join(f"  {index}: {index}\n" for index in range(count)))
    return folder


def shapes() -> None:
    for name, arguments in SHAPES.items():
        figures = []
        for count in (500, 5000):
            command, folder = ["greenpipe", "run", "--module", "flow", *arguments], _prepared(count)
            cold, idle = (timed(command, folder, env={"N": str(count)}) for _ in range(2))
            assert "Nothing to do" in idle.output
            figures.append(f"{count:,}: {cold.seconds:.3g} s, then {idle.seconds:.2g} s, {cold.megabytes:.0f} MB")
        print(f"{name}: {'; '.join(figures)}", flush=True)


def made_again() -> None:
    """Every reader of one wrapper must run again, and its members' temporary outputs are gone."""
    for count in (500, 5000):
        command, folder = ["greenpipe", "run", "--module", "flow", "Many", "--of", "AllToPassing"], _prepared(count)
        cold = timed(command, folder, env={"N": str(count)})
        shutil.rmtree(folder / "AllToPassing")
        again = timed(command, folder, env={"N": str(count)})
        print(f"{count:,} readers: {cold.seconds:.3g} s; again, {again.seconds:.3g} s and {again.megabytes:.0f} MB")


def ways_in() -> None:
    script = fresh_folder("ways-in") / "build.py"
    script.write_text("import flow, luigi\nassert luigi.build([flow.Merge()], workers=2)\n")
    ways = {"luigi": OURS, "greenpipe run": ["greenpipe", "run", *OURS[1:]], "luigi.build": [sys.executable, script]}
    for files in (10, 1000):
        work = Work("ways-in", files)
        for name, command in ways.items():
            cold, idle = work.time(command, 3, work.reset), work.time(command, 3)
            print(f"{name}, {3 * files + 1:,} jobs: {cold.seconds:.3g} s, then {idle.seconds:.3g} s", flush=True)


if __name__ == "__main__":
    main(ways_in, shapes, made_again)
