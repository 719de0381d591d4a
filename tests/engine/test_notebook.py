"""Tasks that are defined in the cells of a real Jupyter kernel."""

import sys

import pytest

NOTEBOOK = r'''
import nbclient, nbformat

IMPORTS = "import luigi, math, helper\nfrom pathlib import Path\nfrom contrib import Task"
FUNCTION = "def scale(x):\n    return x * FACTOR + helper.offset()"
CLASS = """
class Make(Task):
    size = luigi.IntParameter(default=1)
    memory = "1GB"

    def output(self):
        return luigi.LocalTarget("made")

    def run(self):
        with open("trace", "a") as file:
            file.write("x")
        Path(self.output().path).write_text(str(math.floor(scale(self.size))))
"""


def build(value, runs):
    check = f"assert (Path('made').read_text(), len(Path('trace').read_text())) == ('{value}', {runs})"
    return "assert luigi.build([Make()], local_scheduler=True)\n" + check


cells = [
    *(IMPORTS, "FACTOR = 2", FUNCTION, CLASS, build(2, 1), build(2, 1)),
    *("unused = 1", CLASS.replace("1GB", "2GB").replace("def run(self):", "def run(self):  # a comment"), build(2, 1)),
    *("FACTOR = 3", build(3, 2)),
    *(FUNCTION.replace("x * FACTOR", "x * FACTOR + 1"), build(4, 3)),
    *("Path('luigi.cfg').write_text('[Make]\\nsize = 2')", build(7, 4)),
    "Path('helper.py').write_text('def offset(): return 100')",
    *("import importlib; importlib.reload(helper)", build(107, 5)),
]
after_a_restart = [IMPORTS, "FACTOR = 3", FUNCTION.replace("x * FACTOR", "x * FACTOR + 1"), CLASS, build(107, 5)]
for texts in (cells, after_a_restart):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in texts])
    nbclient.NotebookClient(notebook, timeout=300).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.outputs]
    print([data.get("text/html") for data in shown])
'''


@pytest.mark.slow
def test_a_task_in_a_cell_reruns_exactly_when_it_changes_and_shows_its_progress(project):
    project.env |= {"IPYTHONDIR": f"{project.path}.ipython", "JUPYTER_RUNTIME_DIR": f"{project.path}.jupyter"}
    project.write("helper.py", "def offset():\n    return 0\n")
    project.write("drive.py", NOTEBOOK)
    assert "1 ran" in project.run(sys.executable, "drive.py").stdout
