"""Tasks whose inputs and outputs are on each kind of server."""

import os

import pytest
from support.clusters import cluster_project
from support.flow import Flow

from contrib.engine.state.journal import Journal

CHAIN = """
    PLACE = os.environ["PLACE"]

    class First(Task):
        name = luigi.Parameter()

        def requires(self):
            return File(f"{PLACE}/raw/{self.name}.txt")

        def output(self):
            return contrib.target(f"{PLACE}/first/{self.name}.txt")

        def run(self):
            self.shell("head -n1 {input} > {output}")

    class Join(Task):
        def requires(self):
            return contrib.matching(First, PLACE + "/raw/{name}.txt")

        def output(self):
            return contrib.target(f"{PLACE}/joined")

        def run(self):
            write(self.output(), "".join(item.open().read() for item in self.input()))
"""


@pytest.mark.slow
def test_exactly_what_changed_on_the_server_is_rerun(flow, project, place, tmp_path):
    place.write("raw/a.txt", b"a\nrest\n")
    place.write("raw/é b.txt", "é\nrest\n".encode())
    place.age()
    flow.define(CHAIN)
    assert len(flow.ran("Join")) == 3
    assert place.read("joined").decode() == "a\né\n"
    assert not flow.ran("Join")
    place.write("raw/a.txt", b"a\nREST\n")
    assert flow.ran("Join") == {"First(name=a)"}
    place.write("raw/c.txt", b"c\n")
    place.write("first/a.txt", b"x\n")
    assert flow.ran("Join") == {"First(name=a)", "First(name=c)", "Join()"}
    assert place.read("joined").decode() == "a\nc\né\n"
    names = ["a.txt", "c.txt", "é b.txt"]
    assert place.everything() == [*(f"first/{name}" for name in names), "joined", *(f"raw/{name}" for name in names)]
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.slow
def test_folders_temporaries_and_failures(flow, project, place):
    place.write("theirs/precious", b"data")
    flow.define("""
        PLACE = os.environ["PLACE"]

        class Parts(Task):
            to = luigi.Parameter(default="parts")

            def output(self):
                return {"parts": directory(f"{PLACE}/{self.to}"), "note": temporary(PLACE + "/note")}

            def run(self):
                self.shell("touch {output.note}; cd {output.parts}; mkdir sub; " + os.environ["MAKE"])

        class Listing(Step):
            def requires(self):
                return Parts()

            def run(self):
                self.shell("(cd {input.parts} && find . -type f | sort) > {output}")
    """)
    project.env["MAKE"] = "touch old sub/both"
    flow.run("Listing")
    assert place.everything() == ["parts/old", "parts/sub/both", "theirs/precious"]
    assert not flow.ran("Listing")
    project.env["MAKE"] = "touch half; false"
    flow.run("Listing", "--force-all", ok=False)
    assert place.everything() == ["parts/old", "parts/sub/both", "theirs/precious"]
    project.env["MAKE"] = "touch new sub/both"
    flow.run("Listing", "--force-all")
    assert project.read("out/Listing").split() == ["./new", "./sub/both"]
    assert "would lose precious" in flow.run("Parts", "--to", "theirs", ok=False).text
    place.write("parts/added", b"by hand")
    place.age()
    assert "would lose added" in flow.run("Parts", ok=False).text
    assert place.everything() == ["parts/added", "parts/new", "parts/sub/both", "theirs/precious"]


def test_files_left_beside_an_output_go_with_it_and_replace_no_input(flow, place):
    place.write("a.sam", b"raw")
    place.age()
    flow.define("""
        PLACE = os.environ["PLACE"]

        class Align(Task):
            def requires(self):
                return File(PLACE + "/a.sam")

            def output(self):
                return [contrib.target(f"{PLACE}/{name}") for name in ("a.bam", "a.bam.bai")]

            def run(self):
                self.shell("cd $(dirname {output[0]}); echo made | tee a.bam a.bam.bai a.stats a.sam scratch")
    """)
    flow.run("Align")
    assert place.everything() == ["a.bam", "a.bam.bai", "a.sam", "a.stats"]
    assert [place.read(name) for name in ("a.bam.bai", "a.sam", "a.stats")] == [b"made\n", b"raw", b"made\n"]


@pytest.mark.server
def test_stamps_outlast_the_journal_s_compaction_and_tell_like_files_apart(flow, project, place_on):
    place = place_on("root")
    for name in "ab":
        place.write(name, name.encode())
        os.utime(place.folder / name, (1000, 1000))
    flow.define("""
        PLACE = os.environ["PLACE"]

        class Chosen(luigi.WrapperTask):
            def requires(self):
                return File(f"{PLACE}/{os.environ['CHOSEN']}")

        class Copy(Task):
            def requires(self):
                return Chosen()

            def output(self):
                return contrib.target(PLACE + "/copy")

            def run(self):
                write(self.output(), self.requires().input().open().read())
    """)
    for name in "ab":
        project.env["CHOSEN"] = name
        flow.run("Copy")
        assert place.read("copy") == name.encode()
    Journal(str(project / ".greenpipe")).compact(always=True)
    assert not flow.ran("Copy")


@pytest.mark.server
def test_a_plain_luigi_task_writes_whole_files_too(flow, place_on):
    place = place_on("s3")
    flow.define("""
        class Plain(luigi.Task):
            fails = luigi.BoolParameter()

            def output(self):
                return contrib.target(os.environ["PLACE"] + "/plain")

            def run(self):
                with self.output().open("w") as file:
                    file.write("é")
                    assert not self.fails
    """)
    flow.run("Plain", "--fails", ok=False)
    assert place.everything() == []
    flow.run("Plain")
    assert place.read("plain").decode() == "é"


MANY = """
    class Many(Step):
        def requires(self):
            return [File(f"{os.environ['PLACE']}/in/{index % 3}/{index}") for index in range(60)]

        def run(self):
            self.shell("cat {input} > {output}; ls $(dirname {input[0]}) | wc -l >> {output}")
"""


@pytest.mark.server
def test_many_inputs_are_checked_in_a_few_listings_and_copied_beside_their_neighbours(
    flow, project, place_on, relay_to
):
    place = place_on("s3")
    for index in range(60):
        place.write(f"in/{index % 3}/{index}", b"%d\n" % index)
    relay = relay_to(place)
    flow.define(MANY)
    flow.run("Many")
    assert project.read("out/Many").split() == [*map(str, range(60)), "20"]
    relay.sent.clear()
    assert not flow.ran("Many")
    assert 1 <= relay.sent.count(b" HTTP/1.1") <= 5
    place.write("in/1/58", b"new\n")
    assert "in/1/58 changed" in flow.run("Many", "--dry-run").text


@pytest.mark.server
@pytest.mark.slow
@pytest.mark.parametrize(("cluster", "scheme"), [("slurm", "sftp"), ("ssh", "root"), ("htcondor", "s3")])
def test_in_cluster_jobs(cluster, scheme, place_on, project, service, tmp_path):
    place = place_on(scheme)
    place.write("raw/a.txt", b"a\nrest\n")
    with cluster_project(cluster, service, tmp_path / "other") as there:
        there.env.update(place.env, PLACE=place.url)
        if scheme == "sftp":
            there.write("luigi.cfg", project.read("luigi.cfg"))
        flow = Flow(there, "--cluster", cluster, *["--htcondor-transfer"] * (cluster == "htcondor"))
        flow.define(CHAIN.replace('> {output}"', '> {output}; echo ${{GREENPIPE_JOB:+job}} >> {output}"'))
        assert len(flow.ran("Join")) == 2
        assert place.read("joined") == b"a\njob\n"
        assert place.everything() == ["first/a.txt", "joined", "raw/a.txt"]
