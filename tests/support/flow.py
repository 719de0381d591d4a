"""Small task graphs for tests, written as the module `flow`."""

import textwrap

from support.project import wait_for

HEAD = """\
import os
import time
from pathlib import Path

import luigi

import contrib
from contrib import File, Task, directory, load_config, marker, protected, temporary

UNOBSERVED = "/./."


def write(target, text):
    Path(target.path).write_text(str(text))


def read(target):
    return Path(target.path).read_text()


def trace(text):
    with open("trace", "a") as file:
        print(text, file=file)


def gate(name):
    "Say that this point was reached, and hold there while NAME.hold exists."
    Path(name + ".reached").write_text(str(os.getpid()))
    while os.path.exists(UNOBSERVED + os.path.abspath(name + ".hold")):
        time.sleep(0.02)


class Step(Task):
    def output(self):
        return luigi.LocalTarget("out/" + "-".join([self.task_family, *map(str, self.param_kwargs.values())]))

"""


class Flow:
    def __init__(self, project, *flags):
        self.project, self.flags = project, flags

    def define(self, text):
        (self.project / "flow.py").write_text(HEAD + textwrap.dedent(text))

    def run(self, *arguments, ok=True):
        return self.project.luigi(*arguments, *self.flags, module="flow", ok=ok)

    def ran(self, *arguments, ok=True):
        return self.project.ran(*arguments, *self.flags, module="flow", ok=ok)

    def start(self, *arguments):
        return self.project.start("luigi", "--module", "flow", *arguments, *self.flags)

    def start_and_hold(self, gate, *arguments):
        self.project.write(f"{gate}.hold", "")
        (self.project / f"{gate}.reached").unlink(missing_ok=True)
        running = self.start(*arguments)
        wait_for(lambda: self.reached(gate) or running.process.poll() is not None, 240)
        assert self.reached(gate), running.text
        return running

    def reached(self, gate):
        """The process id of the task at that gate, once there is one."""
        file = self.project / f"{gate}.reached"
        return int(file.read_text() or 0) if file.exists() else 0

    def release(self, gate):
        (self.project / f"{gate}.hold").unlink()

    def trace(self):
        return self.project.read("trace").splitlines() if (self.project / "trace").exists() else []

    def staged(self):
        """A kill may also leave a draft of the run's own state, which is no output."""
        return [path for path in self.project.path.rglob(".greenpipe-staged-*") if path.parent.name != "history"]
