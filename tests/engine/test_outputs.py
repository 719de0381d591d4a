"""Temporary, protected and directory outputs, memoised items, and what counts as a changed file."""

import os

import pytest

TEMPORARY = """
    class Big(Task):
        def requires(self):
            return File("in")

        def output(self):
            return temporary("big")

        def run(self):
            write(self.output(), read(self.input()))

    class Bigger(Big):
        def requires(self):
            return Big()

        def output(self):
            return temporary("bigger")

    class Use(Step):
        index = luigi.IntParameter()

        def requires(self):
            return Bigger()

        def run(self):
            assert not os.path.exists(f"break{self.index}")
            write(self.output(), read(self.input()))

    class All(luigi.WrapperTask):
        def requires(self):
            return [Use(0), Use(1)]
"""


@pytest.mark.slow
def test_temporary_outputs_go_and_come_back_only_when_needed(flow):
    project = flow.project
    flow.define(TEMPORARY)
    project.write("in", "a")
    project.write("break1", "")
    flow.run("All", ok=False)
    assert not (project / "big").exists()
    assert (project / "bigger").exists()
    (project / "break1").unlink()
    assert flow.ran("All") == {"Use(index=1)"}
    assert not (project / "bigger").exists()
    assert flow.ran("All") == set()
    (project / "out/Use-0").unlink()
    assert flow.ran("All") == {"Big()", "Bigger()", "Use(index=0)"}
    assert not (project / "big").exists()
    assert not (project / "bigger").exists()
    project.write("in", "b")
    flow.run("All")
    assert project.read("out/Use-0") == project.read("out/Use-1") == "b"
    flow.run("Bigger")
    assert project.read("bigger") == "b"


def test_a_temporary_output_that_comes_back_different_reruns_its_other_readers(flow):
    flow.define(TEMPORARY.replace("write(self.output(), read(self.input()))", "write(self.output(), time.time())", 1))
    flow.project.write("in", "a")
    flow.run("All")
    (flow.project / "out/Use-0").unlink()
    flow.run("All")
    assert flow.project.read("out/Use-0") == flow.project.read("out/Use-1")
    assert flow.ran("All") == set()
    assert not (flow.project / "bigger").exists()


@pytest.mark.slow
def test_protected_outputs_are_replaced_only_on_request(flow):
    project = flow.project
    flow.define("""
        class Up(Step):
            def requires(self):
                return File("in")

            def run(self):
                write(self.output(), read(self.input()))

        class Model(Up):
            def requires(self):
                return Up()

            def output(self):
                return protected("model")
    """)
    project.write("in", "a")
    flow.run("Model")
    assert not (project / "model").stat().st_mode & 0o222
    assert flow.ran("Model", "--force-all", ok=False) == set()
    assert "--replace-protected" in project.last.stderr
    project.write("in", "b")
    assert flow.ran("Model", ok=False) == {"Up()"}
    assert project.read("model") == "a"
    flow.run("Model", "--replace-protected")
    assert project.read("model") == "b"


@pytest.mark.slow
def test_an_absolute_link_from_one_output_to_another_stays_true(flow):
    flow.define("""
        class Both(Task):
            def output(self):
                return [luigi.LocalTarget("out/real"), luigi.LocalTarget("out/link")]

            def run(self):
                write(self.output()[0], "text")
                os.symlink(os.path.abspath(self.output()[0].path), self.output()[1].path)
    """)
    flow.run("Both")
    assert flow.project.read("out/link") == "text"


def test_directories_markers_and_links(flow):
    project = flow.project
    flow.define("""
        class Split(Task):
            def requires(self):
                return File("in")

            def output(self):
                link = luigi.LocalTarget("a/link")
                return {"parts": directory("deep/parts"), "done": marker("split.done"), "link": link}

            def run(self):
                self.shell("for word in $(cat {input}); do echo $word > {output.parts}/$word; done")
                self.shell("ln -sr {input} {output.link}")
    """)
    project.write("in", "a b")
    flow.run("Split")
    project.write("in", "b c")
    flow.run("Split")
    assert sorted(os.listdir(project / "deep/parts")) == ["b", "c"]
    assert project.read("a/link") == "b c"
    assert (project / "split.done").exists()
    assert flow.ran("Split") == set()
    project.write("deep/parts/c", "altered")
    assert flow.ran("Split") == {"Split()"}


@pytest.mark.slow
def test_a_change_that_keeps_size_and_mtime_is_seen_and_a_moved_project_stays_fresh(flow):
    project = flow.project
    flow.define(TEMPORARY)
    before = project.write("in", "a").stat()
    flow.run("All")
    flow.run("All")
    project.write("in", "b")
    os.utime(project / "in", ns=(before.st_atime_ns, before.st_mtime_ns))
    flow.run("All")
    assert project.read("out/Use-0") == "b"
    project.path = project.path.rename(project.path.with_name("moved é"))
    project.env["PYTHONPATH"] = str(project.path)
    assert flow.ran("All") == set()


def test_bulk_inputs_are_known_by_their_stat_and_never_read(flow):
    flow.define("""
        class Size(Step):
            def requires(self):
                return File("huge")

            def run(self):
                write(self.output(), os.path.getsize(self.input().path))
    """)
    for size in (1 << 40, 1 << 39):  # sparse: reading either would take minutes
        os.truncate(flow.project.write("huge", ""), size)
        assert flow.ran("Size") == {"Size()"}
    assert flow.ran("Size") == set()


@pytest.mark.slow
def test_memoised_items_are_computed_only_when_stale(flow):
    project = flow.project
    flow.define("""
        class Sum(Step):
            def requires(self):
                return File("items")

            def run(self):
                def compute(names):
                    trace(" ".join(sorted(names)))
                    factor = load_config("c.yml")["factor"]
                    return [(name, b"%d" % (factor * int(Path("items", name).read_text()))) for name in names]

                stamps = {path.name: path.read_text() for path in Path("items").iterdir()}
                write(self.output(), sum(map(int, self.memoise(stamps, compute).values())))
    """)
    steps = [
        ({"c.yml": "factor: 1", "items/a": "1", "items/b": "2", "items/c": "4"}, "7"),
        ({"items/b": "8"}, "13"),
        ({"items/c": None}, "9"),
        ({"c.yml": "factor: 2"}, "18"),
    ]
    for files, total in steps:
        for name, text in files.items():
            project.write(name, text) if text else (project / name).unlink()
        flow.run("Sum")
        assert project.read("out/Sum") == total
    assert flow.trace() == ["a b c", "b", "a b"]


def test_the_items_of_a_replaced_result_are_not_reused_after_a_restore(flow):
    flow.define("""
        class Scaled(Step):
            def run(self):
                def compute(names):
                    return [(name, os.environ["SCALE"].encode()) for name in names]

                items = self.memoise(dict.fromkeys(Path("names").read_text().split(), ""), compute)
                write(self.output(), b"".join(items.values()).decode())
    """)
    for scale, names in ("A", "one"), ("B", "one"), ("A", "one"), ("A", "one two"):
        flow.project.env["SCALE"] = scale
        flow.project.write("names", names)
        flow.run("Scaled")
        assert flow.project.read("out/Scaled") == scale * len(names.split())


def test_generators_inside_requires_and_output_keep_their_groups(flow):
    flow.define("""
        class Groups(Task):
            def requires(self):
                return {"signal": (File(name) for name in "a"), "background": map(File, "bc")}

            def output(self):
                return {group: (luigi.LocalTarget(name) for name in [group]) for group in ("signal", "background")}

            def run(self):
                for group, (target,) in self.output().items():
                    write(target, "".join(map(read, self.input()[group])))
    """)
    for name in "abc":
        flow.project.write(name, name)
    flow.run("Groups")
    assert (flow.project.read("signal"), flow.project.read("background")) == ("a", "bc")


def test_existing_outputs_can_be_accepted(flow):
    flow.define(TEMPORARY.replace("temporary(", "luigi.LocalTarget("))
    for name in ("in", "big", "bigger", "out/Use-0"):
        flow.project.write(name, "old")
    flow.run("All", "--accept-existing")
    assert [key for key, (_, started) in flow.project.successes().items() if started] == ["Use(index=1)"]
    assert flow.ran("All") == set()
    flow.project.write("in", "new")
    assert len(flow.ran("All")) == 4


@pytest.mark.slow
def test_force_and_until(flow):
    flow.define(TEMPORARY.replace("temporary(", "luigi.LocalTarget("))
    flow.project.write("in", "a")
    assert flow.ran("All", "--until", "Bigger") == {"Big()", "Bigger()"}
    flow.run("All")
    assert flow.ran("All", "--force-from", "Bigger") == {"Bigger()", "Use(index=0)", "Use(index=1)"}
    assert flow.ran("All", "--force-all", "--until", "Big") == {"Big()"}
    assert len(flow.ran("All", "--force-all")) == 4


def test_a_dry_run_changes_nothing(flow):
    flow.define(TEMPORARY)
    flow.project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    flow.project.write("in", "a")
    assert "4 tasks would run" in flow.run("All", "--dry-run").stdout
    assert sorted(os.listdir(flow.project.path)) == ["flow.py", "in"]


def test_paths_move_everything(flow):
    flow.define(TEMPORARY)
    flow.project.write("in", "a")
    flow.project.write("luigi.cfg", "[paths]\nlogs = far/logs\nstate = far/state\n")
    flow.run("All")
    assert sorted(os.listdir(flow.project / "far")) == ["logs", "state"]
    assert not (flow.project / ".greenpipe").exists()


def test_existing_results_are_accepted_for_good_with_their_temporary_sources_gone(flow):
    project = flow.project
    flow.define(TEMPORARY)
    for name in ("in", "out/Use-0", "out/Use-1"):
        project.write(name, "a")
    assert "Nothing to do" in flow.run("All", "--accept-existing").text
    assert "Nothing to do" in flow.run("All").text
    project.write("in", "b")
    flow.run("All")
    assert project.read("out/Use-0") == project.read("out/Use-1") == "b"


LINKED = """
    class Link(Task):
        def requires(self):
            return File("in")

        def output(self):
            return protected("link")

        def run(self):
            self.shell("ln {input} {output}")

    class Nowhere(Task):
        def run(self):
            self.shell("echo {output}/x")
"""


def test_protecting_a_hard_link_leaves_the_input_writable_and_a_refusal_marks_nothing(flow):
    flow.define(LINKED)
    mode = flow.project.write("in", "a").stat().st_mode
    flow.run("Link")
    assert (flow.project / "in").stat().st_mode == mode
    assert "is protected" in flow.run("Link", "--force-all", ok=False).stderr
    assert not (flow.project / "link.STALE").exists()


def test_a_command_cannot_name_an_output_that_the_task_lacks(flow):
    flow.define(LINKED)
    assert "has no output()" in flow.run("Nowhere", ok=False).stderr
