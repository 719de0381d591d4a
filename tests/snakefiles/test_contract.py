"""The names of Snakemake's that contrib/snakefiles/internals.py relies on. setup.cfg pins its minor version."""

import ast
import inspect
from pathlib import Path

import pytest

from contrib.snakefiles import internals

pytest.importorskip("snakemake")
PACKAGE = Path(internals.__file__).parent


def private_names(file):
    """Return the attributes with an underscore that a module takes from anything but `self`."""
    attributes = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Attribute)]
    foreign = {node.attr for node in attributes if ast.unparse(node.value) not in ("self", "super()", "os")}
    own = {node.attr for node in attributes if ast.unparse(node.value) == "self"}
    return {name for name in foreign - own if name.startswith("_") and not name.startswith("__")}


def test_only_one_module_imports_snakemake_or_uses_its_private_names():
    for file in set(PACKAGE.glob("*.py")) - {PACKAGE / "internals.py"}:
        assert not private_names(file), file
        assert "from snakemake" not in file.read_text(), file


def test_snakemake_still_has_each_private_name():
    import argparse

    from snakemake import api, dag, iocontainers, jobs, persistence, shell, sourcecache, workflow
    from snakemake.persistence import file

    modules = (argparse, api, dag, iocontainers, jobs, persistence, file, shell, sourcecache, workflow)
    source = "\n".join(map(inspect.getsource, modules))
    for name in private_names(PACKAGE / "internals.py") - {"_stock_cache"}:
        assert f".{name}" in source or f"def {name}(" in source, name


def test_the_members_that_are_replaced_exist():
    from snakemake import cli, dag, workflow

    for name in ("update_needrun", "update_conda_envs", "update_container_imgs", "check_directory_outputs"):
        assert f"self.{name}(" in inspect.getsource(dag.DAG.init)
    assert "get_argument_parser(" in inspect.getsource(cli.parse_args)
    assert "get_profile_dir(" in inspect.getsource(cli.get_argument_parser)
    assert " parse(" in inspect.getsource(workflow.Workflow.include)


def test_every_flag_that_we_name_is_one_of_snakemakes():
    from contrib.snakefiles import options

    named = options._CARRIED_OUT | options._ALWAYS_SO | options._RUN_NO_JOB | options._INSTEAD.keys()
    assert named <= vars(options.read([])).keys()
