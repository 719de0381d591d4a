"""Outputs at paths that a tool chooses, and attempts that move files which they did not make."""

import pytest

INDEX = """
    class Index(Task):
        def requires(self):
            return File("ref")

        def output(self):
            return contrib.in_place("ref.index")

        def run(self):
            self.shell("cat ref > ref.index")
            gate("half")
            assert "bad" not in read(self.input())
            self.shell("echo whole >> ref.index")
"""


@pytest.mark.slow
def test_the_last_good_result_comes_back_after_a_failure_and_after_a_kill(flow):
    project = flow.project
    flow.define(INDEX)
    project.write("ref", "one ")
    flow.run("Index")
    project.write("ref", "bad ")
    flow.run("Index", ok=False)
    assert project.read("ref.index") == "one whole\n"

    running = flow.start_and_hold("half", "Index")
    running.process.kill()
    running.wait(ok=False)
    flow.release("half")
    assert "ref.index is missing" in project.greenpipe("why", "--module", "flow", "Index").stdout
    flow.run("Index", ok=False)
    assert project.read("ref.index") == "one whole\n"
    project.write("ref", "two ")
    flow.run("Index")
    assert project.read("ref.index") == "two whole\n"
    assert not flow.staged()


def test_the_error_names_in_place(flow):
    flow.define(INDEX.replace("contrib.in_place", "luigi.LocalTarget"))
    flow.project.write("ref", "one")
    said = flow.run("Index", ok=False).stderr
    assert "it wrote ref.index directly" in said
    assert 'in_place("ref.index")' in said


MOVES = {
    "declared": ("mv {input}/* {output}/", "File('incoming')", True),
    "unobserved": ("mv {input}/* {output}/", "File('incoming')", False),
    "undeclared": ("mv incoming/* {output}/; false", "[]", True),
    "copied and removed": ("cp incoming/* {output}/; rm incoming/*; false", "[]", True),
    "into scratch": ("mv incoming/* {scratch}/; false", "[]", True),
    "killed": ("mv incoming/* {output}/; kill -9 $PPID", "[]", True),
    "and then run again": ("find incoming -type f -exec mv -t {output} {{}} +", "[]", True),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", MOVES)
def test_the_only_copy_of_moved_files_is_never_deleted(flow, way):
    command, required, observe = MOVES[way]
    flow.define(f"""
        class Sort(Task):
            observe = {observe}

            def requires(self):
                return {required}

            def output(self):
                return directory("sorted")

            def run(self):
                self.shell({command!r}, scratch=self.scratch())
    """)
    for name in "ab":
        flow.project.write(f"incoming/{name}.dat", "precious")
    flow.run("Sort", ok=None)
    flow.run("Sort", "--force-all", ok=None)
    flow.project.greenpipe("clean", "Sort", "--yes", ok=None)
    assert sorted(file.name for file in flow.project.path.rglob("*.dat")) == ["a.dat", "b.dat"]
    assert not flow.staged()
