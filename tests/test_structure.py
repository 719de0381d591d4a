"""Imports run one way, the analyses use only public names, and starting stays light."""

import ast
import configparser
import graphlib
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENGINE = ["base", "state", "outputs", "tracking", "observing", "worker", "planning", "display", "scheduler", "run"]
LAYERS = [
    ["contrib.errors", "contrib.digests", "contrib.text", "contrib.machine_code", "contrib.sections"],
    ["contrib.account", "contrib.files", "contrib.shipped_tasks"],
    *([f"contrib.engine.{group}"] for group in ENGINE),
    ["contrib.engine"],
    ["contrib.clusters.settings", "contrib.stamps"],
    ["contrib.clusters.plugin"],
    ["contrib.clusters.local"],
    ["contrib.clusters.batch"],
    ["contrib.clusters.dask"],
    ["contrib.clusters"],
    ["contrib.storage", "contrib.erasure"],
    ["contrib.environments", "contrib.watch", "contrib.starter"],
    ["contrib.run_settings"],
    ["contrib.query", "contrib.launch"],
    ["contrib.public"],
    ["contrib.repos"],
    ["contrib.snakefiles"],
    ["contrib.cli"],
    ["tasks.hep", "tasks.climate", "tasks.metagenomics", "tasks.query"],
    ["tasks.rebuild"],
]
"""A part imports only from the layers before its own."""
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
PUBLIC = {
    "contrib",
    "contrib.clusters.dask",
    "contrib.environments.containers",
    "contrib.erasure",
    "contrib.files",
    "contrib.query.syntax",
    "contrib.machine_code",
    "contrib.query",
    "contrib.query.expression",
    "contrib.query.root_writer",
    "contrib.query.tables",
    "contrib.query.task",
    "contrib.repos",
    "contrib.stamps",
    "contrib.storage",
    "contrib.storage.access",
}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (*ROOT.glob("contrib/**/*.py"), *ROOT.glob("tasks/**/*.py"))
}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in FILES else node.module


IMPORTS = {module: set(imported(file)) for module, file in FILES.items()}


def part_of(module):
    while module and module not in LEVEL:
        module = module.rpartition(".")[0]
    return module


def test_imports_run_one_way():
    wrong = set()
    for module in IMPORTS.keys() - {"contrib", "tasks"}:
        part = part_of(module)
        assert part, f"{module} is in no layer"
        for other in map(part_of, IMPORTS[module]):
            if other != part and LEVEL.get(other, -1) >= LEVEL[part]:
                wrong.add(f"{module} imports {other}")
    assert not wrong


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: (others & FILES.keys()) - {module} for module, others in IMPORTS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_the_analyses_use_only_public_modules():
    used = {other for module in IMPORTS if module.startswith("tasks") for other in IMPORTS[module]}
    assert {other for other in used if other.startswith("contrib")} <= PUBLIC


def test_the_physics_knows_no_task():
    for module in (module for module in IMPORTS if module.startswith(("tasks.hep.physics", "tasks.hep.fitter"))):
        assert "luigi" not in IMPORTS[module], module


def test_the_engine_names_no_later_part():
    later = re.compile(r"""["'](tasks|notify|dask|contrib\.(query|repos|storage|watch|clusters|environments))\b""")
    assert not [module for module, file in FILES.items() if ".engine" in module and later.search(file.read_text())]


def test_every_library_that_is_imported_is_declared():
    def normal(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = [text for name, text in setup["options.extras_require"].items() if name != "dev"]
    lines = "\n".join([setup["options"]["install_requires"], *extras]).split("\n")
    declared = {normal(line) for line in lines if line} | {"distributed"}  # through dask[distributed]
    providers = importlib.metadata.packages_distributions()
    tops = {other.partition(".")[0] for others in IMPORTS.values() for other in others}
    for top in tops - sys.stdlib_module_names - {"contrib", "tasks", "IPython"}:  # only a notebook, which has it
        assert declared & set(map(normal, providers.get(top, [top]))), top


def test_importing_tasks_loads_no_heavy_library():
    loaded = subprocess.check_output([sys.executable, "-c", "import sys, tasks; print(*sys.modules)"], text=True)
    heavy = {"numpy", "pyarrow", "dask", "matplotlib", "fsspec", "paramiko", "rich", "apprise", "uproot", "jinja2"}
    assert not heavy & set(loaded.split())
