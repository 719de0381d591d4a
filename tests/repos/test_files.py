import io
import itertools
import os
import random
import time

import pytest

from contrib import UserError
from contrib.repos.objects import SMALL, Entry, Objects
from contrib.repos.trees import EMPTY


def test_put_replaces_unless_told_to_append(data):
    data.put("raw@master:a", "one\n")
    data.put("raw@master:/a", "two\n")
    data.put("raw@master:a", "three\n", "--append")
    data.put("raw@master:b", "four\n", "-o")
    assert data.files("raw@master") == {"a": "two\nthree\n", "b": "four\n"}
    assert data("get file raw@master^^:a") == "two\n"
    assert data("get file raw@master.1:a") == "one\n"


@pytest.mark.parametrize(
    ("line", "paths"),
    [
        ("raw@master -f d/x", ["d/x"]),
        ("raw@master:p -f d/x", ["p"]),
        ("raw@master:p/ -f d/x", ["p/x"]),
        ("raw@master:p -f d/x -f 'd/é é/y'", ["p/d/x", "p/d/é é/y"]),
        ("raw@master -r -f d", ["d/x", "d/é é/y"]),
        ("raw@master:/p -r -f d/", ["p/x", "p/é é/y"]),
        ("raw@master:/ -r -f d", ["x", "é é/y"]),
        ("raw@master -r -f .", ["d/x", "d/é é/y"]),
        ("raw@master -f WEB/d/x --progress=false", ["d/x"]),
        ("raw@master:p -f WEB/d/x", ["p"]),
        ("raw@master -f WEB/d/%C3%A9%20%C3%A9/y", ["d/é é/y"]),
    ],
)
def test_where_sources_land(data, project, web, line, paths):
    project.write("d/x", "text")
    project.write("d/é é/y", "text")
    (project / "d/empty").mkdir()
    data("put file " + line.replace("WEB", web))
    assert data.files("raw@master") == dict.fromkeys(paths, "text")
    assert len(data.raw("list commit raw")) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("given", ["list.txt", "WEB/list.txt", "-"])
def test_a_list_as_people_save_it(data, project, web, encoding, given):
    project.write("à b", "1")
    project.write("c", "2")
    (project / "list.txt").write_bytes(text := f"à b \r\n\r\n{web}/c".encode(encoding))
    data("put file raw@master -i " + given.replace("WEB", web), stdin=text)
    assert data.files("raw@master") == {"à b": "1", "c": "2"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("raw@master:../x -f a", "cannot contain '..'"),
        ("raw@master -f '../mes données/a'", "cannot contain '..'"),
        ("../raw@master -f a", "not an address|cannot name a repo"),
        ("raw@master -f a -f absent", "absent: No such file"),
        ("raw@master -f a -f WEB/absent", "does not exist"),
        ("raw@master -f d", "Pass -r"),
        ("raw@master", "goes alone, to a path"),
        ("raw@master:kept/x -f a", "/kept would be both a file and a folder"),
        ("raw@master -r -f hollow", "holds no file"),
        ("raw@master -i empty", "lists no file"),
        ("raw@master -r -f loop", "link to a folder that contains it"),
        ("raw@master -r -f odd", "no control characters"),
        ("raw@master^ -f a", "history is not that long"),
        ("rav@master -f a", "Did you mean 'raw'"),
    ],
)
def test_a_bad_put_changes_nothing(data, project, web, line, cause):
    data.put("raw@master:kept", "1")
    for name in ("a", "d/x", "empty", "loop/x", "odd/new\nline"):
        project.write(name, "")
    (project / "hollow/inner").mkdir(parents=True)
    (project / "loop/self").symlink_to(".")
    message = data("put file " + line.replace("WEB", web), stdin="", ok=False)
    assert any(words in message for words in cause.split("|"))
    assert len(data.raw("list commit raw")) == 1


@pytest.mark.parametrize("size", [0, SMALL, SMALL + 1, 4 << 20, 17_000_000])
def test_content_comes_back_whole(store, project, size):
    content = random.Random(size).randbytes(size)
    (project / "file").write_bytes(content)
    store.put_file("raw@master:file", "file")
    store.put_file("raw@master:file", content, append=True)
    (project / "file").write_bytes(b"changed")
    store.download("raw@master:file", "copy")
    assert (project / "copy").read_bytes() == store.get_file("raw@master:file") == 2 * content
    assert store.fsck() == []


def test_a_file_that_changes_while_it_is_stored_is_refused(store, project, monkeypatch):
    (file := project / "growing").write_bytes(bytes(SMALL + 1))
    os.utime(file, (0, 0))
    adopt = Objects.adopt
    monkeypatch.setattr(Objects, "adopt", lambda *given: (file.write_bytes(b"1" * (SMALL + 1)), adopt(*given)))
    with pytest.raises(UserError, match="growing changed while"):
        store.put_file("raw@master", "growing")
    assert store.list_commits("raw") == []


def test_an_error_does_not_wait_for_other_sources(store, project, monkeypatch):
    given = []

    def slowly(source):
        while len(given) < 6000:
            given.append(time.sleep(0.01))
            yield memoryview(b"x")

    monkeypatch.setattr("contrib.repos.objects._aligned_blocks", slowly)
    (project / "large").write_bytes(bytes(SMALL + 1))
    with pytest.raises(UserError, match="absent"):
        store.put_file("raw@master", "large", "absent")
    assert len(given) < 6000 and os.listdir("repo-store/incoming") == []


def test_what_is_no_source_is_refused(store):
    for source in (3, ["a"], io.StringIO("text")):
        with pytest.raises(UserError, match="bytes or a binary stream"):
            store.put_file("raw@master:a", source)


def test_get_writes_through_a_link(data, project):
    data.put("raw@master:a", "new")
    (project / "link").symlink_to(project.write("elsewhere/a", "old"))
    data("get file raw@master:a -o link")
    assert (project / "link").is_symlink() and project.read("elsewhere/a") == "new"


def test_get_list_and_delete(data, project):
    for name in ("d/a.txt", "d/b.txt", "d/e/c.csv", "top"):
        data.put(f"raw@master:{name}", name + "\n")
    assert data("list file raw@master") == "NAME TYPE SIZE\n/d   dir  26B\n/top file 4B\n"
    assert [file["path"] for file in data.raw("list file raw@master:d")] == ["/d/a.txt", "/d/b.txt", "/d/e"]
    assert data("get file raw@master:d/*.txt") == "d/a.txt\nd/b.txt\n"
    project.write("out/mine", "kept")
    data("get file -r raw@master:d -o out")
    data("get file raw@master:top -o out")
    assert sorted(os.listdir("out")) == ["a.txt", "b.txt", "e", "mine", "top"]
    assert project.read("out/e/c.csv") == "d/e/c.csv\n"
    assert "is a folder" in data("get file raw@master:d", ok=False)
    assert "has no file /none" in data("get file raw@master:none -o out/mine", ok=False)
    assert project.read("out/mine") == "kept"
    data("copy file raw@master:d/e raw@dev:f")
    assert data.files("raw@dev") == {"f/c.csv": "d/e/c.csv\n"}
    data("delete file raw@master:d/*.txt")
    data("delete file raw@master:d/e/c.csv")
    assert [file["path"] for file in data.raw("list file raw@master")] == ["/top"]
    assert "has no file" in data("delete file raw@master:d", ok=False)
    assert "names no file" in data("delete file raw@master", ok=False)


def test_diff(data):
    data.put("raw@master:d/a", "1\n2\n")
    data.put("raw@master:d/a", "1\n3")
    assert data("diff file raw@master").endswith("@@ -1,2 +1,2 @@\n 1\n-2\n+3\n\\ No newline at end of file\n")
    data.put("raw@master:b", "\0")
    assert data("diff file raw@master").endswith(":/b differ\n")
    rows = data("diff file raw@master raw@master.1 --name-only").splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [["+", "/b"], ["-", "/d/a"], ["+", "/d/a"]]
    assert [row["path"] for row in data.raw("diff file raw@master raw@master.1 --shallow")] == ["/b", "/d", "/d"]


def test_a_large_folder_has_one_digest_however_it_came_about(store):
    chance, names = random.Random(1), [f"file {number}" for number in range(700)]
    with store.transaction():
        for name in names:
            store.put_file(f"raw@long:{name}", name.encode())
        for count in (400, 257, 256, 3):
            for name in (gone := chance.sample(names, len(names) - count)):
                store.delete_file(f"raw@long:{name}")
            names = sorted(set(names) - set(gone))
            store.copy_file("raw@long:/", f"raw@fresh{count}:/")
            assert store.inspect_file(f"raw@fresh{count}:/").entry == store.inspect_file("raw@long:/").entry
            assert [file.path[1:] for file in store.list_files("raw@long")] == names


def test_a_diff_of_large_folders_agrees_with_their_listings(store):
    chance, states = random.Random(2), []
    for count in (20_000, 19_990, 300, 200):
        names = chance.sample(range(20_010 if count > 300 else 400), count)
        states.append({str(name): Entry(bytes(32), int(chance.random() < 0.001)) for name in names})
    trees = store.db.trees
    for (old, first), (new, second) in itertools.pairwise((state, trees.changed(EMPTY, state)) for state in states):
        expected = [((name,), old.get(name), new.get(name)) for name in sorted({*old, *new})]
        assert list(trees.differences(first, second)) == [row for row in expected if row[1] != row[2]]


def test_real_pipes(project, data):
    script = "head -c 3000000 /dev/zero | greenpipe data put file raw@master:z; greenpipe data get file raw@master:z"
    result = project.run("sh", "-c", f"{script} | head -c 10 | wc -c")
    assert (result.stdout.strip(), result.stderr) == ("10", "")
