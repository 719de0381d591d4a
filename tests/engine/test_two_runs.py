"""Two runs in one folder."""

import pytest
from support.project import wait_for

FLOW = """
    class Slow(Step):
        def run(self):
            trace("slow")
            gate("slow")
            write(self.output(), "")

    class Other(Step):
        def run(self):
            write(self.output(), "")

    class Finds(Step):
        def run(self):
            yield Slow()
            write(self.output(), "")
"""


def test_a_run_that_needs_the_same_outputs_waits_and_an_unrelated_one_goes_ahead(flow):
    flow.define(FLOW)
    first = flow.start_and_hold("slow", "Slow")
    waiting = [flow.start("Slow"), flow.start("Finds")]
    flow.run("Other")
    for run in waiting:
        wait_for(lambda run=run: f"(process {first.process.pid} on" in run.text)
    flow.release("slow")
    for run in (first, *waiting):
        run.wait()
    assert flow.trace() == ["slow"]
    assert set(flow.project.successes()) == {"Slow()", "Other()", "Finds()"}


@pytest.mark.slow
def test_detach_status_and_cancel(flow):
    flow.define(FLOW)
    flow.project.write("slow.hold", "")
    assert "in the background" in flow.run("Slow", "--detach").stdout
    wait_for(lambda: "1 task under way" in flow.project.greenpipe("status").stdout)
    assert "Stopped the run" in flow.project.greenpipe("cancel").stdout
    assert "No run is active" in flow.project.greenpipe("status").stdout
    assert not flow.staged()
