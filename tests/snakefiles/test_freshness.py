"""Which jobs rerun."""

import pytest

STAGES = """
    configfile: "config.yml"
    SAMPLES = set(config["samples"])

    def label(text):
        return PREFIX + text

    PREFIX = "n="

    rule all:
        input: "total.txt"

    rule pick:
        input: "raw/{sample}.txt"
        output: "picked/{sample}.txt"
        params: cut=lambda wildcards: config["samples"][wildcards.sample]
        threads: 2
        shell: "sh pick.sh {params.cut} {input} {threads} > {output}"

    rule total:
        input: expand("picked/{sample}.txt", sample=SAMPLES)
        output: "total.txt"
        run:
            lines = sum(len(open(path).readlines()) for path in input)
            open(output[0], "w").write(label(str(lines * config["scale"])))
"""
PICKS = {f"pick(sample={name})" for name in "abc"}


@pytest.fixture
def stages(snake, project):
    snake.define(STAGES)
    project.write("config.yml", "samples: {a: 1, b: 1, c: 1}\nscale: 1\ntitle: one\n")
    project.write("pick.sh", "awk -v cut=$1 '$1 > cut' $2 | grep -vxFf veto.idx\n")
    project.write("veto.idx", "9\n")
    for name in "abc":
        project.write(f"raw/{name}.txt", "1\n2\n3\n4\n")
    return snake


@pytest.mark.slow
def test_an_edit_reruns_the_jobs_that_it_reaches_and_no_others(stages, project):
    assert stages.ran("-c2") == {*PICKS, "total()"}
    assert project.read("total.txt") == "n=9"

    project.edit("Snakefile", "rule pick:", "# A comment moves every line.\n\nrule pick:")
    project.edit("config.yml", "one", "two")
    (project / "raw/a.txt").touch()
    assert stages.ran("-c1") == set()

    project.edit("config.yml", "b: 1", "b: 2")
    assert stages.ran() == {"pick(sample=b)", "total()"}

    project.edit("veto.idx", "9", "4")  # no rule names this file
    assert stages.ran() == {*PICKS, "total()"}

    project.edit("pick.sh", "awk", "true; awk")
    project.edit("Snakefile", '"n="', '"N="')
    why = stages.run("--why")
    assert "pick.sh changed" in why
    assert "variable PREFIX changed" in why
    assert stages.ran() == {*PICKS, "total()"}
    assert project.read("total.txt") == "N=5"


def test_results_are_taken_over_from_snakemake_and_handed_back(stages, project):
    project.edit("Snakefile", "set(", "sorted(")
    stages.stock()
    project.edit("config.yml", "c: 1", "c: 3")
    (project / "picked/a.txt").unlink()  # Snakemake remakes this only because `total` must run
    assert stages.ran() == {"pick(sample=a)", "pick(sample=c)", "total()"}
    assert "Nothing to be done" in stages.stock("-n")

    project.edit("config.yml", "a: 1", "a: 2")
    assert "params have changed" in stages.stock("-n").lower()

    project.edit("pick.sh", "$1 > cut", "$1 >= cut")  # pick(sample=b) has never run here
    assert stages.ran() == {*PICKS, "total()"}


@pytest.mark.slow
def test_a_restored_result_is_known_to_snakemake_and_a_job_with_a_log_runs_again(snake, project):
    snake.define("""
        rule all:
            input: "plain.txt", "logged.txt"
        rule plain:
            output: "plain.txt"
            params: cut=config["cut"]
            shell: "echo {params.cut} $RANDOM > {output}"
        rule logged:
            output: "logged.txt"
            log: "cut.log"
            params: cut=config["cut"]
            shell: "echo {params.cut} | tee {log} > {output}"
    """)
    snake.run("--config", "cut=1")
    first = project.read("plain.txt")
    snake.run("--config", "cut=2")
    snake.run("--config", "cut=1")
    assert (project.read("plain.txt"), project.read("cut.log")) == (first, "1\n")
    assert "params have changed" in snake.stock("-n", "plain", "--config", "cut=2").lower()


@pytest.mark.slow
def test_a_deleted_intermediate_is_remade_only_when_it_is_needed(stages, project):
    stages.run()
    (project / "picked/a.txt").unlink()
    assert stages.ran() == set()
    project.edit("config.yml", "scale: 1", "scale: 2")
    assert stages.ran() == {"pick(sample=a)", "total()"}
    assert (project / "picked/a.txt").exists()


@pytest.mark.slow
@pytest.mark.long
def test_the_flags_that_choose_jobs(stages, project):
    assert stages.ran("-n") == set()
    assert stages.ran("picked/a.txt") == {"pick(sample=a)"}
    assert stages.ran("-U", "pick") == PICKS - {"pick(sample=a)"}
    assert stages.ran("total") == {"total()"}
    assert stages.ran("-R", "picked/b.txt") == {"pick(sample=b)", "total()"}
    assert stages.ran("-R", "pick") == {*PICKS, "total()"}
    assert stages.ran("-f", "total.txt") == {"total()"}
    assert stages.ran("-Fp") == {*PICKS, "total()"}
    assert "sh pick.sh 1 raw/a.txt" in stages.last.text
    assert stages.ran("--config", "scale=3") == {"total()"}
    assert project.read("total.txt") == "n=27"

    project.edit("Snakefile", "sh pick.sh", "sh  pick.sh")
    stages.run("--touch")
    assert stages.ran() == set()
    assert project.read("total.txt") == "n=27"
    assert "Nothing to be done" in stages.stock("-n")


@pytest.mark.slow
def test_a_script_reruns_for_its_own_code_and_for_the_config_that_it_reads(snake, project):
    snake.define("""
        configfile: "config.yml"
        rule greet:
            output: "greeting.txt"
            script: "scripts/greet.py"
    """)
    project.write("config.yml", "name: Ada\nother: 1\n")
    project.write("scripts/words.py", "HELLO = 'Hello'\n")
    project.write(
        "scripts/greet.py",
        "import words\nopen(snakemake.output[0], 'w').write(words.HELLO + snakemake.config['name'])\n",
    )
    snake.run()
    project.edit("config.yml", "other: 1", "other: 2")
    project.edit("scripts/greet.py", "import words", "import words  # beside this file")
    assert snake.ran() == set()
    project.edit("config.yml", "Ada", "Emmy")
    assert snake.ran() == {"greet()"}
    project.edit("scripts/words.py", "Hello", "Hi ")
    snake.run()
    assert project.read("greeting.txt") == "Hi Emmy"


@pytest.mark.slow
def test_a_run_block_reruns_for_the_modules_classes_and_variables_that_it_uses(snake, project):
    snake.define("""
        import os
        from helpers import double

        class Offset:
            def value(self):
                return 1

        rule a:
            output: "a.txt"
            run:
                print(double(Offset().value()), os.environ["UNIT"], file=open(output[0], "w"), flush=True)
    """)
    project.write("helpers.py", "def double(x):\n    return 2 * x\n")
    project.env["UNIT"] = "m"
    snake.run()
    project.edit("helpers.py", "2 * x", "20 * x")
    snake.run()
    assert project.read("a.txt") == "20 m\n"
    project.edit("Snakefile", "return 1", "return 2")
    snake.run()
    assert project.read("a.txt") == "40 m\n"
    project.env["UNIT"] = "km"
    snake.run()
    assert project.read("a.txt") == "40 km\n"
    assert snake.ran() == set()


@pytest.mark.slow
def test_views_objects_and_the_shell_prefix_count_by_their_values(snake, project):
    snake.define("""
        import string

        class Cut:
            def __init__(self, value):
                self.value = value

        shell.prefix("export UNIT=u1; ")
        CUT, LABEL, SAMPLES = Cut("c1"), string.Template("t1"), {"s1": "a.fq"}

        rule all:
            input: "names", "cut", "label", "unit"
        rule names:
            output: "names"
            params: names=SAMPLES.keys()
            shell: "echo '{params.names}' > {output}"
        rule cut:
            output: "cut"
            shell: "echo {CUT.value} > {output}"
        rule label:
            output: "label"
            shell: "echo {LABEL.template} > {output}"
        rule unit:
            output: "unit"
            run:
                shell("echo $UNIT > {output}")
    """)
    snake.run()
    for letter in "cts":
        project.edit("Snakefile", f'"{letter}1"', f'"{letter}2"')
    assert snake.ran() == {"names()", "cut()", "label()"}
    project.edit("Snakefile", "u1", "u2")
    snake.run()
    assert project.read("unit") == "u2\n"


@pytest.mark.slow
def test_temporary_and_ancient_inputs_cause_no_rerun(snake, project):
    snake.define("""
        rule all:
            input: "count.txt", "summary.txt"
        rule align:
            output: temp("big.txt"), "stats.txt"
            shell: "echo 7 > {output[0]}; echo fine > {output[1]}"
        rule count:
            input: "big.txt", ancient("reference.txt")
            output: "count.txt"
            params: size=lambda wildcards, input: open(input[0]).read().strip()
            shell: "(echo {params.size}; cat {input[1]}) > {output}"
        rule summary:
            input: "stats.txt"
            output: "summary.txt"
            shell: "cat {input} > {output}"
    """)
    project.write("reference.txt", "v1\n")
    snake.run()
    assert project.read("count.txt") == "7\nv1\n"
    assert not (project / "big.txt").exists()
    project.write("reference.txt", "version 2\n")
    project.edit("Snakefile", "cat {input} >", "cat {input} {input} >")
    assert snake.ran() == {"summary()"}


@pytest.mark.slow
def test_a_deleted_temporary_file_is_not_remade_for_a_job_that_only_lists_its_folder(snake, project):
    snake.define("""
        rule overview:
            input: "qc/trimmed.txt"
            output: "overview.txt"
            shell: "test ! -e qc/reads.txt; ls qc > {output}"
        rule reads:
            output: temp("qc/reads.txt")
            shell: "echo once >> tries; touch {output}"
        rule trim:
            input: "qc/reads.txt"
            output: "qc/trimmed.txt"
            shell: "touch {output}"
    """)
    snake.run()
    assert (project.read("overview.txt"), project.read("tries")) == ("trimmed.txt\n", "once\n")
    assert snake.ran() == set()


CHECKPOINT = """
    rule all:
        input: "joined.txt"

    checkpoint split:
        input: "words.txt"
        output: directory("parts")
        shell: "for word in $(cat {input}); do mkdir -p parts/${{word%=*}}; echo $word > parts/${{word%=*}}/in; done"

    rule shout:
        input: "parts/{name}/in"
        output: "parts/{name}/out"
        shell: "tr a-z A-Z < {input} > {output}; date > parts/{wildcards.name}/undeclared"

    def shouted(wildcards):
        names = sorted(glob_wildcards(checkpoints.split.get().output[0] + "/{name}/in").name)
        return expand("parts/{name}/out", name=names)

    rule join:
        input: shouted
        output: "joined.txt"
        shell: "cat {input} > {output}"
"""


@pytest.mark.slow
def test_a_checkpoint_decides_the_jobs_that_write_inside_its_folder(snake, project):
    snake.define(CHECKPOINT)
    project.write("words.txt", "a=x b=y\n")
    assert snake.ran() == {"split()", "shout(name=a)", "shout(name=b)", "join()"}
    assert project.read("joined.txt") == "A=X\nB=Y\n"
    assert snake.ran() == set()
    project.write("words.txt", "a=x c=z\n")
    snake.run()
    assert project.read("joined.txt") == "A=X\nC=Z\n"


@pytest.mark.slow
def test_the_jobs_behind_a_checkpoint_are_taken_over_too(snake, project):
    snake.define(CHECKPOINT)
    project.write("words.txt", "a=x b=y\n")
    snake.stock()
    assert snake.ran() == set()
    assert snake.ran("-R", "shout") == {"shout(name=a)", "shout(name=b)", "join()"}


@pytest.mark.slow
def test_an_undeclared_file_counts_also_from_a_shadow_folder(snake, project):
    snake.define("""
        rule a:
            output: "a.txt"
            shadow: "shallow"
            shell: "cat undeclared > {output}"
    """)
    project.write("undeclared", "1")
    snake.run()
    project.write("unrelated", "")
    assert snake.ran() == set()
    project.write("undeclared", "2")
    snake.run()
    assert project.read("a.txt") == "2"
