"""What every plugin must do, against real servers."""

import signal

import pytest
from support.project import wait_for

pytestmark = pytest.mark.server
SHARED = ["slurm", "htcondor", "ssh", "hosts"]
ODD = "a b'c\"d $(touch x) $$(y) `z` %j é\nline"

GRAPH = """
    CONFIG = load_config("c.yml")

    class Part(Step):
        index = luigi.IntParameter()

        def requires(self):
            return File(f"in/{self.index}")

        def run(self):
            self.shell("bash stamp.sh {input} {word} > {output}", word=CONFIG["word"])

    class Odd(Task):
        text = luigi.Parameter()

        def output(self):
            return directory("out/odd")

        def run(self):
            self.shell("printf %s {text} > {output}/text")

    class Bad(Step):
        def run(self):
            print("last words")
            raise ValueError("bad event")

    class Here(Step):
        cluster = "local"

        def run(self):
            write(self.output(), "here")

    class Merge(Step):
        def requires(self):
            return [Odd(CONFIG["odd"]), Here()]

        def run(self):
            parts = yield [Part(index) for index in range(12)]
            write(self.output(), "".join(map(read, parts)))

    class All(luigi.WrapperTask):
        def requires(self):
            return [Merge(), Bad()]
"""


@pytest.mark.parametrize("way", [*SHARED, "transfer", "login", "hosts by ssh"])
def test_a_graph_moves_to_a_cluster_unchanged(on, way):
    flow = on(way, "a pro$ject's %j é")
    project = flow.project
    flow.define(GRAPH)
    project.write("stamp.sh", 'echo "$(cat "$1") $2"\n')
    project.write("c.yml", 'word: one\nodd: "' + ODD.replace('"', '\\"').replace("\n", "\\n") + '"\n')
    for index in range(12):
        project.write(f"in/{index}", str(index))
    said = flow.run("All", ok=False).stderr
    assert project.read("out/Merge") == "".join(f"{index} one\n" for index in range(12))
    assert project.read("out/odd/text") == ODD
    assert "FAILED Bad(): ValueError: bad event" in said
    assert "| last words" in said
    assert not list(project.path.rglob("x"))
    assert not flow.staged()

    usage = flow.usage()
    assert {key for key, row in usage.items() if row["cluster"] != flow.cluster} == {"Here()"}
    assert all(row["job"] and float(row["peak_memory_mb"]) > 0 for key, row in usage.items() if key != "Here()")
    assert project.ran("Merge", module="flow") == set(), "the choice of cluster does not count"
    wait_for(lambda: not flow.queue())


SLOW = """
    class Quick(Step):
        def run(self):
            trace("quick")
            gate("quick")
            write(self.output(), "quick")

    class Slow(Step):
        def run(self):
            trace("slow")
            gate("slow")
            write(self.output(), "first")

    class Last(Step):
        def requires(self):
            return [Quick(), Slow()]

        def run(self):
            write(self.output(), " ".join(map(read, self.input())))
"""


@pytest.mark.parametrize(
    ("way", "sent"), [*((way, signal.SIGKILL) for way in SHARED), ("slurm", signal.SIGTERM), ("hosts", signal.SIGHUP)]
)
def test_the_next_run_adopts_and_collects_the_jobs_of_a_killed_driver(on, way, sent):
    flow = on(way)
    flow.define(SLOW)
    flow.project.write("quick.hold", "")
    running = flow.start_and_hold("slow", "Last")
    wait_for(lambda: flow.reached("quick"), 240)
    running.process.send_signal(sent)
    running.wait(ok=False)
    flow.release("quick")
    wait_for(lambda: list(flow.project.path.glob("out/.greenpipe-staged-*/Quick")))
    assert f"left 2 tasks on {flow.cluster}" in flow.project.greenpipe("status").stdout

    running = flow.start("Last")
    wait_for(lambda: (flow.project / "out/Quick").exists())
    flow.release("slow")
    assert "Taking over" in running.wait().stderr
    assert flow.project.read("out/Last") == "quick first"
    assert sorted(flow.trace()) == ["quick", "slow"]
    assert not flow.staged()


@pytest.mark.parametrize(("way", "command"), [("slurm", "scancel"), ("htcondor", "condor_rm")])
def test_clearing_a_killed_drivers_jobs_by_hand_does_not_fail_the_next_run(on, way, command):
    flow = on(way)
    flow.define(SLOW)
    running = flow.start_and_hold("slow", "Slow")
    running.process.kill()
    running.wait(ok=False)
    flow.project.run(command, flow.job_at("slow"))
    wait_for(lambda: not flow.queue())
    flow.release("slow")
    flow.run("Slow")
    assert flow.trace() == ["slow", "slow"]


@pytest.mark.parametrize("way", SHARED)
def test_a_job_whose_code_has_changed_is_cancelled_before_its_task_starts_again(on, way):
    flow = on(way)
    flow.define(SLOW)
    running = flow.start_and_hold("slow", "Slow")
    old = flow.reached("slow")
    running.process.kill()
    running.wait(ok=False)
    flow.define(
        SLOW.replace('"first"', f'"second" + str(os.path.exists("/proc/{old}/cwd"))').replace('gate("slow")', "")
    )
    flow.run("Slow")
    assert flow.project.read("out/Slow") == "secondFalse"
    assert not flow.staged()


@pytest.mark.parametrize("way", SHARED)
def test_a_killed_job_is_run_again_from_the_code_it_was_fingerprinted_with(on, way):
    flow = on(way)
    flow.define(SLOW)
    running = flow.start_and_hold("slow", "Slow")
    flow.project.edit("flow.py", '"first"', '"edited"')
    flow.kill_job_at("slow")
    flow.release("slow")
    said = running.wait().stderr
    assert "is tried again" in said
    assert "flow.py changed during the run" in said
    assert flow.project.read("out/Slow") == "first"
    assert flow.trace() == ["slow", "slow"]


@pytest.mark.parametrize(("way", "how"), [("slurm", "ctrl-c"), ("htcondor", "cancel"), ("ssh", "kill and cancel")])
def test_stopping_a_run_cancels_its_jobs(on, way, how):
    flow = on(way)
    flow.define(SLOW)
    flow.project.popen_options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    running = flow.start_and_hold("slow", "Slow")
    assert flow.queue()
    wait_for(lambda: f"{way} job {flow.job_at('slow')}" in flow.project.greenpipe("status").stdout)
    if how != "cancel":
        running.process.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
        running.wait(ok=False)
    if how != "ctrl-c":
        flow.project.greenpipe("cancel")
    assert "Traceback" not in running.wait(ok=False).text
    wait_for(lambda: not flow.queue())
    assert not (flow.project / "out/Slow").exists()


@pytest.mark.parametrize(
    ("way", "command", "reason"),
    [
        ("slurm", "scancel", "was cancelled"),
        ("htcondor", "condor_rm", "was cancelled"),
        ("htcondor", "condor_hold", "held"),
    ],
)
def test_a_job_that_someone_stops_fails_with_the_clusters_reason(on, way, command, reason):
    flow = on(way)
    flow.define(SLOW)
    running = flow.start_and_hold("slow", "Slow")
    flow.project.run(command, flow.job_at("slow"))
    assert reason in running.wait(ok=False).stderr
    assert flow.trace() == ["slow"]
    wait_for(lambda: not flow.queue())


@pytest.mark.parametrize(
    ("way", "member", "reason"),
    [
        ("slurm", "partition = 'nowhere'", "invalid partition"),
        ("slurm", "walltime = '9d'", "over the partition's limit"),
        ("slurm", "cluster_options = '--hold'", "JobHeldUser"),
        ("htcondor", "cluster_options = 'hold = true'", "held"),
        ("htcondor", "memory = '9000GB'", "no machine in the pool matches"),
        ("ssh", "cpus = 64", "no host under [ssh] has so many slots"),
    ],
)
def test_a_job_that_can_never_start_fails_and_does_not_hang(on, way, member, reason):
    flow = on(way)
    flow.define(f"class Never(Step):\n    {member}\n")
    assert reason in flow.run("Never", "--htcondor-unmatched-wait", 2, ok=False).stderr
    wait_for(lambda: not flow.queue())


@pytest.mark.parametrize("way", ["slurm", "htcondor"])
def test_setup_lines_start_each_job_and_count_in_the_fingerprint(on, way):
    flow = on(way)
    flow.define(f"""
        class Pinned(contrib.{"SlurmTask" if way == "slurm" else "HTCondorTask"}, Step):
            def run(self):
                self.shell('test -w "$TMPDIR"; echo $RELEASE $TMPDIR > {{output}}')
    """)
    project = flow.project
    project.env["TMPDIR"] = "/only/on/the/login/node"
    project.write("luigi.cfg", f"[{way}]\nsetup = export RELEASE=v1\n")
    project.luigi("Pinned", module="flow")
    assert project.read("out/Pinned").startswith("v1 /")
    assert "login" not in project.read("out/Pinned")
    project.write("luigi.cfg", f"[{way}]\nsetup = echo no such module; false\n")
    assert "setup changed" in project.greenpipe("why", "--module", "flow", "Pinned").stdout
    assert "no such module" in project.luigi("Pinned", module="flow", ok=False).stderr


def test_a_job_refuses_constants_other_than_those_planned_and_keeps_its_own_python(on):
    flow = on("slurm")
    flow.define("""
        WHERE = os.environ.get("SLURM_JOB_NAME")

        class Differs(Step):
            def run(self):
                write(self.output(), WHERE)

        class Chosen(Step):
            def run(self):
                self.shell("python > {output}")
    """)
    project = flow.project
    project.write("module/python", "#!/bin/sh\necho chosen\n").chmod(0o755)
    project.write("luigi.cfg", "[slurm]\noptions = --comment=%j\nsetup = PATH=${PWD}/module:$PATH\n")
    assert "flow.WHERE has another value in its job" in flow.run("Differs", ok=False).stderr
    flow.run("Chosen")
    assert project.read("out/Chosen") == "chosen\n"
    assert project.ran("Chosen", module="flow") == set()


def test_a_job_without_the_drivers_files_matches_what_the_driver_did(on):
    project = on("transfer").project
    project.greenpipe("init")
    project.greenpipe("run", "Summary", "--cluster", "htcondor", "--htcondor-transfer")
    assert "Nothing to do" in project.greenpipe("run", "Summary").text
