"""Values stay text wherever they stand in a command."""

import random
import subprocess

import pytest

from contrib.engine.worker.shell_template import fill

PIECES = ["'", '"', " ", "\n", "$(touch hacked)", "`touch hacked`", "\\", "$HOME", ";", "*", "é", "{x}", "#", "-n", "a"]
TEMPLATES = [
    "printf %s {x}",
    "printf %s '{x}'",
    'printf %s "{x}"',
    'printf %s "$(printf %s. {x})" | head -c -1',
    "# it's a comment\nprintf %s {x}",
    'echo "it\'s" >/dev/null; printf %s {x}',
    "head -c -1 <<END\n{x}\nEND",
    "cat >/dev/null <<END\nit's\nEND\nprintf %s {x}",
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_any_value_arrives_as_it_is(template, tmp_path):
    chance = random.Random(template)
    for _ in range(25):
        value = "".join(chance.choices(PIECES, k=chance.randint(0, 6)))
        script = fill(template, {"x": value}.__getitem__).script
        assert subprocess.check_output(["bash", "-euc", script], cwd=tmp_path).decode() == value
    assert not list(tmp_path.iterdir())


def test_fields_long_commands_and_logs(flow):
    flow.define("""
        class Show(Step):
            name = luigi.Parameter()

            def requires(self):
                return {"data": File("in put"), "more": [File("b"), File("c")]}

            def output(self):
                return [luigi.LocalTarget("out/shown")]

            def run(self):
                self.shell("cat {input.data} {input[more]} {input.more[1]} > {output[0]}; echo {name} >> {output}")
                self.shell("echo {many} | wc -w >> {output}; echo efficiency > {log.report}", many=["word"] * 50_000)
                self.shell("touch {file}", file="plain")
    """)
    for name in ("in put", "b", "c"):
        flow.project.write(name, name[0])
    said = flow.run("Show", "--name", "a; $(b)", "--print-commands").stderr
    assert flow.project.read("out/shown").split("\n") == ["ibcca; $(b)", "50000", ""]
    assert "cat 'in put' b c c > out/shown" in said
    assert flow.project.greenpipe("logs", "Show", "--name", "a; $(b)", "--log", "report").stdout == "efficiency\n"
