"""The command line, and a Snakefile's place among greenpipe's own tasks and commands."""

import pytest

from contrib.errors import UserError
from contrib.snakefiles import options, requests

COPY = """
    rule copy:
        input: "in.txt"
        output: "{name}.out"
        shell: "cat {input} > {output}; echo {config[tail]} >> {output}"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--immediate-submit"], "--immediate-submit is not supported"),
        (["--rerun-triggers", "mtime"], "--rerun-triggers is not supported.*--touch"),
        (["--slurm-requeue"], "unrecognized arguments: --slurm-requeue"),
        (["--profile", "cloud"], "--default-storage-provider is not supported"),
    ],
)
def test_an_unsupported_flag_is_refused_by_name(snake, project, monkeypatch, words, message):
    project.write("cloud/config.yaml", "default-storage-provider: s3\n")
    monkeypatch.chdir(project.path)
    with pytest.raises(UserError, match=message):
        options.read(words)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "flags", "message"),
    [
        ('cwl: "tool.cwl"', [], "rule b: the cwl directive is not supported"),
        ('script: "gone.py"', [], "gone.py does not exist"),
        ('conda: "named"\n    shell: "true"', ["--use-conda"], "a conda environment by name is not supported"),
        ('shell: "echo {inptu}"', [], "inptu"),
        ('input: "absent"\n    shell: "true"', [], "absent"),
        ('shel: "true"', [], 'Snakefile", line 8'),
        ('shell: "true"', ["--cluster", "qsub -V"], "'qsub -V' is not supported"),
    ],
)
def test_a_faulty_or_unsupported_rule_stops_the_run_before_any_work(snake, project, rule, flags, message):
    start = 'rule all:\n    input: "a", "b"\nrule a:\n    output: touch("a")\n    priority: 1\n'
    snake.define(f'{start}rule b:\n    output: "b"\n    {rule}\n')
    text = snake.run("-c1", *flags, ok=False)
    assert message in text
    assert "Traceback" not in text
    assert not (project / "a").exists()


def test_the_resources_of_snakemakes_slurm_plugin():
    resources = {"mem_mb_per_cpu": 500, "runtime": 90, "slurm_account": "lab", "slurm_extra": "'--qos=long --nice=5'"}
    asked = requests.from_resources(resources, 4, "slurm")
    assert (asked["cpus"], asked["memory"], asked["walltime"]) == (4, 2000, 90)
    assert asked["cluster_options"] == ["--account=lab --qos=long --nice=5"]
    resources = {"gpu": 2, "gpu_model": "a100", "cpus_per_gpu": 3, "clusters": "other", "qos": "short"}
    asked = requests.from_resources(resources, 1, "slurm")
    assert (asked["cpus"], asked["gpus"]) == (6, 2)
    assert asked["cluster_options"] == ["--qos=short --clusters=other --gres=gpu:a100:2"]


def test_slurm_extra_may_end_in_a_quote():
    asked = requests.from_resources({"slurm_extra": "--constraint='a|b'"}, 1, "slurm")
    assert asked["cluster_options"] == ["'--constraint=a|b'"]


@pytest.mark.parametrize("typed", ["min.count", "min"])
def test_an_r_script_depends_on_a_key_with_a_dot(tmp_path, typed):
    from contrib.snakefiles.rule_code import used_by_script

    (tmp_path / "a.R").write_text(f"x <- snakemake@config${typed}\n")
    configs = [{"min.count": 1, "other": 1}, {"min.count": 1, "other": 2}, {"min.count": 2, "other": 1}]
    first, same, changed = (used_by_script(str(tmp_path / "a.R"), config) for config in configs)
    assert first == same != changed


def test_the_resources_of_snakemakes_htcondor_plugin():
    resources = {"request_disk": "8GB", "classad_JobFlavour": "espresso", "classad_Weight": 2, "disk_mb": 1000}
    lines = requests.from_resources(resources, 1, "htcondor")["cluster_options"]
    assert lines == ["request_disk = 8GB", '+JobFlavour = "espresso"', "+Weight = 2"]


@pytest.mark.slow
def test_a_cron_entry_runs_a_snakefile(snake, project):
    snake.define(COPY)
    project.write("in.txt", "in\n")
    install = ["cron", "install", "@daily", "--scrontab", "snakemake", "x.out", "-c1", "--config", "tail=end"]
    assert "--dry-run are for a run from a terminal" in project.greenpipe(*install, "-n", ok=False).stderr
    line = project.greenpipe(*install).stdout.splitlines()[-1]
    assert project.run("env", "-i", "sh", "-c", line.removeprefix("0 0 * * * ")).text == ""
    assert project.read("x.out") == "in\nend\n"
    assert "runs: greenpipe snakemake x.out" in project.greenpipe("cron", "list").stdout


@pytest.mark.slow
def test_another_folder_a_config_file_and_greenpipes_own_commands(snake, project):
    project.write("flow/Snakefile", COPY)
    project.write("work/in.txt", "in\n")
    project.write("settings.yml", "tail: end\n")
    flags = ["-s", "flow/Snakefile", "-d", "work", "--configfile", "settings.yml"]
    assert "digraph" in snake.run("x.out", *flags, "--dag")
    assert not (project / "work/x.out").exists()
    snake.run(*flags, "--", "x.out")
    assert project.read("work/x.out") == "in\nend\n"
    inside = ["env", "-C", "work", "greenpipe"]
    assert "cat in.txt > x.out" in project.run(*inside, "logs", "copy", "--name", "x").text
    assert "copy" in project.run(*inside, "usage").text
    project.write("work/in.txt", "changed\n")
    assert "in.txt changed" in project.run(*inside, "status").text


@pytest.mark.slow
def test_a_task_can_require_a_snakefiles_target(snake, project):
    upper = """
    rule upper:
        input: "a.out"
        output: "upper"
        run:
            shell("tr a-z A-Z < {input} > {output}")
    """
    snake.define(COPY + upper)
    project.write("in.txt", "in\n")
    project.write(
        "flow.py",
        """
        import luigi
        from contrib import Task
        from contrib.snakefiles import SnakefileTarget

        class Last(Task):
            def requires(self):
                return [SnakefileTarget(path, flags="--config tail=end") for path in ("upper", "a.out")]

            def output(self):
                return luigi.LocalTarget("last.txt")

            def run(self):
                self.shell("cat {input} > {output}")
        """,
    )
    project.greenpipe("run", "--module", "flow", "Last")
    assert project.read("last.txt") == "IN\nEND\nin\nend\n"
    assert snake.ran("upper", "--config", "tail=end") == set()
    project.write("in.txt", "new\n")
    project.greenpipe("run", "--module", "flow", "Last")
    assert project.read("last.txt") == "NEW\nEND\nnew\nend\n"
    project.edit("flow.py", "tail=end", "tail=end --notemp")
    assert "--notemp would apply to" in project.greenpipe("run", "--module", "flow", "Last", ok=False).text
