"""Checkpoints: dependencies that are found while running."""

import pytest

CHECKPOINT = """
    class Split(Task):
        def requires(self):
            return File("in")

        def output(self):
            return directory("parts")

        def run(self):
            for word in read(self.input()).split():
                Path(self.output().path, word).write_text(word)

    class Part(Step):
        name = luigi.Parameter()
        times = luigi.IntParameter(default=1)

        def requires(self):
            return File(f"parts/{self.name}")

        def run(self):
            assert self.name != "bad"
            write(self.output(), self.times * read(self.input()).upper())

    class Join(Step):
        def requires(self):
            return Split()

        def run(self):
            trace("before")
            parts = []
            for name in sorted(os.listdir(self.input().path)):
                parts.append((yield Part(name)))
            write(self.output(), "".join(map(read, parts)))
"""


@pytest.fixture
def checkpoint(flow):
    flow.define(CHECKPOINT)
    flow.project.write("in", "a b c")
    return flow


def test_the_work_before_a_yield_is_done_once(checkpoint):
    checkpoint.run("Join", "--workers", 1)
    assert checkpoint.project.read("out/Join") == "ABC"
    assert checkpoint.trace() == ["before"]


@pytest.mark.slow
def test_yielded_tasks_take_part_in_freshness(checkpoint):
    project = checkpoint.project
    checkpoint.run("Join")
    assert checkpoint.ran("Join") == set()
    (project / "out/Part-b-1").unlink()
    assert "out/Part-b-1 is missing" in checkpoint.run("Join", "--dry-run").stdout
    assert checkpoint.ran("Join") == {"Part(name=b, times=1)"}
    project.write("in", "a c d")
    assert checkpoint.ran("Join") == {"Split()", "Part(name=d, times=1)", "Join()"}
    project.edit("flow.py", ".upper()", ".lower()")
    checkpoint.run("Join")
    assert project.read("out/Join") == "acd"
    checkpoint.run("Join", "--Part-times", 2)
    assert project.read("out/Join") == "aaccdd"
    assert len(checkpoint.ran("Join", "--Part-times", 2, "--force-from", "Part")) == 4
    assert "name=d" in project.greenpipe("graph", "--module", "flow", "Join", "--Part-times", 2).stdout


def test_a_failed_dependency_ends_the_waiting_attempt(checkpoint):
    checkpoint.project.write("in", "a bad")
    assert "FAILED Part(name=bad" in checkpoint.run("Join", ok=False).stderr
    assert not checkpoint.staged()


def test_debug_mode_runs_in_one_process_with_a_working_breakpoint(checkpoint):
    project = checkpoint.project
    project.edit("flow.py", "        for word in", "        breakpoint()\n        for word in")
    with open(project.write("typed", "p 6 * 7\nc\n")) as typed:
        result = project.start("luigi", "--module", "flow", "Join", "--debug", stdin=typed).wait()
    assert "(Pdb) 42" in result.stdout
    assert project.read("out/Join") == "ABC"


@pytest.mark.slow
def test_more_waiting_attempts_than_processes_and_yielded_temporaries(flow):
    flow.define("""
        class Inner(Task):
            index = luigi.IntParameter()

            def output(self):
                return temporary(f"inner/{self.index}")

            def run(self):
                write(self.output(), self.index)

        class Outer(Step):
            index = luigi.IntParameter()

            def run(self):
                write(self.output(), read((yield Inner(self.index))))

        class All(luigi.WrapperTask):
            def requires(self):
                return [Outer(index) for index in range(110)]
    """)
    assert len(flow.ran("All")) == 220
    assert not list((flow.project / "inner").iterdir())
    assert flow.ran("All") == set()
    (flow.project / "out/Outer-7").unlink()
    assert flow.ran("All") == {"Inner(index=7)", "Outer(index=7)"}


def test_a_task_that_yields_its_own_consumer_fails_and_does_not_hang(flow):
    flow.define("""
        class Inner(Step):
            def run(self):
                yield Outer()

        class Outer(Step):
            def requires(self):
                return Inner()
    """)
    assert "in turn waits for it" in flow.run("Outer", ok=False).stderr


def test_a_new_file_that_matches_a_yielded_pattern_is_taken_up(flow):
    flow.define("""
        class Each(Step):
            name = luigi.Parameter()

            def run(self):
                write(self.output(), "")

        class Count(Step):
            def run(self):
                parts = yield contrib.matching(Each, "in/{name}.txt")
                write(self.output(), (len(parts), len(os.listdir("out"))))
    """)
    flow.project.write("in/a.txt", "")
    flow.run("Count")
    flow.project.write("in/b.txt", "")
    assert flow.ran("Count") == {"Each(name=b)", "Count()"}
    assert flow.project.read("out/Count") == "(2, 4)", "two parts, its last result and its own staging folder"
