import pytest

FLOW = """
    CONFIG = load_config("config.yml")

    class Call(Task):
        def output(self):
            return {"log": luigi.LocalTarget("calls.log"), "found": contrib.optional(KIND("calls.vcf"))}

        def run(self):
            write(self.output()["log"], "searched")
            if CONFIG["found"]:
                write(self.output()["found"], CONFIG["found"])

    class Count(Step):
        def requires(self):
            return Call()

        def run(self):
            found = self.input()["found"]
            write(self.output(), read(found) if found.exists() else "none")
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["str", "contrib.in_place", "temporary"])
def test_an_optional_output_comes_and_goes(flow, kind):
    flow.define(FLOW.replace("KIND", kind))
    for found in (0, 3, 0, 3):
        flow.project.write("config.yml", f"found: {found}")
        assert flow.ran("Count") == {"Call()", "Count()"}
        assert flow.project.read("out/Count") == str(found or "none")
        assert (flow.project / "calls.vcf").exists() == bool(found and kind != "temporary")
        assert flow.ran("Count") == set()
    assert not flow.staged()
