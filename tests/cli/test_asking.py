"""The short ways to say what to run."""

import pytest

FLOW = '''
    class Call(Task):
        """Call one sample's variants."""

        sample = luigi.Parameter()
        depth = luigi.IntParameter(default=7)

        def output(self):
            return luigi.LocalTarget(f"results/{self.sample}.vcf")

        def run(self):
            write(self.output(), self.depth)

    class All(luigi.WrapperTask):
        def requires(self):
            return [Call(sample) for sample in "abc"]
'''


@pytest.mark.slow
def test_results_are_asked_for_by_name(flow):
    def run(*words, ok=True):
        return flow.project.greenpipe(words[0], "--module", "flow", *words[1:], ok=ok).text

    flow.define(FLOW)
    assert "2 tasks would run" in run("run", "results/a.vcf", "./results/b.vcf", "-n")
    assert "Luigi Execution Summary" not in run("run", "results/a.vcf", "results/b.vcf", "-j", "1")
    assert sorted(file.name for file in (flow.project / "results").iterdir()) == ["a.vcf", "b.vcf"]
    assert "Call(sample=c, depth=7) is stale" in run("why", "results/c.vcf")
    assert "Did you mean 'results/a.vcf'" in run("run", "results/a.vc", ok=False)

    assert "set `default_task`" in run("run", ok=False)
    flow.project.write("luigi.cfg", "[greenpipe]\ndefault_task = All\n")
    assert "Ran 1 task" in run("run", "-j2")
    assert run("list").splitlines() == [
        "Call --sample VALUE [--depth 7]",
        "    Call one sample's variants.",
        "All (the default)",
    ]


def test_a_new_project_keeps_its_results_out_of_git(project):
    project.greenpipe("init")
    assert "/.greenpipe/" in project.read(".gitignore").split()
