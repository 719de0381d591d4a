"""Inputs that a task gets in bulk: through a wrapper, or from one task with very many outputs."""

import pytest

PARTS = """
    COUNT = int(os.environ.get("COUNT", 40))

    class Split(Task):
        def requires(self):
            return File("in")

        def output(self):
            kind = temporary if os.environ.get("TEMPORARY") else luigi.LocalTarget
            return [kind(f"parts/{index}.yml") for index in range(COUNT)]

        def run(self):
            for index, target in enumerate(self.output()):
                write(target, f"word: {read(self.input()).split()[0]}{index}")

    class Use(Step):
        index = luigi.IntParameter()

        def requires(self):
            return {"parts": Split()}

        def run(self):
            parts = self.input()["parts"]
            write(self.output(), load_config(parts.pop(self.index).path)["word"])

    class All(luigi.WrapperTask):
        def requires(self):
            return [Use(index) for index in range(COUNT)]
"""


@pytest.mark.slow
def test_readers_of_many_outputs_rerun_when_one_changes_and_not_otherwise(flow):
    project = flow.project
    flow.define(PARTS)
    project.write("in", "a")
    assert len(flow.ran("All")) == 41
    assert [project.read(f"out/Use-{index}") for index in range(40)] == [f"a{index}" for index in range(40)]
    project.write("in", "a and a comment")
    assert flow.ran("All") == {"Split()"}
    project.write("parts/7.yml", "word: edited")
    assert flow.ran("All") == {"Split()"}
    project.write("in", "b")
    assert len(flow.ran("All")) == 41
    assert project.read("out/Use-39") == "b39"


@pytest.mark.slow
def test_many_temporary_config_files_cause_no_rerun_once_gone(flow):
    flow.project.env["TEMPORARY"] = "1"
    flow.define(PARTS)
    flow.project.write("in", "a")
    flow.run("All")
    assert not list(flow.project.path.glob("parts/*"))
    assert flow.ran("All") == set()
    (flow.project / "out/Use-3").unlink()
    assert flow.ran("All") == {"Split()", "Use(index=3)"}


@pytest.mark.slow
def test_the_journal_grows_in_step_with_the_outputs(flow):
    flow.define(PARTS)
    flow.project.write("in", "a")
    sizes, journal = [], flow.project / ".greenpipe/journal"
    for count in (50, 200):
        flow.project.env["COUNT"] = str(count)
        journal.unlink(missing_ok=True)
        flow.run("All")
        sizes.append(journal.stat().st_size)
    assert sizes[1] < 5 * sizes[0]


WRAPPED = """
    class Samples(luigi.WrapperTask):
        def requires(self):
            return [File(f"raw/{name}") for name in sorted(os.listdir("raw"))]

    class Names(Step):
        def requires(self):
            return Samples()

        def run(self):
            self.shell("echo {files} > {output}", files=Samples().input())

    class Move(Names):
        def run(self):
            self.shell("mv raw/a {output}; false")
"""


def test_the_temporary_members_of_a_wrapper_are_made_once_for_the_readers_that_need_them(flow):
    flow.define("""
    class Part(Step):
        index = luigi.IntParameter()

        def output(self):
            return temporary(super().output())

        def run(self):
            write(self.output(), self.index)

    class Parts(luigi.WrapperTask):
        def requires(self):
            return [Part(0), Part(1)]

    class Join(Step):
        index = luigi.IntParameter()

        def requires(self):
            return Parts()

        def run(self):
            self.shell("cat {files} > {output}", files=Parts().input())

    class All(luigi.WrapperTask):
        def requires(self):
            return [Join(index) for index in range(4)]
    """)
    flow.run("All")
    for index in (1, 2):
        (flow.project / f"out/Join-{index}").unlink()
    assert flow.ran("All") == {"Part(index=0)", "Part(index=1)", "Join(index=1)", "Join(index=2)"}
    assert {path.name: path.read_text() for path in flow.project.path.glob("out/*")} == {
        f"Join-{index}": "01" for index in range(4)
    }
    assert flow.ran("All") == set()


def test_renaming_a_member_of_a_wrapper_reruns_its_reader(flow):
    flow.define(WRAPPED)
    flow.project.write("raw/a", "the same")
    flow.run("Names")
    (flow.project / "raw/a").rename(flow.project / "raw/b")
    flow.run("Names")
    assert flow.project.read("out/Names") == "raw/b\n"


def test_a_member_of_a_wrapper_that_a_failed_task_had_moved_is_kept(flow):
    flow.define(WRAPPED)
    flow.project.write("raw/a", "the only copy")
    flow.run("Move", ok=False)
    assert [path.read_text() for path in flow.project.path.glob("out/Move.kept-*")] == ["the only copy"]


def test_a_glob_that_loses_a_match_during_the_run_is_not_taken_for_the_whole(flow):
    flow.define(
        """
    class Each(Step):
        name = luigi.Parameter()

        def run(self):
            write(self.output(), self.name)
            if self.name == "b" and os.path.exists("lose"):
                os.unlink("raw/b")

    class Both(Step):
        def requires(self):
            return contrib.matching(Each, "raw/{name}")

        def run(self):
            self.shell("cat {input} > {output}")
    """
    )
    for name in ("raw/a", "raw/b", "lose"):
        flow.project.write(name, "")
    assert "gives 1 tasks, and gave 2" in flow.run("Both", ok=False).stderr
    flow.project.write("raw/b", "")
    flow.run("Both")
    assert flow.project.read("out/Both") == "ab"
