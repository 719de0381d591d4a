"""What a rule can say."""

import os
import signal
import sys

import pytest
from support.project import BIN, wait_for


def test_the_kinds_of_rule_and_of_output(snake, project):
    snake.define("""
        module other:
            snakefile: "other/Snakefile"
            config: {"word": "inner"}
        use rule * from other as other_*

        localrules: bash
        onstart:
            shell("echo start >> events")
        onsuccess:
            shell("cat {log} >> events")

        rule all:
            default_target: True
            input: "bash.txt", "wrapped.txt", "inner.txt", "piped.txt", "folder", "done", "shadowed.txt"
        rule bash:
            output: protected("bash.txt")
            params: word="two words"
            group: "any"
            script: "script.sh"
        rule wrapped:
            output: "wrapped.txt"
            wrapper: "file:wrappers/echo"
        rule source:
            output: pipe("stream")
            shell: "seq 100000 > {output}"
        rule sink:
            input: "stream"
            output: "piped.txt"
            shell: "wc -l < {input} > {output}"
        rule folder:
            output: directory("folder"), touch("done")
            log: "logs/made.log"
            benchmark: "folder.tsv"
            shell: "mkdir {output[0]}; echo noted > {log}"
        rule shadowed:
            input: "piped.txt"
            output: "shadowed.txt"
            shadow: "minimal"
            shell: "touch litter; ls > {output}"
    """)
    project.write(
        "other/Snakefile", 'rule word:\n    output: "inner.txt"\n    shell: "echo {config[word]} > {output}"\n'
    )
    project.write("script.sh", 'echo "${snakemake_params[word]}" > "${snakemake_output[0]}"\n')
    project.write("wrappers/echo/wrapper.py", "open(snakemake.output[0], 'w').write(snakemake.rule)\n")
    snake.run("-c2")
    made = [
        project.read(name).strip() for name in ("bash.txt", "wrapped.txt", "inner.txt", "piped.txt", "logs/made.log")
    ]
    assert made == ["two words", "wrapped", "inner", "100000", "noted"]
    assert project.read("shadowed.txt").split() == ["litter", "piped.txt", "shadowed.txt"]
    assert project.read("folder.tsv").startswith("s\th:m:s\t")
    assert (project / "done").exists()
    assert not {"litter", "stream"} & set(os.listdir(project.path))
    assert not (project / "bash.txt").stat().st_mode & 0o222

    events = project.read("events")
    assert events.startswith("start\n")
    assert "Ran sink()" in events
    assert snake.ran("-c2") == set()
    assert project.read("events") == events


FAILING = """
    onerror:
        shell("cp {log} mail")
    rule all:
        input: "a.txt", "b.txt"
    rule a:
        output: "a.txt"
        log: "a.log"
        priority: 1
        retries: 2
        resources: mem_mb=lambda wildcards, attempt: 100 * attempt
        shell:
            "echo {resources.mem_mb} | tee {output} >> tries; echo oh no > {log}; "
            "test {resources.mem_mb} -ge 300"
    rule b:
        output: "b.txt"
        shell: "touch {output}"
"""


@pytest.mark.slow
def test_a_retry_asks_for_more_and_a_failure_keeps_the_last_result(snake, project):
    snake.define(FAILING)
    snake.run("-c1")
    assert project.read("tries").split() == ["100", "200", "300"]

    project.edit("Snakefile", "-ge 300", "-ge 400")
    (project / "b.txt").unlink()
    assert "oh no" in snake.run("-c1", ok=False)
    assert project.read("a.txt") == "300\n"
    assert "Failed: a()" in project.read("mail")
    assert not (project / "b.txt").exists()
    assert snake.ran("-c1", "-k", ok=False) == {"b()"}


@pytest.mark.slow
def test_half_a_file_from_a_killed_run_is_whole_for_neither_program(snake, project):
    snake.define("""
        rule a:
            output: "a.txt"
            shell: "echo half > {output}; until test -e go; do sleep 0.1; done; echo rest >> {output}"
    """)
    running = project.start("greenpipe", "snakemake")
    wait_for((project / "a.txt").exists)
    running.process.send_signal(signal.SIGKILL)
    running.wait(ok=False)
    assert "Nothing to be done" not in snake.stock("-n", ok=None)
    project.write("go", "")
    snake.run()
    assert project.read("a.txt") == "half\nrest\n"


@pytest.mark.slow
def test_services_updates_checks_and_rules_without_outputs(snake, project):
    snake.define("""
        rule show:
            input: "client.txt", "diary.txt"
            shell: "cat {input}"
        rule server:
            output: service("address")
            shell: "echo here > draft; mv draft {output}; sleep 600"
        rule client:
            input: "address"
            output: ensure("client.txt", non_empty=True)
            shell: "cat {input} > {output}"
        rule diary:
            output: update("diary.txt")
            shell: "echo day >> {output}"
        rule empty:
            output: ensure("empty.txt", non_empty=True)
            shell: "touch {output}"
    """)
    assert "here\nday\n" in snake.run()
    assert snake.ran() == {"show()"}
    assert "here\nday\nday\n" in snake.run("-R", "diary")
    assert "empty.txt is empty" in snake.run("empty", ok=False)
    assert not (project / "empty.txt").exists()


@pytest.mark.server
def test_an_r_script(snake, project, service):
    service("r")
    snake.define("""
        rule mean:
            input: numbers="numbers.txt"
            output: "mean.txt"
            script: "mean.R"
    """)
    project.write("numbers.txt", "1 2 6\n")
    project.write("mean.R", 'cat(mean(scan(snakemake@input[["numbers"]])), file = snakemake@output[[1]])\n')
    snake.run()
    assert project.read("mean.txt") == "3"
    assert snake.ran() == set()
    project.edit("mean.R", "mean(", "median(")
    snake.run()
    assert project.read("mean.txt") == "2"


@pytest.mark.slow
def test_a_script_runs_with_a_python_whose_path_has_a_space(snake, project, tmp_path):
    (tmp_path / "my python").symlink_to(sys.prefix)
    snake.define('rule a:\n    output: "a"\n    script: "a.py"\n')
    project.write("a.py", "import sys\nopen(snakemake.output[0], 'w').write(sys.executable)\n")
    project.run(tmp_path / "my python/bin/python", BIN / "greenpipe", "snakemake", "-c1")
    assert project.read("a") == str(tmp_path / "my python/bin/python")
