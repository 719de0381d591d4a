import pytest
from support.flow import Flow
from support.project import Project

FLOW = """
    class Make(Task):
        def output(self):
            return directory("made")

        def run(self):
            self.shell("mkdir {output}/empty; seq 100000 > {output}/numbers")
"""


@pytest.mark.server
def test_a_bucket_serves_a_colleague_and_one_that_refuses_only_causes_a_run(flow, place_on, tmp_path):
    place = place_on("s3")
    second, third = (Flow(Project(tmp_path / name)) for name in ("second", "third"))
    for each in (flow, second, third):
        each.define(FLOW)
        each.project.write("luigi.cfg", f"[greenpipe]\nshared_results = {place.url}/lab\n")
    flow.run("Make")
    assert len(place.everything()) == 1
    assert "1 restored" in second.run("Make").stderr
    assert second.project.read("made/numbers") == flow.project.read("made/numbers")
    assert (second.project / "made/empty").is_dir()
    third.project.env["AWS_SECRET_ACCESS_KEY"] = "mistyped"
    assert "cannot be used" in third.run("Make").stderr
    assert third.project.read("made/numbers") == flow.project.read("made/numbers")
