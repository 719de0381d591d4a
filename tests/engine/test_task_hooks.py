"""What a front end such as contrib.snakefiles may ask of the engine, shown on ordinary tasks."""

import pytest

FLOW = """
    import os
    import luigi
    from contrib import Task, temporary
    from contrib.engine.planning.tracked_task import Deciding

    class Names(Task):
        def output(self):
            return [luigi.LocalTarget("names"), temporary("bulk")]

        def run(self):
            self.shell("cat wanted > {output[0]}; touch {output[1]}")

    class Part(Task):
        name = luigi.Parameter()
        retries = 1

        @property
        def cpus(self):
            return self.attempt

        def output(self):
            return luigi.LocalTarget(self.name + ".part")

        def run(self):
            self.shell("test {cpus} = 2; echo {name} > {output}")

    class Join(Deciding, Task):
        _names = None

        def requires(self):
            return [Names()] if self._names is None else [Part(name) for name in self._names]

        def deciders(self):
            return [Names()] if self._names is None else []

        def decide(self):
            self._names = open("names").read().split()

        def output(self):
            return luigi.LocalTarget("joined")

        def run(self):
            self.shell("cat *.part > {output}")

    class Count(Task):
        reads_only = frozenset(["names"])

        def requires(self):
            return Names()

        def reasons_to_run(self):
            return ["asked to"] if os.path.exists("again") else []

        def output(self):
            return luigi.LocalTarget("count")

        def run(self):
            self.shell("wc -w < names > {output}")
"""


@pytest.mark.slow
def test_late_requirements_a_growing_request_and_a_reader_of_one_output(project):
    project.write("flow.py", FLOW)
    project.write("wanted", "a b\n")
    ran = project.ran("Join", "--workers", "2", module="flow")
    assert ran == {"Names()", "Part(name=a)", "Part(name=b)", "Join()"}
    assert project.read("joined") == "a\nb\n"
    assert not (project / "bulk").exists()

    assert project.ran("Count", module="flow") == {"Count()"}
    (project / "again").mkdir()
    assert "asked to" in project.greenpipe("why", "--module", "flow", "Count").text
