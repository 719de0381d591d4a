"""`put file` with --split and --delete."""

import csv
import io
import json
import random

import pytest

from contrib.repos import Split


def pieces(store, address="raw@master:f"):
    return [store.read(file.entry) for file in store.list_files(address)]


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (b"a\nb\n\nc", "line", [b"a\n", b"b\n", b"\n", b"c"]),
        (b"\xef\xbb\xbfa\r\nb\r\xe9\x85\r", "line --target-file-datums 2", [b"a\r\nb\r", b"\xe9\x85\r"]),
        (b"a\nbb\nccccc\nd\n", "line --target-file-bytes 4", [b"a\nbb\n", b"ccccc\n", b"d\n"]),
        (b'h;i\n1;"x\n""y"""\n\n5" nail;2\n', "csv --header-records 1", [b'h;i\n1;"x\n""y"""\n', b'h;i\n5" nail;2\n']),
        (b'{"a":\n 1.10}[2]\n"\xc3\xa9" 3', "json", [b'{"a":\n 1.10}\n', b"[2]\n", b'"\xc3\xa9"\n', b"3\n"]),
    ],
)
def test_pieces(store, data, content, flags, expected):
    data.put("raw@master:f", content, f"--split {flags}")
    assert pieces(store) == expected


@pytest.mark.parametrize("seed", range(10))
def test_records_survive_whatever_they_hold(store, seed):
    chance = random.Random(seed)
    rows = [["".join(chance.choices('a,"\n\r {}é', k=chance.randrange(6))) for _ in range(3)] for _ in range(40)]
    table = io.StringIO(newline="")
    csv.writer(table).writerows(rows)
    store.put_file("raw@master:f", table.getvalue().encode(), split="csv")
    assert [list(csv.reader(io.StringIO(piece.decode(), newline=""))) for piece in pieces(store)] == [[r] for r in rows]
    values = "".join(json.dumps({"row": row}, indent=chance.choice([None, 1]), ensure_ascii=False) for row in rows)
    store.put_file("raw@master:f", values.encode(), split=Split("json", datums=1))
    assert [json.loads(piece)["row"] for piece in pieces(store)] == rows


def test_a_second_put_replaces_the_pieces_or_goes_on_from_them(store, data, project):
    project.write("f", "a\nb\nc\n")
    data("put file raw@master -f f --split line")
    data.put("raw@master:f", "x\ny\n", "--split line")
    data.put("raw@master:f", "z\n", "--split line --append")
    assert data.files("raw@master") == {f"f/{number:016x}": f"{text}\n" for number, text in enumerate("xyz")}


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ('a\n"b\nc\n', "--split csv", "line 2 opens a quote"),
        ('{"a": 1}\n{"a": }\n{}\n', "--split json", "line 2 is not JSON"),
        ('{"a": 1}\n{"a":\n', "--split json", "is not JSON"),
        ("a\n".encode("utf-16"), "--split line", "Save it as UTF-8"),
        ("h\n", "--split line --header-records 1", "is empty"),
        ("a\n", "--split line --append", "not a split file"),
        ("a\n", "--target-file-datums 1", "need --split"),
        ("a\n", "--delete", "needs -r"),
    ],
)
def test_refusals(data, content, flags, cause):
    data.put("raw@master:f", "kept")
    assert cause in data.put("raw@master:f", content, flags, ok=False)
    assert data.files("raw@master") == {"f": "kept"}


def test_pieces_never_replace_a_folder_of_data(data):
    data.put("raw@master:d/kept", "kept")
    assert "a folder of other files" in data.put("raw@master:d", "a\n", "--split line", ok=False)


def test_delete_makes_one_folder_equal_to_its_source(data, project):
    for name in ("d/gone", "d/kept", "d/turns/x", "e/y"):
        project.write(name, name)
    data("put file raw@master -r -f d -f e")
    for name in ("d/gone", "d/turns/x", "e/y"):
        (project / name).unlink()
    (project / "d/turns").rmdir()
    project.write("d/turns", "into a file")
    assert "e is empty" in data("put file raw@master -r --delete -f d -f e", ok=False)
    data("start transaction")
    data("put file raw@master -r --delete -f d")
    data("finish transaction")
    assert data.files("raw@master") == {"d/kept": "d/kept", "d/turns": "into a file", "e/y": "e/y"}
    data("put file raw@master:/ -r --delete -f d")
    assert list(data.files("raw@master")) == ["kept", "turns"]
