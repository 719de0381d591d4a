"""Tiny jobs on the test Slurm and HTCondor, beside Snakemake, law, b2luigi and Slurm's own dependencies."""

import os
import pwd
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from harness import ROOT, compare, fresh_folder, limit, main, peer, service, timed

JOBS = 200
OURS = """
import luigi
from contrib import Task

class Tiny(Task):
    i = luigi.IntParameter()
    command = luigi.Parameter(default="echo")

    def output(self):
        return luigi.LocalTarget(f"out/{self.i}.txt")

    def run(self):
        self.shell("{command} {i} > {output}")

class Merge(Task):
    size = luigi.IntParameter()
    command = luigi.Parameter(default="echo")

    def requires(self):
        return [Tiny(600 * (self.command == "sleep") + i, self.command) for i in range(self.size)]

    def output(self):
        return luigi.LocalTarget("merged.txt")

    def run(self):
        self.shell("cat {input} > {output}")

class Link(Tiny):
    def requires(self):
        return [Link(self.i - 1)] if self.i > 1 else []
"""
SNAKEFILE = f"""
rule merge:
    input: expand("out/{{i}}.txt", i=range({JOBS}))
    output: "merged.txt"
    localrule: True
    shell: "cat {{input}} > {{output}}"
rule tiny:
    output: "out/{{i}}.txt"
    shell: "echo {{wildcards.i}} > {{output}}"
"""
LAW = f"""
import os
import law

law.contrib.load("slurm", "htcondor")
HERE = os.path.dirname(os.path.abspath(__file__))

class Tiny(law.slurm.SlurmWorkflow, law.htcondor.HTCondorWorkflow):
    def create_branch_map(self):
        return dict(enumerate(range({JOBS})))

    def output(self):
        return law.LocalFileTarget(f"{{HERE}}/out/{{self.branch}}.txt")

    def run(self):
        os.system(f"echo {{self.branch}} > {{self.output().path}}")

    def slurm_output_directory(self):
        return law.LocalDirectoryTarget(f"{{HERE}}/jobs")

    htcondor_output_directory = slurm_output_directory

    def htcondor_job_config(self, config, job_num, branches):
        config.custom_content += [("getenv", "true"), ("log", "/dev/null")]
        return config

class Merge(law.Task):
    def requires(self):
        return Tiny.req(self)

    def output(self):
        return law.LocalFileTarget(f"{{HERE}}/merged.txt")

    def run(self):
        os.system("cat out/* > merged.txt")
"""
B2LUIGI = f"""
import os
import b2luigi

class Tiny(b2luigi.Task):
    i = b2luigi.IntParameter()
    batch_system = "slurm"

    def output(self):
        return b2luigi.LocalTarget(f"out/{{self.i}}.txt")

    def run(self):
        os.system(f"echo {{self.i}} > out/{{self.i}}.txt")

class Merge(b2luigi.Task):
    batch_system = "local"

    def requires(self):
        return [Tiny(i=i) for i in range({JOBS})]

    def output(self):
        return b2luigi.LocalTarget("merged.txt")

    def run(self):
        os.system("cat out/* > merged.txt")

if __name__ == "__main__":
    b2luigi.process(Merge(), workers={JOBS}, batch=True)
"""


def peers() -> Path:
    return peer("workflows", "snakemake", "snakemake-executor-plugin-slurm", "law", "b2luigi", "htcondor")


def merged(cluster: str, files: dict[str, str], command: list[object], jobs: int = JOBS) -> float:
    """The seconds that a command takes to run the tiny jobs and merge them, in a new folder."""
    folder, env = fresh_folder("clusters"), service("sshd" if cluster == "ssh" else cluster)
    env |= {"PYTHONPATH": str(folder), "PATH": f"{os.environ['PATH']}:{peers()}", "LAW_HOME": str(folder / ".law")}
    env["LAW_CONFIG_FILE"] = str(folder / "law.cfg")
    (folder / "out").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    if cluster == "htcondor":  # as the pool's user, whose own Python takes law from the peers' environment
        user = pwd.getpwnam(env["HTCONDOR_TEST_USER"])
        env |= {"PATH": f"{folder}:{env['HTCONDOR_TEST_PATH']}", "HOME": user.pw_dir, "USER": user.pw_name}
        env["XDG_STATE_HOME"] = str(folder)
        if command[0] == "law":
            env["PYTHONPATH"] += f":{next(peers().parent.glob('lib/*/site-packages'))}"
            (folder / "law").write_text('#!/bin/sh\nexec python -m law "$@"\n')
            (folder / "law").chmod(0o755)
        subprocess.run(["chown", "-R", f"{user.pw_name}:", folder], check=True)
        command = ["/usr/bin/setpriv", "--reuid", user.pw_uid, "--regid", user.pw_gid, "--clear-groups", *command]
    seconds = timed(command, folder, env=env).seconds
    assert sorted(map(int, (folder / "merged.txt").read_text().split())) == list(range(jobs))
    return seconds


def ours(cluster: str, *flags: object, jobs: int = JOBS, repeat: int = 3) -> float:
    command = ["luigi", "--module", "flow", "Merge", "--size", jobs, "--cluster", cluster, *flags]
    return statistics.median(merged(cluster, {"flow.py": OURS}, command, jobs) for _ in range(repeat))


def with_law(cluster: str) -> float:
    tuning = ["--Tiny-workflow", cluster, "--Tiny-poll-interval", "1s", "--Tiny-tasks-per-job", 25]
    files = {"jobs_flow.py": LAW, "law.cfg": "[luigi_core]\nlocal_scheduler: True\nno_lock: True\n"}
    return merged(cluster, files, ["law", "run", "jobs_flow.Merge", "--local-scheduler", *tuning])


def with_snakemake(*tuning: object) -> float:
    # Snakemake drops SLURM_CONF, and Slurm's commands would then look for a controller through DNS.
    wrappers, settings = fresh_folder("slurm-commands"), shlex.quote(service("slurm")["SLURM_CONF"])
    for name in ("srun", "sbatch", "sacct", "sacctmgr", "squeue", "scancel", "scontrol", "sinfo", "sshare"):
        (wrappers / name).write_text(f'#!/bin/sh\nSLURM_CONF={settings} exec {shutil.which(name)} "$@"\n')
        (wrappers / name).chmod(0o755)
    command: list[object] = ["env", f"PATH={wrappers}:{peers()}:{os.environ['PATH']}"]
    command += [peers() / "snakemake", "--executor", "slurm", "--jobs", JOBS, "--scheduler", "greedy"]
    command += ["--slurm-no-account"]
    command += ["--default-resources", "slurm_partition=submit", "mem_mb=1000", "runtime=10"]
    command += ["--slurm-init-seconds-before-status-checks", 1, "--seconds-between-status-checks", 1]
    return merged("slurm", {"Snakefile": SNAKEFILE}, [*command, "--max-jobs-per-timespan", "100000/1s", *tuning])


def slurm() -> None:
    compare("200 tiny jobs on Slurm", ours("slurm"), "law", with_law("slurm"), faster=15)


def snakemake_arrays() -> None:
    compare("200 tiny jobs on Slurm", ours("slurm"), "Snakemake", with_snakemake("--slurm-array-jobs", "all"), faster=8)


def snakemake_groups() -> None:
    # Eight jobs of two CPUs fill the test node. Left to itself, each would ask for 25 and never start.
    theirs = with_snakemake("--groups", "tiny=g", "--group-components", "g=25", "--cores", 2)
    compare("200 tiny jobs on Slurm", ours("slurm"), "Snakemake", theirs, faster=8)


def b2luigi() -> None:
    theirs = merged("slurm", {"jobs_flow.py": B2LUIGI}, [peers() / "python", "jobs_flow.py"])
    compare("200 tiny jobs on Slurm", ours("slurm"), "b2luigi", theirs, faster=15)


def htcondor() -> None:
    compare("200 tiny jobs on HTCondor", ours("htcondor"), "law", with_law("htcondor"), faster=8)


def each_way() -> None:
    ssh = ["--ssh-config-file", service("sshd")["SSH_TEST_CONFIG"]]
    ways = {
        "Slurm": ["slurm"],
        "Slurm through a login node": ["slurm", "--slurm-login", "node1", *ssh],
        "HTCondor": ["htcondor"],
        "HTCondor with file transfer": ["htcondor", "--htcondor-transfer"],
        "SSH": ["ssh", "--ssh-hosts", "node1:2 node2:2", *ssh],
    }
    for name, way in ways.items():
        figures = (f"{jobs:,} jobs {ours(*way, jobs=jobs, repeat=1):.3g} s" for jobs in (2, JOBS, 10 * JOBS))
        print(f"{name}: {'; '.join(figures)}", flush=True)


def file_server() -> None:
    """Count the requests that each tiny task costs the server of scripts/services/hosts, with 6 and with 30 jobs."""
    env, hosts = os.environ | service("hosts"), ROOT / "scripts/services/hosts"

    def requests() -> dict[str, int]:
        lines = subprocess.check_output([hosts, "forget"], env=env, text=True).splitlines()
        return {host: int(count) for host, count in map(str.split, lines)}

    for slots in (3, 15):
        with tempfile.TemporaryDirectory(dir=env["HOSTS_SHARED"]) as folder:
            Path(folder, "flow.py").write_text(OURS)
            command = [hosts, "on", "login1", "greenpipe", "run", "--module", "flow", "Merge", "--size", "600"]
            command += ["--cluster", "ssh", "--ssh-hosts", f"node1:{slots} node2:{slots}", "--quiet"]
            for kind, most in ((f"{2 * slots} jobs", 25), ("nothing to do", 4.5)):
                before = requests()
                subprocess.run([*command, "--ssh-config-file", env["SSH_TEST_CONFIG"]], cwd=folder, env=env, check=True)
                each = {host: (count - before[host]) / 600 for host, count in requests().items()}
                limit(f"{kind}, the driver", each["login1"], "requests a task", most)
                limit(f"{kind}, the nodes", each["node1"] + each["node2"], "requests a task", most)


def job_start() -> None:
    """Count the system calls that name a path, in a whole job that runs one tiny task."""
    folder, env = fresh_folder("clusters"), service("slurm") | {"PYTHONPATH": "."}
    (folder / "flow.py").write_text(OURS)
    tracing = "strace --follow-forks -qq --trace=%file --signal=none --output=calls --attach=$$ & sleep 1"
    timed(
        ["luigi", "--module", "flow", "Tiny", "--i", 1, "--cluster", "slurm", "--slurm-setup", tracing], folder, env=env
    )
    time.sleep(2)  # the job ends after its run
    calls = [line for line in (folder / "calls").read_text().splitlines() if "resumed>" not in line]
    assert any("out/" in line for line in calls)
    limit("a job with one task", len(calls), "path calls", 1600)


def chain() -> None:
    folder, env = fresh_folder("clusters"), service("slurm") | {"PYTHONPATH": "."}
    (folder / "flow.py").write_text(OURS)
    links = """
        job=$(sbatch --parsable --wrap 'echo 1 > 1.txt')
        for i in 2 3 4 5; do job=$(sbatch --parsable --dependency=afterok:$job --wrap "echo $i > $i.txt"); done
        until [ -e 5.txt ]; do sleep 0.02; done; rm 5.txt
    """
    floor = timed(["bash", "-ec", links], folder, env=env, repeat=3)
    command = ["luigi", "--module", "flow", "Link", "--i", 5, "--cluster", "slurm", "--force-all"]
    compare("a chain of five", timed(command, folder, env=env, repeat=3).seconds, "afterok", floor.seconds, within=1.25)


def in_flight() -> None:
    folder, env = fresh_folder("clusters"), os.environ | service("slurm") | {"PYTHONPATH": "."}
    (folder / "flow.py").write_text(OURS)
    command = ["luigi", "--module", "flow", "Merge", "--size", "5000", "--command", "sleep", "--cluster", "slurm"]
    driver, began = psutil.Popen([*command, "--quiet"], cwd=folder, env=env), time.monotonic()
    try:
        while subprocess.check_output(["squeue", "-hr", "--name=Tiny"], env=env).count(b"\n") < 5000:
            assert driver.poll() is None
            time.sleep(0.5)
        print(f"5,000 jobs were in the queue after {time.monotonic() - began:.1f} s")
        time.sleep(10)
        megabytes = sum(process.memory_info().rss for process in (driver, *driver.children())) / (1 << 20)
        limit("5,000 jobs in flight, the driver and its template", megabytes, "MB", 300)
    finally:
        subprocess.run(["greenpipe", "cancel"], cwd=folder, env=env, check=True)
        driver.wait()


if __name__ == "__main__":
    peers_cases = snakemake_arrays, snakemake_groups, b2luigi
    main(slurm, htcondor, each_way, file_server, job_start, chain, in_flight, *peers_cases)
