"""Snakefiles on clusters, and in containers and conda environments."""

import pytest
from environments.test_conda import publish
from support.clusters import cluster_project
from support.snakefiles import Snake

pytestmark = pytest.mark.server

PROFILE = """
    cluster:
      mkdir -p slurm_logs/{rule} &&
      sbatch
        --partition={resources.partition}
        --job-name=smk-{rule}-{wildcards}
        --output=slurm_logs/{rule}/%j.out
        --time={resources.time}
        --comment=lab
        --mem={resources.mem_mb}
    default-resources:
      - partition=submit
      - time="02:00:00"
      - mem_mb=700
    restart-times: 1
    latency-wait: 3600
    jobs: 50
    keep-going: True
    use-conda: True
"""


def test_a_profiles_sbatch_line_gives_each_rule_its_resources(service, tmp_path):
    with cluster_project("slurm", service, tmp_path) as project:
        snake = Snake(project)
        project.write("profile/config.yml", PROFILE)
        snake.define("""
            SHOW = "scontrol show job $SLURM_JOB_ID"
            rule all:
                input: expand("{index}.tiny", index=range(20)), "gpu.txt", "here.txt"
            rule tiny:
                output: "{index}.tiny"
                shell: "echo $SLURM_JOB_ID > {output}"
            rule train:
                output: "gpu.txt"
                threads: 2
                resources: partition="submit-gpu", gpu=1, mem_mb=lambda wildcards, attempt: 400 * attempt
                run:
                    assert resources.mem_mb == 800
                    shell("{SHOW} > {output}")
            rule here:
                output: "here.txt"
                localrule: True
                shell: "echo ${{SLURM_JOB_ID:-none}} > {output}"
        """)
        snake.run("--profile", "profile")
        for part in ("Partition=submit-gpu", "MinMemoryNode=800M", "CPUs/Task=2", "gpu:1", "=02:00:00", "Comment=lab"):
            assert part in project.read("gpu.txt")
        assert project.read("here.txt") == "none\n"
        assert len({project.read(f"{index}.tiny") for index in range(20)}) < 20
        assert snake.ran("-c1") == set()


def test_the_slurm_executor_passes_on_the_resources_of_snakemakes_plugin(service, tmp_path):
    with cluster_project("slurm", service, tmp_path) as project:
        snake = Snake(project)
        snake.define("""
            rule train:
                output: "job.txt"
                threads: 2
                resources: slurm_partition="submit-gpu", gpu=1, runtime=90, slurm_extra="--comment=lab"
                shell: "scontrol show job $SLURM_JOB_ID > {output}"
        """)
        snake.run("--executor", "slurm", "-j4", "--default-resources", "mem_mb=600")
        for part in ("Partition=submit-gpu", "MinMemoryNode=600M", "CPUs/Task=2", "gpu:1", "=01:30:00", "Comment=lab"):
            assert part in project.read("job.txt")
        assert snake.ran("-c1") == set()


@pytest.mark.parametrize("cluster", ["ssh", "htcondor"])
@pytest.mark.long
def test_a_checkpoint_and_a_run_block_on_the_other_clusters(service, tmp_path, cluster):
    with cluster_project(cluster, service, tmp_path) as project:
        snake = Snake(project)
        snake.define("""
            rule join:
                input: lambda _: expand("{name}.part", name=open(checkpoints.names.get().output[0]).read().split())
                output: "joined.txt"
                run:
                    shell("cat {input} > {output}")
            checkpoint names:
                output: "names.txt"
                shell: "echo a b > {output}"
            rule part:
                output: "{name}.part"
                shell: "echo {wildcards.name} > {output}"
        """)
        flags = ["--executor", cluster, "-j4", "--default-resources", "mem_mb=300"]
        snake.run(*flags)
        assert project.read("joined.txt") == "a\nb\n"
        assert cluster in project.greenpipe("usage", "join").text
        project.edit("Snakefile", "rule part:", "# a comment\nrule part:")
        assert snake.ran(*flags) == set()


def test_commands_run_blocks_and_scripts_enter_a_container(snake, project, service):
    images = service("containers")
    project.env["PATH"] = f"{images['CONTAINERS_BIN']}:{project.env['PATH']}"
    snake.define(f"""
        container: "{images["TEST_SIF"]}"
        rule all:
            input: "shell.txt", "run.txt", "script.txt"
        rule a:
            output: "shell.txt"
            shell: "ls / > {{output}}"
        rule b:
            output: "run.txt"
            run:
                shell("ls / > {{output}}")
        rule c:
            output: "script.txt"
            script: "list.sh"
    """)
    project.write("list.sh", 'ls / > "${snakemake_output[0]}"\n')
    snake.run()
    outside = project.read("shell.txt")
    assert len(snake.ran("--sdm", "apptainer")) == 3
    assert outside not in [project.read(f"{name}.txt") for name in ("shell", "run", "script")]


def test_declared_variables_enter_a_container_and_count(snake, project, service):
    images = service("containers")
    project.env.update(PATH=f"{images['CONTAINERS_BIN']}:{project.env['PATH']}", CUT="3")
    snake.define(f"""
        envvars: "CUT"
        container: "{images["TEST_SIF"]}"
        rule a:
            output: "a.txt"
            shell: "env | grep ^CUT > {{output}}"
    """)
    for cut in "34":
        project.env["CUT"] = cut
        snake.run("--sdm", "apptainer")
        assert project.read("a.txt") == f"CUT={cut}\n"


@pytest.mark.slow
def test_piped_rules_each_have_their_own_conda_environment(snake, project):
    project.env.update(MAMBA_ROOT_PREFIX=str(project.path.parent / "mamba"), MAMBA_NO_RC="true")
    publish(project / "channel", "1")
    packages = f'channels: ["file://{project / "channel"}", nodefaults]\ndependencies: [greet]\n'
    for name in ("one", "two"):
        project.write(f"workflow/envs/{name}.yaml", f"{packages}variables: {{MOOD: {name}}}\n")
    project.write("workflow/mood.py", "import os\nopen(snakemake.output[0], 'w').write(os.environ['MOOD'])\n")
    project.write(
        "workflow/Snakefile",
        """
        rule all:
            input: "both.txt", "script.txt"
        rule first:
            output: pipe("stream")
            conda: "envs/one.yaml"
            shell: "printenv MOOD > {output}"
        rule second:
            input: "stream"
            output: "both.txt"
            conda: "envs/two.yaml"
            shell: "(cat {input}; printenv MOOD) > {output}"
        rule script:
            output: "script.txt"
            conda: "envs/two.yaml"
            script: "mood.py"
        """,
    )
    snake.run("--use-conda")
    assert (project.read("both.txt"), project.read("script.txt")) == ("one\ntwo\n", "two")
    project.edit("workflow/envs/one.yaml", "MOOD: one", "MOOD: uno")
    assert snake.ran("--use-conda") == {"second()"}


def test_envmodules_are_loaded_only_when_asked_for(snake, project, service):
    project.env.update(MODULESHOME=service("modules")["TCL_TEST_HOME"], MODULEPATH=str(project / "modules"))
    project.write("modules/aligner/1.0", "#%Module\nsetenv ALIGNER 1.0\n")
    snake.define("""
        rule a:
            output: "a.txt"
            envmodules: "aligner/1.0"
            shell: "echo ${{ALIGNER:-none}} > {output}"
    """)
    snake.run()
    assert project.read("a.txt") == "none\n"
    snake.run("--use-envmodules")
    assert project.read("a.txt") == "1.0\n"
