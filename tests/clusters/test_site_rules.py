"""Slurm and HTCondor, set up as some real sites have them."""

import contextlib
import signal

import pytest
from support.project import wait_for
from support.servers import OwnServers

from contrib.clusters import sbatch, settings
from contrib.clusters.plugin import Resources, Submission

TASKS = """
    class Held(Step):
        def run(self):
            trace("held")
            gate("held")
            write(self.output(), os.environ.get("SLURM_CLUSTER_NAME") or os.environ.get("KRB5CCNAME"))

    class Tiny(Step):
        index = luigi.IntParameter()

        def run(self):
            trace(self.index)
            write(self.output(), "")

    class Many(luigi.WrapperTask):
        def requires(self):
            return [Tiny(index) for index in range(10)]

    class Train(Step):
        gpus = 1

        def run(self):
            self.shell("scontrol show job $SLURM_JOB_ID | grep TresPerNode > {output}")
            self.shell("echo gpu=$SLURM_JOB_GPUS >> {output}")

    class Parallel(Step):
        def run(self):
            self.shell("srun printenv SLURM_MEM_PER_NODE > {output}")
"""
LIKE_CERN = """
SYSTEM_PERIODIC_REMOVE = JobStatus == 2 && MaxRuntime <= 3600 && time() - EnteredCurrentStatus > 12
SYSTEM_PERIODIC_REMOVE_REASON = "Job removed by SYSTEM_PERIODIC_REMOVE due to wall time exceeded allowed max."
STARTER_JOB_ENVIRONMENT = "KRB5CCNAME=FILE:/the/jobs/own"
"""
"""On this pool, an hour is over after twelve seconds."""


@pytest.fixture(scope="module")
def site(service):
    """Two Slurm clusters that share their accounting, and an HTCondor pool with CERN's rule on time."""
    service("slurm")
    with contextlib.closing(OwnServers()) as servers:
        servers.env.update(SLURM_ACCOUNTING="yes", SLURM_OTHER="yes", HTCONDOR_SETTINGS=LIKE_CERN)
        servers.env["SLURM_SETTINGS"] = "SchedulerParameters=max_array_tasks=4,batch_sched_delay=0"
        yield servers


@pytest.fixture
def at_site(on, site):
    def flow(way):
        made = on(way, service=site)
        made.define(TASKS)
        return made

    return flow


def on_a_server(test):
    return pytest.mark.slow(pytest.mark.server(test))


@pytest.mark.parametrize(
    ("gpus", "options", "expected"),
    [
        (1, ["--gres=lscratch:10"], ["--gres=lscratch:10,gpu:1", "--mem=5M"]),
        (2, ["--gres gpu:a100:1", "#SBATCH --gres=tmp:5G # disk"], ["--gres=gpu:a100:2,tmp:5G", "--mem=5M"]),
        (1, ["--gres=gpu:v100", "--mem-bind=local"], ["--gres=gpu:v100:1", "--mem=5M"]),
        (0, ["--qos=x --gres=tmp:1", "--gres=tmp:2", "--mem-per-cpu 1G"], ["--gres=tmp:2"]),
    ],
)
def test_options_are_joined_with_what_the_task_asks_for(gpus, options, expected):
    submission = Submission("name", "label", 1, Resources(1, 5, None, gpus, "", tuple(options)), None, "/logs", "")
    lines = sbatch.directives(submission, settings.slurm(), 1)
    assert [lines[-1], *(line for line in lines if line.startswith("--mem="))] == expected


@on_a_server
def test_a_job_with_the_same_id_on_another_cluster_is_left_alone(at_site):
    flow = at_site("slurm")
    project = flow.project
    project.popen_options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    unrelated = [project.run("sbatch", "--parsable", "-H", "-a", "0-0", "--wrap", "true").stdout for _ in range(2)]
    project.write("luigi.cfg", "[slurm]\noptions = --clusters=other\nstatus_interval = 0.2\n")
    project.env.update(SQUEUE_PARTITION="submit-gpu", SCANCEL_PARTITION="submit-gpu")
    running = flow.start_and_hold("held", "Held")
    assert flow.job_at("held") == unrelated[0].strip() + "_0"
    running.process.kill()
    running.wait(ok=False)

    running = flow.start("Held")
    wait_for(lambda: "Taking over" in running.text)
    running.process.send_signal(signal.SIGINT)
    running.wait(ok=False)
    del project.env["SQUEUE_PARTITION"], project.env["SCANCEL_PARTITION"]
    wait_for(lambda: "RUNNING" not in project.run("squeue", "-M", "other", "-o", "%T").stdout)
    assert project.run("squeue", "-ho", "%T").stdout.split() == ["PENDING", "PENDING"]
    assert flow.trace() == ["held"]

    flow.release("held")
    flow.run("Held")
    assert project.read("out/Held") == "other"
    project.run("scancel", *map(str.strip, unrelated))


@on_a_server
def test_an_id_that_is_now_another_jobs_is_not_cancelled(at_site):
    flow = at_site("slurm")
    project = flow.project
    running = flow.start_and_hold("held", "Held")
    running.process.kill()
    running.wait(ok=False)
    ours = flow.job_at("held")
    unrelated = project.run("sbatch", "--parsable", "-H", "-a", "0-0", "--wrap", "true").stdout.strip() + "_0"
    (ledger,) = project.path.glob(".greenpipe/spools/*/ledger")
    ledger.write_text(ledger.read_text().replace(f'"{ours}"', f'"{ours}","{unrelated}"'))
    project.greenpipe("cancel")
    wait_for(lambda: ours not in flow.queue())
    assert project.run("squeue", "-ho", "%T", "-j", unrelated).stdout == "PENDING\n"
    project.run("scancel", unrelated)


@on_a_server
def test_gpus_survive_a_further_gres_and_arrays_keep_to_the_limit(at_site):
    flow = at_site("slurm")
    flow.run("Train", "--slurm-options=--gres=lscratch:10", "--slurm-request-memory", "false")
    assert "lscratch:10" in flow.project.read("out/Train")
    assert "gpu=0" in flow.project.read("out/Train")
    assert "--mem" not in next(flow.project.path.glob("logs/slurm/*.sbatch")).read_text()
    flow.run("Many")
    assert sorted(flow.trace()) == list("0123456789")


@on_a_server
def test_a_driver_in_a_job_does_not_pass_its_limits_to_srun(at_site):
    project = at_site("slurm").project
    command = "luigi --module flow Parallel --cluster slurm"
    project.run("sbatch", "--wait", "--mem-per-cpu=500", "--cpus-per-task=3", "--wrap", command)
    assert project.read("out/Parallel") == "2048\n"


@pytest.mark.server
@pytest.mark.parametrize(("enforced", "ok"), [("none", True), ("associations,limits", False)])
def test_invalid_account_is_final_only_where_accounts_are_checked(on, intercept, tmp_path, enforced, ok):
    """Slurm 23.11 gives this reason for healthy jobs. The test server is older, so its answer is rewritten."""
    flow = on("slurm")
    flow.define(TASKS)
    rewritten = f"/usr/bin/squeue \"$@\" | sed 's/|.*/|PENDING|InvalidAccount/'; echo >> {tmp_path}/asked; exit"
    intercept(flow.project, "squeue", rewritten)
    intercept(flow.project, "scontrol", f"echo 'AccountingStorageEnforce = {enforced}'; exit")
    flow.project.write("held.hold", "")
    running = flow.start("Held", "--slurm-status-interval", 0.1)
    asked = tmp_path / "asked"
    wait_for(lambda: running.process.poll() is not None or (asked.exists() and len(asked.read_text()) > 2))
    flow.release("held")
    assert ("InvalidAccount" in running.wait(ok=ok).stderr) != ok


@on_a_server
@pytest.mark.long
def test_cern_gets_the_walltime_and_a_job_that_it_removes_gets_more(at_site):
    flow = at_site("htcondor")
    project = flow.project
    project.env["KRB5CCNAME"] = "FILE:/the/login/nodes"
    running = flow.start_and_hold("held", "Held", "--htcondor-walltime", "1h")
    wait_for(lambda: len(flow.trace()) == 2 or running.process.poll() is not None)
    assert "7200" in project.run("condor_q", "-af", "MaxRuntime").stdout
    flow.release("held")
    assert "ran out of time" in running.wait().stderr
    assert project.read("out/Held") == "FILE:/the/jobs/own"


@on_a_server
def test_a_job_asks_for_its_ticket_where_the_site_stores_them(at_site):
    """This pool has no credential daemon to serve the ticket, so the job is kept from starting."""
    flow = at_site("htcondor")
    flow.project.env["_CONDOR_SEC_CREDENTIAL_PRODUCER"] = "CREDENTIAL_ALREADY_STORED"
    running = flow.start("Held", "--htcondor-requirements", "false")
    (job,) = wait_for(flow.queue)
    assert flow.project.run("condor_q", job, "-af", "SendCredential").stdout == "true\n"
    flow.project.greenpipe("cancel")
    running.wait(ok=False)


@on_a_server
def test_max_materialize_limits_the_queue_and_loses_no_job(at_site):
    flow = at_site("htcondor")
    flow.project.write("luigi.cfg", "[htcondor]\noptions = max_materialize = 2\nunmatched_wait = 1\nwalltime = 1h\n")
    assert "lost" not in flow.run("Many").stderr
    assert sorted(flow.trace()) == list("0123456789")
    assert len({row["job"] for row in flow.usage().values()}) <= 2
    wait_for(lambda: not flow.queue())
