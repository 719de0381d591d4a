"""After any sequence of edits, an incremental run equals a clean one and reruns nothing else.

The model below computes every output from scratch, and knows for each task the values that it really depends on.
"""

import random

import pytest
from support.project import wait_for
from support.seeds import seeds

FLOW = """
    import helper

    CONFIG = load_config("config.yml")

    class Scale(Step):
        index = luigi.IntParameter()
        memory = "1GB"

        def requires(self):
            return File(f"in/{self.index}")

        def run(self):
            gate("scale")
            write(self.output(), helper.scale(int(read(self.input()))))

    class Cut(Step):
        index = luigi.IntParameter()

        def requires(self):
            return Scale(self.index)

        def run(self):
            from lazy import clip

            write(self.output(), clip(int(read(self.input())), CONFIG["cuts"][self.index]))

    class Shift(Step):
        index = luigi.IntParameter()

        def requires(self):
            return Cut(self.index)

        def run(self):
            self.shell("bash shift.sh {input} > {output}")

    class Total(Task):
        factor = luigi.IntParameter()

        def requires(self):
            return [Shift(index) for index in range(CONFIG["files"])]

        def output(self):
            return luigi.LocalTarget("out/Total")

        def run(self):
            write(self.output(), self.factor * sum(int(read(part)) for part in self.input()))
"""
VALUES = ("in0", "in1", "in2", "cut0", "cut1", "cut2", "scale", "floor", "shift", "factor", "files")
NOISE = ("comment", "unused", "note", "memory")


def write_project(flow, state):
    project, comment = flow.project, f"# {state['comment']}\n" * state["comment"]
    texts = {f"in/{index}": str(state[f"in{index}"]) for index in range(3)}
    cuts = {index: state[f"cut{index}"] for index in range(3)}
    texts["config.yml"] = f"{comment}note: {state['note']}\nfiles: {1 + state['files'] % 3}\ncuts: {cuts}\n"
    unused = f"def unused():\n    return {state['unused']}\n"
    texts["helper.py"] = f"{comment}BY = {state['scale']}\n{unused}def scale(x):\n    return BY * x\n"
    texts["lazy.py"] = f"{unused}{comment}def clip(x, most):\n    return max({state['floor']}, min(x, most))\n"
    texts["shift.sh"] = f'echo $(( $(cat "$1") + {state["shift"]} ))\n'
    for name, text in texts.items():
        if not (project / name).exists() or project.read(name) != text:
            project.write(name + ".new", text).replace(project / name)
    flow.define(FLOW.replace("1GB", f"{1 + state['memory']}GB") + comment.replace("#", "    #"))


def model(state):
    """For each task: its output file, its value, and all that it depends on."""
    tasks, parts = {}, []
    for index in range(1 + state["files"] % 3):
        raw, most = state[f"in{index}"], state[f"cut{index}"]
        scaled = state["scale"] * raw
        cut = max(state["floor"], min(scaled, most))
        parts.append(cut + state["shift"])
        tasks[f"Scale(index={index})"] = f"out/Scale-{index}", scaled, (raw, state["scale"])
        tasks[f"Cut(index={index})"] = f"out/Cut-{index}", cut, (scaled, most, state["floor"])
        tasks[f"Shift(index={index})"] = f"out/Shift-{index}", parts[-1], (cut, state["shift"])
    tasks[f"Total(factor={state['factor']})"] = "out/Total", state["factor"] * sum(parts), tuple(parts)
    return tasks


@pytest.mark.parametrize("seed", seeds(quick=1, in_ci=3, total=10))
def test_incremental_equals_clean_and_reruns_nothing_else(flow, seed):
    chance, project = random.Random(seed), flow.project
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    state = {name: chance.randint(1, 6) for name in (*VALUES, *NOISE)}
    done, files = {}, {}

    def change(names):
        for name in chance.sample(names, chance.randint(1, 2)):
            state[name] = chance.choice([value for value in range(1, 7) if value != state[name]])
        write_project(flow, state)

    def expect(planned, ran):
        expected = {
            key for key, (file, value, basis) in planned.items() if done.get(key) != basis or files.get(file) != value
        }
        for key, (file, value, basis) in planned.items():
            assert int(project.read(file)) == value
            done[key], files[file] = basis, value
        assert ran == expected

    write_project(flow, state)
    for step in range(12):
        action = chance.choice(["value", "value", "noise", "delete", "alter", "touch", "mid-run"]) if step else "none"
        victim = chance.choice([file for file, _, _ in model(state).values()])
        if action in ("value", "noise"):
            change(VALUES if action == "value" else NOISE)
        elif action == "delete":
            (project / victim).unlink(missing_ok=True)
            files[victim] = None
        elif action == "alter":
            project.write(victim, "x" * len(str(files.get(victim))))
            files[victim] = None
        elif action == "touch":
            (project / "in/0").touch()
        elif action == "mid-run":
            (project / "out/Scale-0").unlink()
            files["out/Scale-0"] = None
            change(VALUES)
            planned, before = model(state), project.successes()
            running = flow.start_and_hold("scale", "Total", "--factor", state["factor"])
            wait_for(lambda: flow.reached("scale"))
            change(["cut0", "cut1", "scale", "floor", "shift"])
            flow.release("scale")
            running.wait()
            expect(planned, {key for key, value in project.successes().items() if before.get(key) != value})
        expect(model(state), flow.ran("Total", "--factor", state["factor"]))
