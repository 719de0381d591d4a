"""`--set`, `--profile`, the keywords of `luigi.build`, and commands typed in a subfolder."""

import sys

import pytest

FLOW = """
    CONFIG = load_config("config.yml")
    SCALE = CONFIG["scale"]
    RESULTS = contrib.folder("results")

    class Cut(Step):
        def run(self):
            write(self.output(), [CONFIG["cuts"]["pt"], CONFIG["cuts"].get("eta")])

    class Scale(Step):
        def run(self):
            write(self.output(), SCALE)

    class Script(Step):
        def run(self):
            self.shell("cat config.yml > {output}")

    class Declared(Cut):
        def requires(self):
            return File("config.yml")

    class Place(Task):
        size = luigi.IntParameter(default=1)

        def output(self):
            return luigi.LocalTarget(f"{RESULTS}/place")

        def run(self):
            write(self.output(), [self.size, self.memory, contrib.folder("scratch")])

    class Own(Step):
        set = luigi.Parameter()
        profile = luigi.Parameter()

        def run(self):
            write(self.output(), CONFIG["cuts"]["pt"])

    class All(luigi.WrapperTask):
        def requires(self):
            return [Cut(), Scale(), Place()]
"""


@pytest.fixture(autouse=True)
def defined(flow):
    flow.define(FLOW)
    flow.project.write("config.yml", "scale: 2\ncuts: {pt: 5}\nsalt: x\n")


@pytest.mark.slow
def test_set_changes_values_for_one_run(flow):
    flow.run("All")
    flags = ["--set", "cuts.pt=1e3", "--set=config.yml:cuts.eta=[1, 2]", "--set", "salt=hidden-word"]
    assert flow.ran("All", *flags) == {"Cut()"}
    assert flow.project.read("out/Cut") == "[1000.0, [1, 2]]"
    assert "cuts.pt=1e3" in flow.project.read(".greenpipe/journal")
    assert not any(b"hidden-word" in file.read_bytes() for file in flow.project.path.rglob("*") if file.is_file())
    flow.project.greenpipe("run", "--module", "flow", "All", "--set", "scale=3")
    assert (flow.project.read("out/Scale"), flow.project.read("out/Cut")) == ("3", "[5, None]")
    flow.run("All")
    assert flow.project.read("out/Scale") == "2"


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("All", "cuts.ptt=1", "Did you mean 'cuts.pt'?"),
        ("All", "cuts", "write it as key=value"),
        ("All", "config.yml:scale.x=1", "is not a section"),
        ("Script", "scale=1", "--set cannot reach it"),
        ("Declared", "cuts.pt=1", "--set cannot reach it"),
    ],
)
def test_a_set_that_would_have_no_effect_is_refused(flow, task, text, message):
    assert message in flow.run(task, "--set", text, ok=False).text
    assert not list(flow.project.path.glob("out/[A-Z]*"))
    if task == "Script":
        flow.run(task)
        assert message in flow.run(task, "--set", text, ok=False).text


def test_a_task_keeps_parameters_of_these_names(flow):
    flow.run("Own", "--set", "cuts.pt=9", "--profile", "fast")
    assert flow.project.read("out/Own-cuts.pt=9-fast") == "5"


PROFILES = """
    [Place]
    size = 2

    [profile site]
    workers = 1
    paths.results = "there"  # on the large disk
    Place.size = 3

    [profile typo]
    slrum.partition = short
"""


@pytest.mark.slow
def test_a_profile_picks_settings(flow):
    flow.project.write("luigi.cfg", PROFILES)
    assert flow.ran("Place") == {"Place(size=2)"}
    assert flow.ran("Place", "--profile", "site") == {"Place(size=3)"}
    assert (flow.project / "there/place").exists()
    assert "Did you mean 'site'?" in flow.run("Place", "--profile", "sit", ok=False).text
    assert "Did you mean 'slurm'?" in flow.run("Place", "--profile", "typo", ok=False).text
    flow.project.env["GREENPIPE_PROFILE"] = "site"
    assert flow.ran("Place") == set()


def test_build_takes_every_section_and_reads_luigi_cfg_again(flow):
    flow.project.write(
        "main.py",
        """
        import luigi, pathlib
        from flow import All, Place, Scale

        def made(name):
            return pathlib.Path(name).read_text()

        assert luigi.build([All()], Place_size=4, paths_scratch="fast", slurm_partition="short", set={"cuts.pt": "7"})
        assert (made("results/place"), made("out/Cut")) == ("[4, None, 'fast']", "['7', None]")
        pathlib.Path("luigi.cfg").write_text("[Place]\\nsize = 5\\n")
        assert luigi.build([All()])
        assert (made("results/place"), made("out/Cut")) == ("[5, None, 'scratch']", "[5, None]")
        pathlib.Path("luigi.cfg").write_text("")
        assert luigi.build([All()]) and made("results/place").startswith("[1,")
        assert not luigi.build([Place()], Place_size=6)
        assert not luigi.build([Scale()], set=["scale=8"])
        """,
    )
    errors = flow.project.run(sys.executable, "main.py").stderr
    assert "comes too late" in errors
    assert "was read on import" in errors


@pytest.mark.slow
def test_commands_find_the_project_from_a_subfolder(flow):
    project = flow.project
    flow.run("All")
    project.write("config.yml", "scale: 4\ncuts: {pt: 5}\n")

    def typed_in_out(line):
        return project.run("sh", "-c", f"cd out; greenpipe {line}")

    assert "SCALE" in typed_in_out("why --module flow ./Scale").stdout
    typed_in_out("run --module flow ./Scale")
    assert project.read("out/Scale") == "4"
    typed_in_out("graph --module flow All --output all.dot")
    assert sorted(path.name for path in (project / "out").iterdir()) == ["Cut", "Scale", "all.dot"]
