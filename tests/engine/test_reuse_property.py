"""Through reverts, branches, two checkouts, evictions and kills, every run equals a clean one and repeats no work."""

import random
import shutil

import pytest
from support.flow import Flow
from support.project import Project, wait_for

FLOW = """
    import helper

    CONFIG = load_config("config.yml")

    class Cut(Step):
        index = luigi.IntParameter()

        def run(self):
            print("ran", time.time_ns())
            write(self.output(), [CONFIG["cut"], open(f"in{self.index}").read()])
            Path(self.output().path + ".index").write_text(str(CONFIG["cut"]))

    class Merge(Task):
        label = luigi.Parameter()

        def requires(self):
            return [Cut(0), Cut(1)]

        def output(self):
            return directory("merged")

        def run(self):
            gate("merge")
            print("ran", time.time_ns())
            Path(self.output().path, "all").write_text(helper.mark() + self.label + "".join(map(read, self.input())))
"""
QUIET_GATE = """
    def gate(name):
        "It leaves no file of its own, which would be an effect."
        while os.path.exists(UNOBSERVED + os.path.abspath("hold")):
            print("holding", flush=True)
            time.sleep(0.02)
"""


class Checkout:
    def __init__(self, project):
        self.project, self.flow, self.done = project, Flow(project), set()
        project.env["PYTHONDONTWRITEBYTECODE"] = "1"

    def git(self, *words):
        self.project.run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words)

    def logs(self):
        return {file: file.read_text() for file in (self.project / "logs").glob("[CM]*/*.log")}

    def really_ran(self, label):
        before = self.logs()
        self.flow.run("Merge", "--label", label)
        return {file.stem for file, text in self.logs().items() if before.get(file) != text}

    def kill_a_run(self):
        log = self.project / "logs/Merge/label=killed.log"
        log.unlink(missing_ok=True)
        self.project.write("hold", "")
        running = self.flow.start("Merge", "--label", "killed")
        wait_for(lambda: log.exists() and "holding" in log.read_text())
        running.process.kill()
        running.wait(ok=False)
        (self.project / "hold").unlink()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "is_shared"),
    [(0, True), (1, False), *(pytest.param(seed, seed % 2, marks=pytest.mark.slow) for seed in (2, 3))],
)
def test_any_history_is_right_and_runs_no_task_twice(project, tmp_path, seed, is_shared):
    chance, lab = random.Random(seed), tmp_path / "lab"
    lab.mkdir()
    first = Checkout(project)
    first.flow.define(FLOW + QUIET_GATE)
    project.write("luigi.cfg", f"[greenpipe]\nshared_results = {lab}\n" if is_shared else "")
    first.git("init", "--quiet")
    for branch in "xy":
        first.git("switch", "--quiet", "--create", branch)
        project.write("helper.py", f"def mark():\n    return {branch!r}\n")
        first.git("add", ".")
        first.git("commit", "--quiet", "--message", branch)
    first.git("clone", "--quiet", ".", tmp_path / "elsewhere/clone")
    checkouts, in_lab = [first, Checkout(Project(tmp_path / "elsewhere/clone"))], set()

    for _ in range(14):
        here = chance.choice(checkouts)
        cut, inputs, label, branch = (chance.choice(values) for values in ([1, 2], ["00", "01"], "aab", "xy"))
        here.git("switch", "--quiet", branch)
        here.project.write("config.yml", f"cut: {cut}")
        for index, text in enumerate(inputs):
            here.project.write(f"in{index}", text)
        cuts = {("index=0", cut, inputs[0]), ("index=1", cut, inputs[1])}
        wanted = {*cuts, (f"label={label}", cut, inputs, branch)}
        accident = chance.choice(["none", "none", "none", "kill", "eviction"])
        if accident == "kill":
            here.kill_a_run()
            here.done |= cuts
        elif accident == "eviction" and here.done:
            shutil.rmtree(here.project / ".greenpipe/kept", ignore_errors=True)
            here.done = here.in_place
        assert here.really_ran(label) == {name for name, *_ in wanted - here.done - in_lab}
        assert here.project.read("merged/all") == f"{branch}{label}{[cut, inputs[0]]}{[cut, inputs[1]]}"
        assert here.project.read("out/Cut-1.index") == str(cut)
        here.done, here.in_place = here.done | wanted, wanted
        if is_shared:
            in_lab |= wanted
