"""Everyday habits that staging, warm processes and clean-ups must not turn into lost files or wrong results."""

import pytest


def test_a_directory_output_keeps_what_no_task_made(flow):
    flow.define("""
        class Plots(Task):
            name = luigi.Parameter()

            def output(self):
                return directory("plots")

            def run(self):
                self.shell("touch {output}/{name}")
    """)
    project = flow.project
    project.write("plots/sub/notes", "mine")
    assert "They are now in plots.kept-" in flow.run("Plots", "--name", "a").stderr
    flow.run("Plots", "--name", "b")
    assert [file.read_text() for file in project.path.glob("plots.kept-*/**/*") if file.is_file()] == ["mine"]
    assert [file.name for file in (project / "plots").iterdir()] == ["b"]


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ("luigi.LocalTarget('data/raw')", "would replace its own input data/raw"),
        ("directory('data')", "would replace its own input data/raw"),
        ("[directory('parts'), luigi.LocalTarget('parts/a/b')]", "writes inside parts"),
        ("[luigi.LocalTarget('parts/a/b'), directory('parts')]", "writes inside parts"),
    ],
)
def test_outputs_that_overlap_are_refused_before_any_work(flow, outputs, message):
    flow.define(
        f"class Bad(Task):\n  def requires(self): return File('data/raw')\n  def output(self): return {outputs}"
    )
    flow.project.write("data/raw", "mine")
    assert message in flow.run("Bad", ok=False).stderr


def test_moving_or_linking_an_input(flow):
    flow.define("""
        class Make(Task):
            how = luigi.Parameter()

            def output(self):
                return temporary(f"made-{self.how}")

            def run(self):
                write(self.output(), "data")

        class Take(Step):
            how = luigi.Parameter()

            def requires(self):
                return File("raw") if self.how == "steal" else Make(self.how)

            def run(self):
                self.shell("ln -sr {input} {output}" if self.how == "link" else "mv {input} {output}")
    """)
    for how in ("move", "link"):
        flow.run("Take", "--how", how)
        assert flow.project.read(f"out/Take-{how}") == "data"
        assert not (flow.project / f"made-{how}").exists()
    flow.project.write("raw", "only copy")
    assert "raw went while" in flow.run("Take", "--how", "steal", ok=False).stderr
    assert [file.read_text() for file in flow.project.path.glob("out/*.kept-*")] == ["only copy"]


def test_late_writers_sidecars_and_lists_of_files(flow):
    flow.define("""
        class Make(Task):
            def output(self):
                names = {name: luigi.LocalTarget(f"out/{name}") for name in ("late", "now", "list")}
                return names | {"parts": directory("out/parts")}

            def run(self):
                self.shell("echo x | tee >(sleep 0.5; cat > {output.late}) > {output.now}")
                self.shell("sleep 600 & touch {output.now}.bai {output.parts}/1; ls {output.parts}/* > {output.list}")
    """)
    flow.run("Make")
    assert flow.project.read("out/late") == "x\n"
    assert flow.project.read("out/list") == "out/parts/1\n"
    assert (flow.project / "out/now.bai").exists()


def test_a_failed_plain_task_leaves_others_files_in_its_folder(flow):
    flow.define("""
        class Inner(Step):
            def run(self):
                write(self.output(), "kept")

        class Outer(luigi.Task):
            def output(self):
                return luigi.LocalTarget("out")

            def run(self):
                yield Inner()
                raise ValueError
    """)
    flow.run("Outer", ok=False)
    assert flow.project.read("out/Inner") == "kept"
    assert "may be partial" in flow.run("Outer", ok=False).stderr


def test_tasks_in_a_warm_process_start_alike_and_seeds_repeat(flow):
    flow.define("""
        import random

        random.seed(1)
        SEEN = []

        class Draw(Step):
            index = luigi.IntParameter()

            def run(self):
                SEEN.append(self.index)
                write(self.output(), f"{len(SEEN)} {random.random()}")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Draw(0), Draw(1)]

            def run(self):
                trace([read(target) for target in self.input()])
    """)
    flow.run("All", "--workers", 1)
    drawn = [flow.project.read(f"out/Draw-{index}") for index in (0, 1)]
    assert drawn[0] != drawn[1]
    assert [text.split()[0] for text in drawn] == ["1", "1"]
    (flow.project / "out/Draw-1").unlink()
    flow.run("All")
    assert flow.trace() == [str(drawn)] * 2


def test_figures_do_not_leak_into_the_next_task(flow):
    flow.define("""
        class Plot(Step):
            index = luigi.IntParameter()

            def run(self):
                import matplotlib.pyplot as plt

                plt.plot([1, 2])
                trace((len(plt.gca().lines), plt.rcParams["font.size"]))
                plt.rcParams["font.size"] += self.index == 1
                write(self.output(), "")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Plot(index) for index in range(3)]
    """)
    flow.run("All", "--workers", 1)
    assert flow.trace() == ["(1, 10.0)"] * 3


PLAIN = """
    class Ours(Step):
        def requires(self):
            return File("raw")

        def run(self):
            write(self.output(), read(self.input()))

    class Middle(luigi.Task):
        def output(self):
            return luigi.LocalTarget(self.task_family)

        def requires(self):
            return Ours()

        def run(self):
            write(self.output(), read(self.input()))

    class Last(Middle):
        def requires(self):
            return Middle()

    class Yielding(Middle):
        def requires(self):
            return []

        def run(self):
            write(self.output(), read((yield Ours())))
"""


@pytest.mark.slow
@pytest.mark.parametrize("root", ["Last", "Yielding"])
def test_a_plain_task_hides_nothing_behind_a_yield_or_a_removed_intermediate(flow, root):
    flow.define(PLAIN)
    flow.project.write("raw", "old")
    flow.run(root)
    (flow.project / "Middle").unlink(missing_ok=True)
    assert flow.ran(root) == set()
    flow.project.write("raw", "new")
    assert f"Remove {root} and run again" in flow.run(root, ok=False).stderr
    (flow.project / root).unlink()
    flow.run(root)
    assert flow.project.read(root) == "new"


def test_a_new_empty_folder_in_an_input_is_a_change(flow):
    flow.define("""
        class Count(Step):
            code = luigi.Parameter(default="DE")
            check = luigi.Parameter(default="no")

            def requires(self):
                return File("runs")

            def run(self):
                write(self.output(), len(os.listdir("runs")))
    """)
    for count in (1, 2):
        (flow.project / f"runs/{count}").mkdir(parents=True)
        flow.run("Count")
        assert flow.project.read("out/Count-DE-no") == str(count)


@pytest.mark.slow
def test_tasks_that_cannot_be_told_apart_and_a_run_inside_its_own_run(flow):
    flow.define("""
        class Twin(Step):
            name = luigi.Parameter(significant=False)

        class Both(luigi.WrapperTask):
            def requires(self):
                return [Twin("a"), Twin("b")]

        class Nested(Step):
            def run(self):
                self.shell("luigi --module flow Nested")
    """)
    assert "Two tasks with different outputs are both Twin()" in flow.run("Both", ok=False).stderr
    assert "Use `yield`" in flow.run("Nested", ok=False).stderr
