"""Imports run one way, and starting stays light."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["contrib.errors", "contrib.query_section"],
    ["contrib.engine"],
    ["contrib.clusters"],
    ["contrib.storage"],
    ["contrib.environments", "contrib.watch", "contrib.starter"],
    ["contrib.query", "contrib.launch"],
    ["contrib.public"],
    ["contrib.repos"],
    ["contrib.cli"],
    ["tasks.hep", "tasks.climate", "tasks.metagenomics", "tasks.query"],
    ["tasks.rebuild"],
]
"""A part imports only from the layers before its own."""
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (".".join((start + alias.name).split(".")[:2]) for alias in node.names)


def test_imports_run_one_way():
    wrong = set()
    for file in (*ROOT.glob("contrib/**/*.py"), *ROOT.glob("tasks/**/*.py")):
        part = ".".join(file.relative_to(ROOT).with_suffix("").parts[:2])
        for other in imported(file) if not part.endswith("__init__") else ():
            if other != part and LEVEL.get(other, -1) >= LEVEL[part]:
                wrong.add(f"{file.relative_to(ROOT)} imports {other}")
    assert not wrong


def test_importing_tasks_loads_no_heavy_library():
    loaded = subprocess.check_output([sys.executable, "-c", "import sys, tasks; print(*sys.modules)"], text=True)
    heavy = {"numpy", "pyarrow", "dask", "matplotlib", "fsspec", "paramiko", "rich", "apprise", "uproot", "jinja2"}
    assert not heavy & set(loaded.split())
