"""Changes that must rerun a task although its text is the same, and changes that must not."""

import os
import shutil
import sqlite3

import pytest
from support.flow import Flow
from support.project import Project

from contrib import UserError, load_table


@pytest.mark.parametrize("change", ["FEATURES.remove(self.name)", "drop(FEATURES, self.name)", "Leave.seen.pop()"])
def test_one_tasks_change_to_a_global_does_not_reach_the_next(flow, change):
    flow.define(f"""
        FEATURES = ["a", "b", "c"]

        def drop(items, name):
            del items[items.index(name)]

        class Leave(Step):
            name = luigi.Parameter()
            seen = [1, 2, 3]

            def run(self):
                {change}
                write(self.output(), len(FEATURES) + len(self.seen))

        class All(luigi.WrapperTask):
            def requires(self):
                return [Leave(name) for name in "abc"]
    """)
    flow.run("All", "--workers", 1)
    assert [flow.project.read(f"out/Leave-{name}") for name in "abc"] == ["5"] * 3


@pytest.mark.slow
def test_a_librarys_object_and_a_setting_in_a_command_count_by_value(flow):
    flow.define("""
        import collections

        WINDOW = collections.deque(maxlen=int(os.environ["N"]))

        class Show(Step):
            partition = "train"

            def run(self):
                self.shell("echo {partition} {n} > {output}", n=WINDOW.maxlen)
    """)
    for value in "12":
        flow.project.env["N"] = value
        flow.run("Show")
    flow.project.edit("flow.py", '"train"', '"test"')
    assert flow.project.read("out/Show") == "train 2\n"
    flow.run("Show")
    assert flow.project.read("out/Show") == "test 2\n"


@pytest.mark.slow
@pytest.mark.parametrize("output", ["marker('done')", "luigi.LocalTarget('done')"])
def test_an_output_that_only_says_done_carries_what_its_task_did(flow, output):
    flow.define(f"""
        class Load(Task):
            def requires(self):
                return File("in.txt")

            def output(self):
                return {output}

            def run(self):
                write(self.output(), "")

        class Report(Step):
            def requires(self):
                return Load()

            def run(self):
                write(self.output(), "what a server has")
    """)
    for text in ("one", "two"):
        flow.project.write("in.txt", text)
        assert flow.ran("Report") == {"Load()", "Report()"}
    (flow.project / "done").unlink()
    assert flow.ran("Report") == {"Load()"}


@pytest.mark.parametrize("base", ["luigi.Task", "Task"])
def test_an_attribute_that_requires_sets_on_another_task_arrives(flow, base):
    flow.define(f"""
        class Cut({base}):
            threshold = 0

            def output(self):
                return luigi.LocalTarget("out.txt")

            def run(self):
                write(self.output(), self.threshold)

        class All(luigi.WrapperTask):
            def requires(self):
                cut = Cut()
                cut.threshold = 5
                return cut
    """)
    flow.run("All")
    assert flow.project.read("out.txt") == "5"
    flow.project.edit("flow.py", "= 5", "= 6")
    flow.run("All")
    assert flow.project.read("out.txt") == ("6" if base == "Task" else "5")


@pytest.mark.slow
def test_requires_and_output_are_judged_by_what_they_return(flow):
    project = flow.project
    flow.define("""
        from contrib import *

        PATHS = dict(line.split() for line in open("sheet"))

        class Loud(luigi.LocalTarget):
            def put(self, text):
                Path(self.path).write_text(text.upper())

        class Align(Task):
            sample = luigi.Parameter()
            memory = "1GB"

            @property
            def reads(self):
                return PATHS[self.sample]

            def requires(self):
                return {"reads": File(self.reads), "other": File("z")}

            def output(self):
                return Loud(f"out/{self.sample}")

            def run(self):
                self.output().put(read(self.input()["reads"]))

        class All(luigi.WrapperTask):
            def requires(self):
                return [Align(sample) for sample in PATHS]
    """)
    for name in "abz":
        project.write(name, name)
    project.write("sheet", "A a\n")
    flow.run("All")
    project.write("sheet", "A a\nB b\n")
    project.edit("flow.py", "1GB", "2GB")
    assert flow.ran("All") == {"Align(sample=B)"}
    project.edit("flow.py", '{"reads": File(self.reads), "other":', '{"other": File(self.reads), "reads":')
    flow.run("All")
    assert project.read("out/A") == "Z"
    project.edit("flow.py", "upper", "lower")
    flow.run("All")
    assert project.read("out/A") == "z"


def test_outputs_that_are_yielded_as_dicts_keep_their_keys_and_an_absolute_target_stays_absolute(flow):
    flow.define("""
        class Both(Task):
            def output(self):
                yield {"one": luigi.LocalTarget("one")}
                yield {"two": luigi.LocalTarget(os.path.abspath("two"))}

            def run(self):
                for group in self.output():
                    for key, target in group.items():
                        write(target, [key, os.path.isabs(target.path)])
    """)
    flow.run("Both")
    assert (flow.project.read("one"), flow.project.read("two")) == ("['one', False]", "['two', True]")


def test_a_copy_to_a_table_is_never_repeated(flow):
    flow.define("""
        import sqlite3
        from luigi.contrib import rdbms

        class Loaded(luigi.Target):
            def exists(self):
                return os.path.exists("rows.db")

        class Load(rdbms.CopyToTable, Task):
            host = database = user = password = port = table = ""

            def output(self):
                return Loaded()

            def copy(self, cursor, file):
                cursor.executemany("INSERT INTO rows VALUES (?)", zip(read(self.input()).split()))

            def run(self):
                with sqlite3.connect("rows.db") as database:
                    self.copy(database.execute("CREATE TABLE IF NOT EXISTS rows (name)"), None)

            def requires(self):
                return File("in.txt")
    """)
    flow.project.write("in.txt", "a\n")
    flow.run("Load")
    assert flow.ran("Load") == set()
    flow.project.write("in.txt", "a\nb\n")
    assert "would add to what it wrote before" in flow.run("Load", ok=False).stderr
    assert sqlite3.connect(flow.project / "rows.db").execute("SELECT * FROM rows").fetchall() == [("a",)]


@pytest.mark.slow
@pytest.mark.parametrize("required", ["File('reads.fq')", "[]"])
def test_a_large_input_is_known_by_its_content(flow, tmp_path, required):
    reads = flow.project / "reads.fq"
    reads.write_bytes(bytes(70 << 20))
    flow.define(f"""
        class Align(Step):
            def requires(self):
                return {required}

            def run(self):
                self.shell("tail -c 1 reads.fq > {{output}}")
    """)
    flow.run("Align")
    reads.chmod(0o664)
    os.link(reads, flow.project / "link")
    assert flow.ran("Align") == set()
    copy = Project(shutil.copytree(flow.project.path, tmp_path / "copy"))
    assert Flow(copy).ran("Align") == set()
    before = reads.stat()
    with open(reads, "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"x")
    os.utime(reads, ns=(before.st_atime_ns, before.st_mtime_ns))
    flow.run("Align")
    assert flow.project.read("out/Align") == "x"


@pytest.mark.slow
def test_a_dicts_order_does_not_count_and_a_yielded_none_survives(flow):
    flow.define("""
        class A(Task):
            options = luigi.DictParameter()
            items = luigi.ListParameter(default=None)

            def output(self):
                return luigi.LocalTarget("a")

            def run(self):
                write(self.output(), self.items)

        class B(Step):
            def run(self):
                write(self.output(), read((yield A({"a": 1, "b": 2}, None))))
    """)
    flow.run("B")
    assert flow.ran("A", "--options", '{"b": 2, "a": 1}') == flow.ran("B") == set()
    assert flow.project.read("out/B") == "None"


def test_a_temporary_that_yielded_tasks_need_is_made_once(flow):
    flow.define("""
        class A(Task):
            def output(self):
                return temporary("a.tmp")

            def run(self):
                trace("a")
                write(self.output(), time.time())

        class Copy(Step):
            name = luigi.Parameter()

            def requires(self):
                return A()

            def run(self):
                write(self.output(), read(self.input()))

        class All(Step):
            def requires(self):
                return Copy("first")

            def run(self):
                write(self.output(), read((yield Copy("later"))) == read(self.input()))
    """)
    flow.run("All")
    assert (flow.trace(), flow.project.read("out/All")) == (["a"], "True")
    assert not (flow.project / "a.tmp").exists()


def test_executable_data_is_not_copied_into_the_state(flow):
    flow.project.write("in.dat", "x" * 1_000_000).chmod(0o775)
    flow.define("""
        class Copy(Step):
            def run(self):
                self.shell("cp {source} {output}", source="in" + ".dat")
                gate("copied")
    """)
    running = flow.start_and_hold("copied", "Copy")
    assert sum(file.stat().st_size for file in (flow.project / ".greenpipe").rglob("*")) < 500_000
    flow.release("copied")
    running.wait()


def test_no_secret_can_be_read_or_guessed_from_the_journal(flow, tmp_path):
    flow.define("""
        class Get(Task):
            url = luigi.Parameter()
            pin = luigi.Parameter(visibility=luigi.parameter.ParameterVisibility.PRIVATE)

            def output(self):
                return luigi.LocalTarget("got")

            def run(self):
                self.shell("echo {url} {pin} | wc -c > {output}")

        class All(Step):
            def run(self):
                write(self.output(), read((yield Get("https://host/a?X-Amz-Signature=" + "s3cr" * 2, "4711"))))
    """)
    other = Project(shutil.copytree(flow.project.path, tmp_path / "other"))
    keys = flow.ran("All")
    assert flow.ran("All") == set()
    assert Flow(other).ran("All") & keys == {"All()"}, "each project has digests of its own"
    stored = flow.project.read(".greenpipe/journal")
    assert "s3cr" not in stored
    assert "4711 " not in stored
    assert (flow.project / ".greenpipe/salt").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_harmless_change_can_be_accepted(flow):
    project = flow.project
    flow.define("""
        class Use(Step):
            index = luigi.IntParameter()

            def run(self):
                write(self.output(), open("table").read().strip())

        class All(luigi.WrapperTask):
            def requires(self):
                return [Use(index) for index in range(3)]
    """)
    project.write("table", "1")
    flow.run("All")
    project.write("table", "1\n")
    project.edit("flow.py", ".strip()", ".rstrip()")
    said = project.greenpipe("accept", "--module", "flow", "Use", "--index", "0").stdout
    assert "file table changed" in said
    assert "flow.Use.run changed" in said
    assert "2 tasks" in project.greenpipe("accept", "--module", "flow", "Use").stdout
    assert flow.ran("All") == set()
    project.write("out/Use-1", "forged")
    assert "so it must run" in project.greenpipe("accept", "--module", "flow", "Use", ok=False).stderr
    project.write("table", "2")
    assert len(flow.ran("All")) == 3


def test_a_comment_may_follow_workers(flow):
    flow.project.write("luigi.cfg", "[core]\nworkers = 1  # a laptop\n")
    flow.define("class A(Step):\n    cpus = 'all'\n    def run(self):\n        write(self.output(), self.threads)")
    flow.run("A")
    assert flow.project.read("out/A") == "1"


@pytest.mark.parametrize(
    "text",
    [
        "sample,reads\nA,a.fq\nB,b.fq\n",
        "\ufeffSample;Reads\r\n\r\nA; a.fq\r\n;\r\nB;b.fq",
        'Samples of 2026\n\n"SAMPLE"\t"reads"\t\nA\ta.fq\t\n# C\tc.fq\nB\tb.fq\t\n',
        "```csv\nsample,reads\nA,a.fq\nB,b.fq\n```\n",
    ],
)
def test_a_sheet_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "sheet.csv").write_text(text)
    table = load_table(tmp_path / "sheet.csv", "sample")
    assert {name: row["reads"] for name, row in table.items()} == {"A": "a.fq", "B": "b.fq"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,reads\nA,1\nA,2", "line 3: sample A is given twice"),
        ("sample,reads\n,1", "line 2: it has no sample"),
        ("sample,reads\nA,1,5", "line 2: it has more cells"),
        ("sample,reads,Reads\nA,1,2", "two columns are called reads"),
        ("name,reads\nA,1", "no header with the column sample"),
    ],
)
def test_an_ambiguous_sheet_is_refused(tmp_path, text, message):
    (tmp_path / "sheet.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        load_table(tmp_path / "sheet.csv", "sample")


@pytest.mark.parametrize("looked_up", ['row.get("batch", "none")', 'row["batch"] if "batch" in row else "none"'])
def test_a_column_that_is_added_in_another_spelling_reruns_its_reader(flow, looked_up):
    flow.define(f"""
        class Batch(Step):
            def run(self):
                row = contrib.load_table("sheet.csv", "sample")["x"]
                write(self.output(), {looked_up})
    """)
    for sheet, batch in ("sample,reads\nx,1", "none"), ("sample,reads,Batch\nx,1,B7", "B7"):
        flow.project.write("sheet.csv", sheet)
        flow.run("Batch")
        assert flow.project.read("out/Batch") == batch


@pytest.mark.parametrize("words", [["--greenpipe-set", "password=hunter2"], ["--greenpipe-set=password=hunter2"]])
def test_a_secret_that_is_set_with_the_long_flag_is_not_stored(flow, words):
    flow.define("""
        class Connect(Step):
            def run(self):
                write(self.output(), len(load_config("c.yml")["password"]))
    """)
    flow.project.write("c.yml", "password: none")
    flow.run("Connect", *words)
    assert flow.project.read("out/Connect") == "7"
    stored = [path for path in (flow.project / ".greenpipe").rglob("*") if path.is_file()]
    assert stored
    assert [path for path in stored if b"hunter2" in path.read_bytes()] == []
