import pytest

FLOW = """
    CONFIG = load_config("c.yml")
    FIRST = CONFIG["first"]

    class Both(Task):
        def output(self):
            return [luigi.LocalTarget("both"), contrib.optional("never")]

        def run(self):
            write(self.output()[0], [FIRST, CONFIG["second"]])
"""


@pytest.mark.server
@pytest.mark.parametrize("way", ["slurm", "transfer"])
def test_a_job_sees_set_values_and_may_leave_out_an_output(on, way):
    flow = on(way)
    flow.define(FLOW)
    flow.project.write("c.yml", "first: 1\nsecond: 2\n")
    flow.run("Both", "--set", "first=3", "--set", "second=4")
    assert flow.project.read("both") == "[3, 4]"
