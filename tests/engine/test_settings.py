import pytest

from contrib.engine.base.resources import parse_duration, parse_memory
from contrib.engine.base.yaml_loader import parse_yaml
from contrib.errors import UserError


@pytest.mark.parametrize(("text", "megabytes"), [("2GB", 2048), ("1.5G", 1536), ("512 MiB", 512), (2000, 2000)])
def test_memory(text, megabytes):
    assert parse_memory(text) == megabytes << 20


@pytest.mark.parametrize(
    ("text", "seconds"), [("30m", 1800), ("1h30m", 5400), ("48:00:00", 172800), ("1-01:00:00", 90000), (5, 300)]
)
def test_duration(text, seconds):
    assert parse_duration(text) == seconds


def test_hours_or_minutes_is_not_guessed():
    with pytest.raises(ValueError, match="write it like"):
        parse_duration("10:00")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_editors_save_it(encoding):
    assert parse_yaml("cut: 1e5\r\nname: é\r\n".encode(encoding), "c.yml") == {"cut": 100000.0, "name": "é"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2\n", "line 2.*'a' is given twice"),
        ("a:\n\tb: 1\n", "line 2.*not tabs"),
        ("a: " + "[" * 100_000, "deep|depth"),
        (BOMB, "values"),
        ("a: &a [*a]", "values"),
        ("a: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
    ids=range(6),
)
def test_bad_yaml_is_refused_with_its_place(text, message):
    with pytest.raises(UserError, match=message):
        parse_yaml(text.encode(), "c.yml")


ONE = """
    class One(Task):
        cut = luigi.IntParameter(default=1)

        def output(self):
            return luigi.LocalTarget(contrib.folder("results", "one"))

        def run(self):
            write(self.output(), self.threads)
"""


def test_luigi_cfg_as_people_type_it(flow):
    flow.define(ONE)
    text = (
        "[Paths]\nResults = \"my #1\" ; why\nlogs = said # why\n[greenpipe]\njobs =\n[One]\ncpus = '3'\nmemory = # no"
    )
    flow.project.write("luigi.cfg", text)
    flow.run("One", "--workers", 3)
    assert flow.project.read("my #1/one") == "3"
    assert (flow.project / "said/One").is_dir()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[slurm]\nacount = me", "Did you mean 'account'"),
        ("[greenpipe]\njobs = many", "[greenpipe] jobs cannot be"),
        ("[greenpipe]\ncluster = slrum", "Did you mean 'slurm'"),
        ("[One]\nCut = 3", "[One] has no key 'Cut'. Did you mean 'cut'"),
        ("[One]\nmemroy = 3GB", "Did you mean 'memory'"),
        ('[One]\ncut = "3"', "[One] cut cannot be read"),
        ("[Slurm]\nacount = me", "Did you mean [slurm]"),
        ("[one]\ncut = 3", "Did you mean [One]"),
    ],
)
def test_a_mistake_in_luigi_cfg_is_named(flow, text, message):
    flow.define(ONE)
    flow.project.write("luigi.cfg", text)
    (said,) = flow.run("One", ok=False).stderr.splitlines()
    assert message in said


@pytest.mark.parametrize(
    ("flags", "message"), [(["--dryrun"], "Did you mean '--dry-run'"), (["--workers", "all"], "give a number")]
)
def test_a_mistyped_flag_is_named(flow, flags, message):
    flow.define(ONE)
    (said,) = flow.run("One", *flags, ok=False).stderr.splitlines()
    assert message in said


def test_a_task_named_like_a_section_keeps_its_own(flow):
    flow.define(ONE.replace("One", "Notify").replace("self.threads", "self.cut"))
    flow.project.write("luigi.cfg", "[Notify]\ncut = 7")
    flow.run("Notify")
    assert flow.project.read("results/one") == "7"


def test_a_config_that_is_missing_at_import_is_one_line(flow):
    flow.define("    load_config('absent.yml')\n" + ONE)
    (said,) = flow.run("One", ok=False).stderr.splitlines()
    assert "absent.yml" in said


def test_yaml_keeps_run_numbers_and_times_as_text():
    assert parse_yaml(b"[0123, 12:30, 0, 0.5, 0x10, -7]", "c.yml") == ["0123", "12:30", 0, 0.5, 16, -7]


def test_a_process_that_had_a_gpu_ends_with_its_task(flow):
    flow.define("""
        class Train(Step):
            index = luigi.IntParameter()
            gpus = 1

            def requires(self):
                return [Train(self.index - 1)] if self.index else []

            def run(self):
                write(self.output(), os.getpid())
    """)
    flow.run("Train", "--index", "1")
    assert flow.project.read("out/Train-0") != flow.project.read("out/Train-1")
