import os
import re

import pytest
from support.project import wait_for

from contrib.clusters.plugin import Phase
from contrib.clusters.slurm import parse_states

MANY = """
    class Tiny(Step):
        index = luigi.IntParameter()

        def run(self):
            trace(self.index)
            gate("tiny")
            write(self.output(), self.index)

    class All(luigi.WrapperTask):
        size = luigi.IntParameter(default=1)

        def requires(self):
            return [Tiny(index) for index in range(self.size)]
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("7_1|OUT_OF_MEMORY|", {"7_1": Phase.OUT_OF_MEMORY}),
        ("7_1|TIMEOUT|TimeLimit", {"7_1": Phase.OUT_OF_TIME}),
        ("7|CANCELLED by 0", {"7": Phase.CANCELLED}),
        ("7|CANCELLED+", {"7": Phase.CANCELLED}),
        ("7_1|PREEMPTED|None", {"7_1": Phase.LOST}),
        ("7_1|NODE_FAIL|NodeDown", {"7_1": Phase.LOST}),
        ("7_1|COMPLETING|None", {"7_1": Phase.RUNNING}),
        ("7_1|SUSPENDED|None", {"7_1": Phase.RUNNING}),
        ("7_1|PENDING|DependencyNeverSatisfied", {"7_1": Phase.STUCK}),
        ("7_1|PENDING|QOSMaxJobsPerUserLimit", {"7_1": Phase.QUEUED}),
        ("7_1|PENDING|QOSMaxWallDurationPerJobLimit", {"7_1": Phase.STUCK}),
        ("10_[2-3,9%2]|PENDING|Priority", dict.fromkeys(["10_2", "10_3", "10_9"], Phase.QUEUED)),
    ],
)
def test_states_that_one_node_cannot_produce(line, expected):
    assert {job: state.phase for job, state in parse_states(line).items()} == expected


@pytest.mark.server
def test_short_tasks_share_jobs_from_one_array_and_each_runs_once(on):
    flow = on("slurm")
    flow.define(MANY)
    flow.run("All", "--size", 300, "--jobs", 300)
    assert sorted(map(int, flow.trace())) == list(range(300))
    assert len({row["job"] for row in flow.usage().values()}) < 150
    assert "--array=0-299" in min((flow.project / "logs/slurm").glob("*-1.sbatch")).read_text()
    wait_for(lambda: not flow.queue())


@pytest.mark.server
def test_the_submit_file_holds_the_settings_and_can_be_submitted_by_hand(on):
    flow = on("slurm")
    flow.define("""
        class Train(Step):
            gpus, memory, walltime = 1, "1.5G", "30m"

            def run(self):
                self.shell("echo $SLURM_JOB_PARTITION $SLURM_CPUS_PER_TASK > {output}")
                self.shell("echo $OMP_NUM_THREADS $SLURM_MEM_PER_NODE >> {output}")
    """)
    project = flow.project
    project.write(
        "luigi.cfg",
        "[slurm]\npartition = submit\ngpu_partition = submit-gpu\noptions = --comment=hi\n[Train]\ncpus = 2",
    )
    project.env["SBATCH_PARTITION"] = "submit"
    flow.run("Train")
    assert project.read("out/Train").split() == ["submit-gpu", "2", "2", "1536"]
    (script,) = (project / "logs/slurm").glob("*.sbatch")
    assert {"--gres=gpu:1", "--time=30", "--comment=hi"} <= set(re.findall(r"#SBATCH (.*)", script.read_text()))
    assert project.run("sbatch", "--test-only", script).code == 0


@pytest.mark.server
def test_a_task_that_runs_out_of_memory_or_time_gets_more_up_to_a_limit(on):
    flow = on("slurm")
    flow.define("""
        class Hungry(Step):
            memory = "300MB"

            def run(self):
                held = b"x" * (330 << 20)
                time.sleep(600 if os.environ["SLURM_MEM_PER_NODE"] == "300" else 0)
                write(self.output(), len(held))

        class Endless(Step):
            walltime = "2s"

            def run(self):
                trace("endless")
                time.sleep(600)

        class All(luigi.WrapperTask):
            def requires(self):
                return [Hungry(), Endless()]
    """)
    said = flow.run("All", "--slurm-max-walltime", "4s", ok=False).stderr
    assert "asking for 600 MB" in said
    assert flow.usage()["Hungry()"]["state"] == "done"
    assert "asking for 4.0 s" in said
    assert "it had 4.0 s. Raise its walltime." in said


@pytest.mark.server
def test_the_end_of_a_job_is_not_blamed_on_the_tasks_that_it_had_finished(on):
    flow = on("slurm")
    flow.define("""
        _done_in_this_job = []

        class Quick(Step):
            index = luigi.IntParameter()

            def run(self):
                _done_in_this_job.append(self.index)
                if len(_done_in_this_job) == 3:
                    job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
                    self.shell("mkdir first || exit 0; scancel {job}; sleep 60", job=job)
                write(self.output(), "")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Quick(index) for index in range(100)]
    """)
    assert "was cancelled" in flow.run("All", ok=False).stderr
    assert len(list(flow.project.path.glob("out/Quick-*"))) == 99


@pytest.mark.server
def test_a_submit_limit_failed_queries_and_no_accounting_fail_nothing(on, intercept, tmp_path):
    flow = on("slurm")
    flow.define(MANY)
    limit = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    cut = "echo 'sbatch: error: Batch job submission failed: Unexpected missing socket error' >&2; exit 1"
    once = f"mkdir {tmp_path}/cut 2>/dev/null && {{ {cut}; }}"
    intercept(flow.project, "sbatch", f'{once}\ngrep -qE -e "--array=0-[01]$" "${{@: -1}}" || {{ {limit}; }}')
    intercept(flow.project, "squeue", f"mkdir {tmp_path}/asked 2>/dev/null && {{ echo Socket timed out >&2; exit 1; }}")
    intercept(flow.project, "sacct", "echo Slurm accounting storage is disabled >&2; exit 1")
    running = flow.start_and_hold("tiny", "All", "--size", 6)
    wait_for(lambda: (tmp_path / "asked").exists() and len(flow.trace()) > 2)
    flow.release("tiny")
    assert "takes no more jobs for now" in running.wait().stderr
    assert sorted(flow.trace()) == list("012345")


@pytest.mark.server
def test_a_detached_run_goes_on_after_its_shell_has_gone(on):
    flow = on("slurm")
    flow.define(MANY)
    flow.project.write("tiny.hold", "")
    pid = int(re.search(r"process (\d+)", flow.run("All", "--detach").stdout)[1])
    assert os.getsid(pid) == pid
    wait_for(lambda: flow.reached("tiny"), 240)
    flow.release("tiny")
    wait_for(lambda: "which succeeded" in flow.project.greenpipe("status").stdout)
    assert flow.project.read("out/Tiny-0") == "0"


@pytest.mark.server
@pytest.mark.slow
@pytest.mark.long
def test_a_stopped_controller_is_waited_for(flow, service, own_servers):
    service("slurm")
    flow.project.env.update(own_servers("slurm"))
    flow.define(
        MANY
        + """
    class After(Step):
        cpus = 2

        def requires(self):
            return Tiny(0)

        def run(self):
            write(self.output(), "after")
    """
    )
    running = flow.start_and_hold("tiny", "After", "--cluster", "slurm")
    own_servers.process("slurm", "slurmctld").terminate()
    wait_for(lambda: not (own_servers.home / "slurm/slurmctld.pid").exists())
    flow.release("tiny")
    wait_for(lambda: (flow.project / "out/Tiny-0").exists())
    wait_for(lambda: "slurm does not answer" in running.text, 240)
    own_servers("slurm")
    running.wait()
    assert flow.project.read("out/After") == "after"
    assert flow.trace() == ["0"]
