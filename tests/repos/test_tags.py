"""Tags, authors, and the code that made a commit."""

import json

import pytest
from support.data import spec

from contrib.account import user_name
from contrib.storage import access


@pytest.fixture
def tagged(data):
    data.pipeline(spec())
    data.put("raw@master:a", "first")
    data.put("raw@master:a", "cited")
    data("create tag raw@v1.0 -m 'for the paper'")
    data("create tag raw@v2.1")
    data("create tag up@final")
    data.put("raw@master:a", "later")
    return data


def test_a_tag_reads_wherever_a_commit_does(tagged):
    assert tagged.files("raw@v1.0") == tagged.files("raw@v2.1") == {"a": "cited"}
    assert tagged.files("raw@v1.0^") == {"a": "first"}
    assert access.read_bytes("repo://up@final/a") == b"CITED"
    assert tagged.raw("inspect commit raw@master^")[0]["tags"] == ["v2.1", "v1.0"]
    assert "for the paper" in tagged("list tag raw")
    tagged("create tag raw@v1.0 --head master^")
    tagged("create branch raw@fix --head v1.0")
    assert tagged.files("raw@fix") == {"a": "cited"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("create tag raw@v1.0", "never moves"),
        ("put file raw@v1.0:b", "is a tag"),
        ("put file up@final:b", "is a tag"),
        ("delete file raw@v1.0:a", "is a tag"),
        ("start commit up@final", "name of a tag"),
        ("create branch up@final --head master", "name of a tag"),
        ("create branch raw@v2", "would read as a commit"),
        ("create tag raw@master.2", "already names a commit"),
        ("create tag raw@master", "already names a commit"),
        ("create tag 'raw@a b'", "cannot name a tag"),
        ("delete commit raw@v1.0", "delete tag"),
        ("delete pipeline up", "delete tag up@final"),
        ("delete repo raw --force", "delete tag"),
        ("delete tag raw@v1.0", "--force"),
        ("get file raw@v1.00:a", "Did you mean 'v1.0'"),
    ],
)
@pytest.mark.long
def test_nothing_changes_what_a_tag_means(tagged, line, cause):
    assert cause in tagged(line, stdin="x", ok=False)
    assert tagged.files("raw@v1.0") == {"a": "cited"} and tagged.files("up@final") == {"a": "CITED"}


def test_a_deleted_tag_never_names_another_commit(tagged):
    for tag in ("raw@v1.0", "raw@v2.1"):
        tagged(f"delete tag {tag} --force")
    assert "delete tag up@final" in tagged("delete commit raw@master^", ok=False)
    assert "was deleted" in tagged("get file raw@v1.0:a", ok=False)
    assert "never moves" in tagged("create tag raw@v1.0", ok=False)
    tagged("start commit raw@master")
    assert "still open" in tagged("create tag raw@v3.0", ok=False)
    assert tagged.raw("list tag raw") == []


def test_commits_have_authors(data, monkeypatch):
    data.put("raw@master:a", "a")
    monkeypatch.setenv("GREENPIPE_AUTHOR", "Night shift")
    data.put("raw@master:a", "b")
    assert [commit["author"] for commit in data.raw("list commit raw")] == ["Night shift", user_name()]


@pytest.mark.slow
def test_a_commit_says_which_code_made_it(data, project):
    project.write(
        "step.py", "import os, helper\nopen(os.environ['PFS_OUT'] + '/a', 'w').write(helper.WORD)\n'login.yml'"
    )
    project.edit("step.py", "'login.yml'", "open('login.yml').read()")
    project.write("helper.py", "WORD = 'old'\n")
    project.write("login.yml", "password: hunter2").chmod(0o600)
    data.pipeline(spec(script="python3 -B step.py"))
    data.put("raw@master:a", "a")
    project.edit("helper.py", "old", "new")
    data("run")
    data("garbage-collect")
    new, old = data.raw("list commit up")
    assert new["provenance"] == old["provenance"] and new["code"] != old["code"]
    (code,) = data.raw("inspect code up@master^")
    assert (list(code["files"]), code["left_out"]) == (["helper.py", "step.py"], ["login.yml"])
    assert b"hunter2" not in (project / "repo-store/store.sqlite").read_bytes()
    assert "not empty" in data("get code up@master^ -o .", ok=False)
    assert "not made by a pipeline" in data("get code raw@master -o then", ok=False)
    path = data("get code up@master^ -o then").strip()
    assert json.loads(project.read(path))["pipeline"] == {"name": "up"}
    project.write("then/login.yml", "")
    data(f"update pipeline -f {path}")
    assert data.files("up@master") == {"a": "old"}


@pytest.mark.parametrize(
    ("store", "folder", "file", "is_copied"),
    [
        (0o755, 0o755, 0o644, True),
        (0o755, 0o700, 0o644, False),
        (0o755, 0o750, 0o644, False),
        (0o755, 0o755, 0o640, False),
        (0o750, 0o750, 0o640, True),
        (0o750, 0o755, 0o604, False),
        (0o700, 0o700, 0o600, True),
    ],
)
def test_a_job_copies_no_file_to_where_more_people_can_read_it(data, project, store, folder, file, is_copied):
    project.write("step.py", "open('keys/login.yml').read()")
    project.write("keys/login.yml", "password: hunter2").chmod(file)
    (project / "keys").chmod(folder)
    (project / "repo-store").chmod(store)
    data.pipeline(spec(script="python3 -B step.py"))
    data.put("raw@master:a", "a")
    (code,) = data.raw("inspect code up@master")
    assert ("keys/login.yml" in code["files"], "keys/login.yml" in code["left_out"]) == (is_copied, not is_copied)
