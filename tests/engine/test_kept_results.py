"""A result that was replaced comes back without running its task, whenever all that it came from is back."""

import pytest

FLOW = """
    CONFIG = load_config("config.yml")

    class Cut(Step):
        index = luigi.IntParameter()

        def run(self):
            print("ran", time.time_ns())
            write(self.output(), [CONFIG["cut"], open(f"in{self.index}").read()])
            Path(self.output().path + ".index").write_text(str(CONFIG["cut"]))

    class Merge(Task):
        label = luigi.Parameter(default="a")

        def requires(self):
            return [Cut(0), Cut(1)]

        def output(self):
            return directory("merged")

        def run(self):
            print("ran", time.time_ns())
            Path(self.output().path, "all").write_text(self.label + "".join(map(read, self.input())))
"""


def set_up(flow, cut, inputs="00"):
    flow.project.write("config.yml", f"cut: {cut}")
    for index, text in enumerate(inputs):
        flow.project.write(f"in{index}", text)


def really_ran(flow, *arguments):
    """Run Merge, and give the names of the logs that were written."""

    def logs():
        return {file: file.read_text() for file in (flow.project / "logs").glob("[CM]*/*.log")}

    before = logs()
    flow.project.last = flow.run("Merge", *arguments)
    return {file.stem for file, text in logs().items() if before.get(file) != text}


@pytest.fixture
def twice(flow):
    flow.define(FLOW)
    for cut in (1, 2):
        set_up(flow, cut)
        flow.run("Merge")
    set_up(flow, 1)
    return flow


def test_going_back_restores_files_folders_and_indexes(twice):
    project = twice.project
    assert "an earlier result will be restored" in twice.run("Merge", "--dry-run").stdout
    assert really_ran(twice) == set()
    assert "Cut: 2 restored" in project.last.stderr
    assert (project.read("merged/all"), project.read("out/Cut-0.index")) == ("a[1, '0'][1, '0']", "1")
    assert twice.ran("Merge") == set()
    assert len(really_ran(twice, "--force-all")) == 3
    assert "Kept results: 3" in project.greenpipe("clean", "--kept", "--yes").stdout
    set_up(twice, 2)
    assert len(really_ran(twice)) == 3


def test_a_damaged_result_only_causes_a_rerun(twice):
    for file in (twice.project / ".greenpipe/kept/files").rglob("*"):
        if file.is_file():
            file.write_text("damaged")
    assert len(really_ran(twice)) == 3
    assert twice.project.read("merged/all") == "a[1, '0'][1, '0']"


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        ('print("ran", time.time_ns())', 'print("ran", time.time_ns()); trace("effect")'),
        ("    def run(self):", "    keep_results = False\n        def run(self):"),
        ("CONFIG =", "luigi.configuration.get_config().set('greenpipe', 'kept_size', '0'); CONFIG ="),
    ],
)
def test_what_must_not_be_kept(flow, change):
    flow.define(FLOW.replace(*change))
    for cut in (1, 2, 1):
        set_up(flow, cut)
        assert len(really_ran(flow)) == 3
    assert not list(flow.project.path.glob(".greenpipe/kept/files/*"))


@pytest.mark.slow
def test_the_store_stays_within_its_size(flow):
    flow.define(FLOW)
    for cut in range(4):
        set_up(flow, cut, ["x" * 100_000] * 2)
        flow.run("Merge", "--kept-size", "500kB")
    sizes = [file.stat().st_size for file in (flow.project / ".greenpipe/kept/files").rglob("*") if file.is_file()]
    assert 100_000 < sum(sizes) <= 500 << 10


def test_kept_results_give_way_when_the_disk_is_full(twice):
    full = """if os.path.exists(UNOBSERVED + os.path.abspath(".greenpipe/kept")):
                raise OSError(122, os.strerror(122))
            Path(self.output().path, """
    twice.define(FLOW.replace("Path(self.output().path, ", full))
    twice.run("Merge")
    assert twice.project.read("merged/all") == "a[1, '0'][1, '0']"
