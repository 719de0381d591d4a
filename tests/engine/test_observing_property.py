"""Random programs that declare nothing. After any edits, an incremental run equals a clean one, and then settles."""

import random
import shutil

import pytest
from support.flow import Flow
from support.project import Project
from support.seeds import seeds

FILES = ["a/x", "a/y", "b/x", "b/y"]
HEAD = """
import ctypes, glob, subprocess

def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout

def python(path):
    return Path(path).read_text() if os.path.exists(path) else "none"

def c(path):
    room, libc = ctypes.create_string_buffer(100), ctypes.CDLL(None)
    libc.read(libc.open(path.encode(), 0), room, 99)
    return room.value
"""


def random_step(chance):
    path = chance.choice([*FILES, "link/x", "link/../a/y", "pointer"])
    folder, variable = chance.choice(["a", "b", "link"]), chance.choice("UV")
    return chance.choice(
        [
            f"python({path!r})",
            f"c({path!r})",
            f"shell('cat {path}')",
            f"shell('cd {folder} && cat x')",
            f"shell('[ -e {path} ] && echo there')",
            f"shell('cat {folder}/*')",
            f"shell('find {folder}/ -type f | sort')",
            f"sorted(glob.glob('{folder}/*'))",
            "python(python('which').strip())",
            f"os.environ.get({variable!r})",
            f"shell('echo ${variable}')",
            "shell('tool')",
            f"shell('python script.py {path}')",
        ]
    )


def random_program(chance, tasks=6):
    text = HEAD
    for number in range(tasks):
        earlier = ", ".join(f"T{other}()" for other in chance.sample(range(number), min(number, chance.randint(0, 1))))
        steps = ", ".join(random_step(chance) for _ in range(2))
        text += f"\nclass T{number}(Step):\n    def requires(self):\n        return [{earlier}]\n"
        text += f"    def run(self):\n        write(self.output(), [*map(read, self.input()), {steps}])\n"
    everything = ", ".join(f"T{number}()" for number in range(tasks))
    return text + f"\nclass All(luigi.WrapperTask):\n    def requires(self):\n        return [{everything}]\n"


def relink(project, name, destination):
    (project / name).unlink(missing_ok=True)
    (project / name).symlink_to(destination)


def edits(project, chance):
    value = str(chance.randint(0, 9))
    folder = chance.choice(["bin", "earlier_bin"])
    return [
        lambda: project.write(chance.choice(FILES), value),
        lambda: (project / chance.choice(FILES)).unlink(missing_ok=True),
        lambda: project.write(f"{chance.choice('ab')}/new{value}", value),
        lambda: relink(project, "link", chance.choice("ab")),
        lambda: relink(project, "pointer", chance.choice(FILES)),
        lambda: project.write("which", chance.choice(FILES)),
        lambda: project.env.update({chance.choice("UV"): value}),
        lambda: project.env.pop(chance.choice("UV"), None),
        lambda: project.write(f"{folder}/tool", f"#!/bin/sh\necho {value} $V; cat b/y\n").chmod(0o755),
        lambda: project.write("helper.py", f"VALUE = {value}\n"),
    ]


def results(project):
    return {file.name: file.read_text() for file in (project / "out").iterdir()}


@pytest.mark.parametrize("seed", seeds(quick=0, in_ci=2, total=5))
def test_incremental_equals_clean_and_then_settles(flow, tmp_path, seed):
    chance, project = random.Random(seed), flow.project
    flow.define(random_program(chance, tasks=10))
    project.write("script.py", "import sys, helper\nprint(helper.VALUE, open(sys.argv[1]).read())")
    for name in FILES:
        project.write(name, name)
    for edit in edits(project, chance):
        edit()
    path = project.env["PATH"]
    project.env["PATH"] = f"{project.path}/earlier_bin:{project.path}/bin:{path}"
    flow.run("All")
    for step in range(4):
        for edit in chance.sample(edits(project, chance), 2):
            edit()
        flow.run("All")
        ignored = shutil.ignore_patterns("out", ".greenpipe", "__pycache__")
        clean = Project(shutil.copytree(project.path, tmp_path / f"clean{step}", symlinks=True, ignore=ignored))
        clean.env = project.env | {"PYTHONPATH": str(clean.path)}
        Flow(clean).run("All")
        assert results(project) == results(clean)
        assert flow.ran("All") == set()
