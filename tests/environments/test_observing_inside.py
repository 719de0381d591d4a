"""A project's files that a command reads inside a container count. The image's and the engine's own do not."""

import pytest

from contrib.engine.state.journal import Journal
from contrib.engine.tracking import uses

pytestmark = pytest.mark.server


def test_an_undeclared_file_read_in_a_container_counts(flow, project, engine, images):
    flow.define(f"""
        class Show(Step):
            container = {images["TEST_SIF" if engine == "apptainer" else "TEST_IMAGE"]!r}

            def run(self):
                self.shell("cat /etc/passwd > /dev/null; cat $(cat which) > {{output}}")
    """)
    project.write("which", "table")
    for value in "12":
        project.write("table", value)
        flow.run("Show")
        assert project.read("out/Show") == value
    assert flow.ran("Show") == set()
    journal = Journal(str(project / ".greenpipe"))
    files = {name for kind, name, _ in uses.listed(journal, journal.records["Show()"]) if kind == "file"}
    assert files == {"which", "table"}
