"""Tasks are observed in cluster jobs as they are locally."""

import pytest

pytestmark = pytest.mark.server


@pytest.mark.parametrize("way", ["slurm", "htcondor", "ssh"])
def test_an_undeclared_file_and_variable_count(on, way):
    flow = on(way)
    flow.define("""
        class Show(Step):
            def run(self):
                self.shell("echo $K | cat $(cat which) - > {output}")
    """)
    flow.project.write("which", "table")
    for table, variable in ["11", "21"]:
        flow.project.write("table", table)
        flow.project.env["K"] = variable
        assert "cannot be fully observed" not in flow.run("Show").stderr
        assert flow.project.read("out/Show") == f"{table}{variable}\n"
    assert flow.ran("Show") == set()
    flow.project.env["K"] = "2"
    assert "variable K changed" in flow.run("Show", "--dry-run").stdout
