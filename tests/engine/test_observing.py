"""What a task uses counts in its fingerprint, whether it is declared or not."""

import os
import shutil
import sys

import psutil
import pytest
from support.project import wait_for


def tool(project, name, text):
    file = project.write(name, text)
    file.chmod(0o755)
    return file


def why(flow, *task):
    return flow.project.greenpipe("why", "--module", "flow", *task).stdout


WAYS = {
    "shell": 'self.shell("cat ref/a.bed > {output}")',
    "glob": 'self.shell("cat ref/*.bed > {output}")',
    "python": 'write(self.output(), open("ref/a.bed").read())',
    "link": 'write(self.output(), open("link/a.bed").read())',
    "after_cd": 'self.shell("cd link && cat a.bed > {output}")',
    "child": 'self.shell("python show.py ref/a.bed > {output}")',
    "c_library": 'write(self.output(), through_c(b"ref/a.bed"))',
    "pool": 'write(self.output(), multiprocessing.Pool(1).apply(Path("ref/a.bed").read_text))',
    "thread": 'write(self.output(), ThreadPoolExecutor().submit(Path("ref/a.bed").read_text).result())',
    "own_link": 'self.shell("ln -s $PWD/ref/a.bed {t}/x; cat {t}/x > {output}", t=self.scratch())',
    "outside": 'self.shell("cat ../outside/b.bed > {output}")',
    "odd_name": 'write(self.output(), open(b"ref/caf\\xe9").read())',
    "database": 'write(self.output(), sqlite3.connect("ref.db").execute("PRAGMA user_version").fetchone())',
    "tool": 'self.shell("mytool > {output}")',
    "environ": 'write(self.output(), os.getenv("K"))',
    "pool_environ": "write(self.output(), multiprocessing.Pool(1).apply(variable))",
    "shell_variable": 'self.shell("echo $K > {output}")',
    "script_variable": 'self.shell("bash k.sh > {output}")',
    "size": 'write(self.output(), os.path.getsize("grows"))',
    "optional": 'write(self.output(), 1 + os.path.exists("optional.cfg"))',
    "listing": 'write(self.output(), len(os.listdir("parts")))',
    "listing_beside_script": 'self.shell("python bin/count.py > {output}")',
}
HELPERS = """
import ctypes, multiprocessing, sqlite3
from concurrent.futures import ThreadPoolExecutor

def through_c(path):
    room, libc = ctypes.create_string_buffer(9), ctypes.CDLL(None)
    libc.read(libc.open(path, 0), room, 8)
    return room.value.decode()

def variable():
    return os.environ["K"]

class All(luigi.WrapperTask):
    def requires(self):
        return [case() for case in Step.__subclasses__()]
"""


def set_everything_to(project, value):
    import sqlite3

    for name in ("ref/a.bed", "../outside/b.bed", os.fsdecode(b"ref/caf\xe9")):
        project.write(name, str(value))
    tool(project, "../outside/mytool", f"#!/bin/sh\necho {value}\n")
    project.write("grows", "x" * value)
    project.write(f"parts/{value}", "")
    project.write(f"bin/{value}.csv", "")
    sqlite3.connect(project / "ref.db").execute(f"PRAGMA user_version = {value}").connection.close()
    project.env["K"] = str(value)


def test_every_ordinary_way_to_use_something_is_seen(flow):
    project = flow.project
    cases = "".join(f"\nclass {name}(Step):\n    def run(self):\n        {line}\n" for name, line in WAYS.items())
    flow.define(HELPERS + cases)
    project.write("show.py", "import sys\nprint(open(sys.argv[1]).read())")
    project.write("bin/count.py", "import pathlib, json\nprint(len([*pathlib.Path(__file__).parent.glob('*.csv')]))")
    project.write("k.sh", "echo ${K}")
    (project / "link").symlink_to("ref")
    project.env["PATH"] += f":{project.path.parent}/outside"
    set_everything_to(project, 1)
    flow.run("All")
    project.write("unrelated.txt", "")
    project.env["UNRELATED"] = "1"
    assert flow.ran("All") == set()
    set_everything_to(project, 2)
    project.write("optional.cfg", "")
    reasons = why(flow, "All")
    flow.run("All")
    assert [name for name in WAYS if "2" not in project.read(f"out/{name}")] == []
    for text in ("file ref/a.bed changed", "variable K changed", "mytool changed", "the names in the folder parts"):
        assert text in reasons
    assert flow.ran("All") == set()


def test_the_base_system_the_login_and_secrets_do_not_count(flow):
    from contrib.engine.state.journal import Journal
    from contrib.engine.tracking import uses

    # A copy of the environment counts the variables whose name is one letter.
    flow.project.env = {name: value for name, value in flow.project.env.items() if len(name) > 1}
    flow.project.env.update(MY_TOKEN="hunter2-secret", COLOUR="magenta")
    flow.define("""
        class Show(Step):
            def run(self):
                everything = dict(os.environ)
                self.shell("ls /etc; sort /etc/passwd; python -c 'import json'")
                self.shell("echo $HOME $MY_TOKEN $COLOUR > {output}")
    """)
    flow.run("Show")
    journal = Journal(str(flow.project / ".greenpipe"))
    listed = uses.listed(journal, journal.records["Show()"])
    assert {(kind, name) for kind, name, _ in listed if kind != "program"} == {("variable", "COLOUR")}
    assert {stamp for kind, _, stamp in listed if kind == "program"} == {"system"}
    assert "magenta" not in flow.project.read(".greenpipe/journal")


def test_another_version_of_a_tool_earlier_on_the_path_is_seen(flow):
    project, path = flow.project, flow.project.env["PATH"]
    flow.define("class Show(Step):\n    def run(self):\n        self.shell('aligner > {output}')")
    for version in ("1", "2"):
        tool(project, f"../v{version}/aligner", f"#!/bin/sh\necho {version}\n")
    for version in ("1", "2"):
        project.env["PATH"] = f"{project.path.parent}/v{version}:{path}"
        flow.run("Show")
        assert project.read("out/Show") == version + "\n"


@pytest.mark.slow
def test_a_file_cached_by_one_task_counts_for_the_next(flow):
    flow.define("""
        import functools

        @functools.cache
        def table():
            return open("table.dat").read()

        class Use(Step):
            index = luigi.IntParameter()

            def run(self):
                write(self.output(), table())

        class All(luigi.WrapperTask):
            def requires(self):
                return [Use(index) for index in range(3)]
    """)
    for value in "12":
        flow.project.write("table.dat", value)
        flow.run("All", "--workers", 1)
    assert [flow.project.read(f"out/Use-{index}") for index in range(3)] == ["2"] * 3


def test_a_file_edited_while_its_reader_runs_is_read_again(flow):
    flow.project.write("cuts.json", "1")
    flow.define("""
        class Select(Step):
            def run(self):
                cut = open("cuts.json").read()
                gate("read")
                write(self.output(), cut)
    """)
    running = flow.start_and_hold("read", "Select")
    flow.project.write("cuts.json", "2")
    flow.release("read")
    running.wait()
    assert flow.project.read("out/Select") == "2"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["cat out/Make", "cat made/*"])
def test_reading_an_output_without_requiring_it_makes_an_edge(flow, command):
    flow.project.write("in.txt", "1")
    (flow.project / "made").mkdir()
    flow.define(f"""
        class Make(Step):
            def requires(self):
                return File("in.txt")

            def output(self):
                return [super().output(), luigi.LocalTarget("made/a")]

            def run(self):
                trace("make")
                self.shell("cp {{input}} {{output[0]}}; cp {{input}} {{output[1]}}")

        class Use(Step):
            priority = 9

            def run(self):
                trace("use")
                self.shell("{command} > {{output}}")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Use(), Make()]
    """)
    said = flow.run("All", "--workers", 1).stderr
    assert said.count("which Make() makes. Add that task to its requires()") == 1
    assert flow.project.read("out/Use") == "1"
    flow.project.write("in.txt", "2")
    (flow.project / "trace").unlink()
    flow.run("All", "--workers", 1)
    assert (flow.project.read("out/Use"), flow.trace()) == ("2", ["make", "use"])
    assert flow.ran("All") == set()


def test_a_project_that_is_its_own_virtual_environment(flow):
    project = flow.project
    project.run(sys.executable, "-m", "venv", "--without-pip", ".")
    (packages,) = project.path.glob("lib/*/site-packages")
    outer = next(path for path in sys.path if path.endswith("site-packages"))
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({outer!r})")
    flow.define("class Show(Step):\n    def run(self):\n        self.shell('python s.py > {output}')")
    for value in "12":
        project.write("s.py", f"print({value})")
        project.run("bin/python", "-m", "luigi", "--module", "flow", "Show")
    assert project.read("out/Show") == "2\n"


@pytest.mark.slow
def test_without_the_kernel_python_and_the_words_of_commands_are_seen(flow):
    project = flow.project
    flow.define("""
        class Show(Step):
            observe = False

            def run(self):
                self.shell("(bash s.sh; cat parts/*; echo $K {text}) > {output}", text=open("a.gtf").read())
    """)
    files = {"s.sh": "source lib.sh", "lib.sh": "echo 1", "parts/a": "1\n", "a.gtf": "1"}
    for name, text in files.items():
        project.write(name, text)
    project.env["K"] = "1"
    flow.run("Show")
    for name in ("lib.sh", "parts/a", "a.gtf"):
        project.edit(name, "1", "2")
        assert flow.ran("Show") == {"Show()"}
    assert flow.ran("Show") == set()


def test_a_daemon_that_a_task_leaves_behind_can_still_open_files(flow):
    project = flow.project
    project.write("daemon.sh", "echo $$ > pid; until [ -e go ]; do sleep 0.05; done; cat go > answer")
    flow.define("""
        class Start(Step):
            def run(self):
                self.shell("setsid -f bash daemon.sh </dev/null >/dev/null 2>&1; touch {output}")
    """)
    flow.run("Start")
    wait_for(lambda: (project / "pid").exists() and project.read("pid"))
    supervisor = psutil.Process(int(project.read("pid"))).parent()
    project.write("go.new", "alive").replace(project / "go")
    wait_for(lambda: (project / "answer").exists() and project.read("answer") == "alive")
    wait_for(lambda: not supervisor.is_running() or supervisor.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
def test_memory_and_cpu_are_those_of_all_a_tasks_processes(flow):
    flow.define("""
        import multiprocessing

        def hold(barrier):
            block = b"x" * (100 << 20)
            barrier.wait()
            while time.process_time() < 0.3:
                pass
            time.sleep(3)

        class Big(Step):
            def run(self):
                barrier = multiprocessing.Barrier(3)
                workers = [multiprocessing.Process(target=hold, args=[barrier]) for _ in range(3)]
                for worker in workers:
                    worker.start()
                for worker in workers:
                    worker.join()
                write(self.output(), "x")
    """)
    flow.run("Big")
    from contrib.engine.state.journal import Journal

    usage = Journal(str(flow.project / ".greenpipe")).records["Big()"].usage
    assert 300 << 20 < usage.peak_memory < 450 << 20
    assert usage.cpu > 0.9


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason="run `scripts/services/tools install`")


@pytest.mark.slow
@needs("gdb", "mpirun")
def test_a_debugger_and_an_mpi_launcher_work(flow):
    flow.project.write("a.txt", "1\n")
    flow.project.env.update(OMPI_MCA_btl="self", OMPI_MCA_oob_tcp_if_include="lo", DEBUGINFOD_URLS="")
    flow.define("""
        class Both(Step):
            def run(self):
                self.shell("gdb -nx -q -batch -ex run --args cat a.txt > {output}")
                self.shell("mpirun --allow-run-as-root --oversubscribe -n 2 cat a.txt >> {output}")
    """)
    flow.run("Both")
    assert flow.ran("Both") == set()
    flow.project.write("a.txt", "2\n")
    flow.run("Both")
    assert flow.project.read("out/Both").split().count("2") == 3


@pytest.mark.slow
@needs("Rscript")
def test_an_r_script(flow):
    project = flow.project
    project.write("sum.R", 'source("lib.R")\ncat(scaled(sum(read.csv("x.csv")$x)), Sys.getenv("UNIT"))')
    project.write("lib.R", "scaled <- function(x) 1 * x")
    project.write("x.csv", "x\n1\n2\n")
    flow.define("class Sum(Step):\n    def run(self):\n        self.shell('Rscript sum.R > {output}')")
    flow.run("Sum")
    project.write("unrelated.txt", "")
    assert flow.ran("Sum") == set()
    for file, old, new, total in [("lib.R", "1 *", "2 *", "6"), ("x.csv", "2", "4", "10")]:
        project.edit(file, old, new)
        flow.run("Sum")
        assert project.read("out/Sum").strip() == total
    project.env["UNIT"] = "kg"
    flow.run("Sum")
    assert project.read("out/Sum") == "10 kg"


def test_a_process_whose_supervisor_dies_as_it_starts_does_not_stay_behind(flow):
    flow.define("""
        import sys

        def kill_the_first_supervisor():
            is_task_process = sys._getframe(2).f_code.co_qualname == "Supervisor.run"
            if is_task_process and not os.path.exists("orphan"):
                Path("orphan").write_text(str(os.getpid()))
                os.kill(os.getppid(), 9)
                time.sleep(0.5)

        os.register_at_fork(after_in_child=kill_the_first_supervisor)

        class Show(Step):
            def run(self):
                write(self.output(), "done")
    """)
    flow.run("Show", ok=None)
    working_folder = f"/proc/{flow.project.read('orphan')}/cwd"  # a process that has ended has none
    wait_for(lambda: not os.path.exists(working_folder), 20)
