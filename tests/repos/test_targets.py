import pytest
from support.data import spec
from support.project import wait_for

FLOW = """
import os
import time

import luigi

from contrib import File, Task, directory, matching, target
from contrib.storage import access


class Upper(Task):
    name = luigi.Parameter()

    def requires(self):
        return File(f"repo://raw@master/in/{self.name}.txt")

    def output(self):
        return target(f"upper/{self.name}")

    def run(self):
        self.shell("tr a-z A-Z < {input} > {output}")


class Gather(Task):
    def requires(self):
        return matching(Upper, "repo://raw@master/in/{name}.txt")

    def output(self):
        return target("repo://made@master/all"), directory("repo://made@master/each")

    def run(self):
        self.shell("cat {input} > {output[0]}; cp {input} {output[1]}; ! grep BAD {input}")


class Count(Task):
    def requires(self):
        return Gather()

    def output(self):
        return target("count")

    def run(self):
        with self.input()[0].open() as whole, self.output().open("w") as file:
            print(whole.read(), len(access.glob("repo://made@master/each/*")), file=file)


class Plain(luigi.Task):
    def requires(self):
        return File("repo://raw@master/in/a.txt")

    def output(self):
        return target("repo://made@dev/plain")

    def run(self):
        with self.input().open() as source, self.output().open("w") as file:
            file.write(source.read() * 2)


class Slow(Task):
    def requires(self):
        return File("repo://raw@master/in/a.txt")

    def output(self):
        return target("slow")

    def run(self):
        open("begun", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.02)
        with self.output().open("w") as file:
            names = [entry.location for entry in access.list_files("repo://raw@master")]
            print(self.input().open().read(), self.input().commit, len(names), file=file)


class Copy(Task):
    source = luigi.Parameter(default="repo://up@master/a")
    to = luigi.Parameter(default="copy")

    def requires(self):
        return File(self.source)

    def output(self):
        return target(self.to)

    def run(self):
        self.shell("cp {input} {output}")
"""


@pytest.fixture
def flow(project, data):
    project.write("flow.py", FLOW)
    data("create repo made")
    return lambda *arguments, **options: project.ran(*arguments, module="flow", **options)


@pytest.mark.slow
def test_tasks_read_a_branch_and_commit_their_outputs(flow, data, project):
    data.put("raw@master:in/a.txt", "a")
    data.put("raw@master:in/b é.txt", "b")
    assert len(flow("Count")) == 4
    assert project.read("count") == "AB 2\n"
    assert data.files("made@master") == {"all": "AB", "each/a": "A", "each/b é": "B"}
    assert [commit["description"] for commit in data.raw("list commit made")] == ["From Gather()"]

    data("create branch raw@dev --head master")
    data.put("raw@dev:in/c.txt", "c")
    data("delete file 'raw@dev:in/b é.txt'")
    data.put("raw@master:unrelated", "x")
    assert flow("Count") == set()
    data("create branch raw@master --head dev")
    assert flow("Count") == {"Upper(name=c)", "Gather()", "Count()"}
    assert data.files("made@master") == {"all": "AC", "each/a": "A", "each/c": "C"}

    data.put("raw@master:in/c.txt", "bad")
    flow("Count", ok=False)
    assert len(data.raw("list commit made")) == 2
    assert data("fsck") == "No errors found.\n" and not any((project / "repo-store/work").iterdir())


@pytest.mark.slow
def test_a_run_right_after_a_writer_was_killed(flow, data, project):
    data.put("raw@master:in/a.txt", "a")
    dying = """if True:
        import os
        from contrib.repos import Store
        with Store() as store, store.transaction():
            for number in range(40):
                store.put_file(f"raw@master:in/{number}.txt", os.urandom(200_000))
            os._exit(0)
    """
    project.run("python", "-c", dying)
    assert (project / "repo-store/store.sqlite-journal").exists()
    flow("Count")
    assert project.read("count") == "A 1\n"


def test_a_plain_luigi_task(flow, data):
    data.put("raw@master:in/a.txt", "é")
    assert flow("Plain") == {"Plain()"}
    assert flow("Plain") == set()
    assert data.files("made@dev") == {"plain": "éé"}


def test_a_run_is_pinned_to_one_commit(flow, data, project):
    data.put("raw@master:in/a.txt", "old")
    (commit,) = data.raw("list commit raw")
    running = project.start("luigi", "--module", "flow", "Slow")
    wait_for((project / "begun").exists)
    data.put("raw@master:in/a.txt", "new")
    data.put("raw@master:in/b.txt", "new")
    project.write("go", "")
    running.wait()
    assert project.read("slow") == f"old {commit['id']} 1\n"
    data("start commit raw@master")
    data.put("raw@master:in/a.txt", "unfinished")
    assert flow("Slow") == {"Slow()"}
    assert project.read("slow").startswith("new ")


@pytest.mark.parametrize(
    ("source", "to", "cause"),
    [
        ("repo://rav@master/d/a", "copy", "Did you mean 'raw'"),
        ("repo://raw@master/none", "copy", "repo://raw@master/none does not exist"),
        ("repo://raw@master/../a", "copy", "cannot contain '..'"),
        ("repo://raw@master/d/a", "repo://raw@master.1/x", "names a commit"),
        ("flow.py", "repo://raw@master/d", "holds a, which no task here made"),
    ],
)
def test_bad_urls(flow, data, project, source, to, cause):
    data.put("raw@master:d/a", "a")
    flow("Copy", "--source", source, "--to", to, ok=False)
    assert cause in project.last.text and "Traceback" not in project.last.text
    assert len(data.raw("list commit raw")) == 1


@pytest.mark.slow
def test_rebuild_runs_pending_jobs_first(flow, data, project):
    project.write("luigi.cfg", "[Rebuild]\nanalyses = flow.Copy\n[repos]\ndefer = true\n")
    data.pipeline(spec(script='if grep bad "$in"; then exit 7; fi; tr a-z A-Z < "$in" > "$PFS_OUT/a"'))
    project.write("a", "one")
    project.greenpipe("data", "put", "file", "raw@master", "-f", "a")
    assert "A job of up would run first" in project.luigi("Rebuild", "--dry-run", ok=None).stdout
    assert data.jobs() == ["up 0 + 0 / 0 starting"]
    project.luigi("Rebuild", "--until", "Copy")
    assert project.read("copy") == "ONE"

    data.put("raw@master:a", "bad", "--defer")
    result = project.luigi("Rebuild", ok=False)
    assert "exit code 7" in result.stderr and "This run reads its last good output" in result.stderr
    assert project.read("copy") == "ONE"
