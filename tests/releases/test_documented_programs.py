"""The programs that an earlier release's manual gave its users still run."""

import ast
import importlib
import re
import shutil

import pytest


def test_every_name_that_the_manual_imports_exists(release):
    found = 0
    for page in [release.folder / "README.md", *release.folder.glob("docs/*.md")]:
        for line in re.findall(r"from (?:contrib|tasks)[\w.]* import [\w, ]+", page.read_text()):
            statement = ast.parse(line.strip(", ")).body[0]
            module = importlib.import_module(statement.module)
            for alias in statement.names:
                assert hasattr(module, alias.name) or importlib.import_module(f"{statement.module}.{alias.name}")
                found += 1
    assert found > 10


def test_the_first_task_in_the_manual_runs(project, release):
    program = re.search(r"```python\n(.*?)```", (release.folder / "docs/tasks.md").read_text(), re.DOTALL)[1]
    project.write("flow.py", program)
    project.write("config.yml", "cut: 2")
    project.write("raw/0.txt", "1\n3\n")
    project.luigi("Select", "--index", "0", module="flow")
    assert project.read("scratch/selected/0.txt") == "3\n"


def test_the_starter_project_is_up_to_date_after_an_upgrade(project, release):
    with release.in_use(project):
        project.greenpipe("init")
        project.greenpipe("run", "Summary")
    assert "Nothing to do" in project.greenpipe("run", "Summary").stderr


@pytest.mark.parametrize("module", ["basic", "realistic", "truth_matched"])
def test_the_tutorial_runs(project, release, module):
    shutil.copytree(release.folder / "examples/tutorial", project.path, dirs_exist_ok=True)
    project.run("python", "make_files.py")
    assert project.ran("All", module=module)
    assert not project.ran("All", module=module)
