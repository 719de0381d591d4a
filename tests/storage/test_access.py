import glob
import os
import random

import pytest

from contrib.errors import UserError
from contrib.storage import access, transfer, urls
from contrib.storage.targets import RemoteTarget

NAMES = ["a.root", "f_10.root", "f_2.root", ".hidden.root", "2016/up/x.root", "2016/y.txt", "2018/up/x y+%41.root"]
PATTERNS = ["*.root", "f_?.root", "*/up/*.root", "**/*.root", "**", "201[68]/*", "2016/**/x*", "no/*", "a.root", ".h*"]


def _fill(place):
    for name in NAMES:
        place.write(name, name.encode())
    place.age()


def _names(entries, top):
    return [entry.location.removeprefix(f"{top}/") for entry in entries]


def test_globs_and_listings_agree_with_local_ones(place, tmp_path):
    _fill(place)
    access.download(place.url, str(tmp_path / "copy"))
    for pattern in PATTERNS:
        local = access.glob(f"{tmp_path}/copy/{pattern}")
        remote = access.glob(f"{place.url}/{pattern}")
        assert _names(remote, place.url) == _names(local, tmp_path / "copy"), pattern
        assert [entry.size for entry in remote] == [entry.size for entry in local]
    assert _names(access.glob(f"{place.url}/*.root"), place.url) == ["a.root", "f_2.root", "f_10.root"]
    assert sorted(_names(access.list_files(place.url + "/"), place.url)) == sorted(NAMES)
    assert _names(access.list_files(f"{place.url}/2016", recursive=False), place.url) == ["2016/y.txt"]
    assert list(access.read_many(f"{place.url}/{name}" for name in NAMES)) == [name.encode() for name in NAMES]


def test_patterns_match_what_python_s_glob_finds(tmp_path):
    generator = random.Random(3)
    files = {"/".join([*generator.choices(["a", "b", ".c"], k=generator.randint(0, 3)), "f"]) for _ in range(40)}
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for _ in range(200):
        parts = generator.choices(["*", "**", "a", "?", ".*", "[bf]"], k=generator.randint(1, 4))
        expected = files.intersection(glob.glob("/".join(parts), root_dir=tmp_path, recursive=True))
        assert {name for name in files if urls.path_matches(name.split("/"), parts)} == expected, parts


def test_stamps_are_the_same_listed_or_asked_for_and_follow_a_rewrite_within_the_second(place):
    place.write("d/x", b"one")
    before = access.stat(f"{place.url}/d/x")
    place.write("d/x", b"two")
    after = access.stat(f"{place.url}/d/x")
    assert before.stamp != after.stamp == access.list_files(place.url)[0].stamp
    assert access.read_bytes(f"{place.url}/d/x") == b"two"
    assert access.stat(f"{place.url}/d").is_folder


def test_random_reads_give_the_file_s_bytes(place):
    generator = random.Random(1)
    data = generator.randbytes(9_000_000)
    place.write("big", data)
    with access.open_binary(f"{place.url}/big") as stream:
        for _ in range(30):
            start, length = generator.randrange(len(data) + 10), generator.choice([0, 1, 500, 70_000, 1_000_000])
            stream.seek(start)
            assert stream.read(length) + stream.read(9) == data[start : start + length + 9]
        stream.seek(-5, os.SEEK_END)
        assert stream.read() == data[-5:]
        starts = [generator.randrange(len(data) + 1000) for _ in range(40)]
        ranges = [(start, start + generator.choice([0, 10, 40_000])) for start in starts] + [(5, 2_500_000)]
        assert access.read_ranges(stream, ranges) == [data[start:stop] for start, stop in ranges]


@pytest.mark.parametrize("size", [0, 17 << 20])
def test_upload_and_download(place, tmp_path, size):
    data = random.Random(size).randbytes(size)
    (tmp_path / "file").write_bytes(data)
    place.write("new/deep/file.bin", b"old")
    for name in ("new/deep/file.bin", "other/deep/file.bin"):
        access.upload(str(tmp_path / "file"), f"{place.url}/{name}")
        assert place.read(name) == data
    assert place.everything() == ["new/deep/file.bin", "other/deep/file.bin"]
    access.download(f"{place.url}/new/deep/file.bin", str(tmp_path / "copy"))
    assert (tmp_path / "copy").read_bytes() == data


def test_what_is_absent(place, tmp_path):
    for top in (place.url, tmp_path):
        assert access.stat(f"{top}/no/such") is None
        assert access.glob(f"{top}/no/such") == []
        for call in (access.open_binary, access.read_bytes, access.list_files):
            with pytest.raises(access.Missing, match="no/such does not exist"):
                call(f"{top}/no/such")


@pytest.mark.server
def test_an_object_replaced_under_its_reader_is_never_mixed_with_the_old_one(place_on):
    place = place_on("s3")
    place.write("x", b"a" * 200_000)
    with access.open_binary(f"{place.url}/x") as stream:
        stream.read(10)
        place.write("x", b"b" * 200_000)
        with pytest.raises(UserError, match="changed while it was being read"):
            stream.read()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("ftp://127.0.0.1/x", "cannot read or write ftp://"),
        ("s3:///x", "no bucket follows"),
        ("https://me:hunter2@127.0.0.1/x", "^https://127.0.0.1: a password in a URL"),
        ("https://hunter2@127.0.0.1/x", "^https://127.0.0.1: a password in a URL"),
        ("root://127.0.0.1//x?authz=hunter2", "^root://127.0.0.1: a token in a URL"),
        ("s3://id:hunter/2@bucket/x", r"^s3://\.\.\.: there is a colon in its bucket"),
        ("sftp://me:hunter/2@127.0.0.1/x", r"^sftp://\.\.\.: there is a colon in its host"),
        ("s3://data*/x", "wildcard cannot stand"),
    ],
)
def test_bad_urls(url, message):
    with pytest.raises(UserError, match=message):
        access.glob(url)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("sftp://127.0.0.1/a//./b/../c/", "sftp://127.0.0.1/a/c"),
        ("sftp://127.0.0.1/~/./c", "sftp://127.0.0.1/~/c"),
        ("root://127.0.0.1/a//c", "root://127.0.0.1//a/c"),
        ("ROOT://127.0.0.1//a/./c?pool=x//y", "root://127.0.0.1//a/c?pool=x//y"),
        ("s3://bucket/a//c/", "s3://bucket/a//c"),
    ],
)
def test_a_target_has_one_name_so_that_no_output_replaces_an_input(given, name):
    assert RemoteTarget(given).path == name


@pytest.mark.server
@pytest.mark.parametrize(
    ("scheme", "name", "message"), [("root", "why?.txt", "ends a file's name"), ("sftp", "a/b", "/a is a file")]
)
def test_names_that_a_server_cannot_hold(place_on, scheme, name, message):
    place = place_on(scheme)
    place.write("a", b"")
    with pytest.raises(UserError, match=message):
        access.upload(__file__, f"{place.url}/{name}")
    assert place.everything() == ["a"]


@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.server)])
def test_a_link_that_leads_nowhere_is_never_left_out_in_silence(place_on, tmp_path, remote):
    place = place_on("sftp") if remote else None
    folder, top = (place.folder, place.url) if remote else (tmp_path, tmp_path)
    (folder / "d/2016").mkdir(parents=True)
    (folder / "d/2016/a.txt").touch()
    os.utime(folder / "d/2016/a.txt", (1000, 1000))
    for name in ("2016/b.root", "2016/.#a.txt", "2018"):
        (folder / "d" / name).symlink_to("unmounted")
    assert _names(access.glob(f"{top}/d/2016/*.txt"), top) == ["d/2016/a.txt"]
    assert access.stat(f"{top}/d/2018") is None
    for pattern, link in [("2016/*.root", "b.root"), ("*/*.txt", "2018"), ("**/*.root", "(2018|b.root)")]:
        with pytest.raises(UserError, match=f"/{link} is a link to something that does not exist"):
            access.glob(f"{top}/d/{pattern}")
    for recursive in (False, True):
        with pytest.raises(UserError, match=r"/b\.root is a link"):
            access.list_files(f"{top}/d/2016", recursive=recursive)


def test_a_folder_of_many_files_of_all_sizes_goes_there_and_back(place, tmp_path):
    generator = random.Random(2)
    sizes = [0, 128 << 10, (128 << 10) + 1, 300_000, *(generator.randrange(100) for _ in range(70))]
    files = {f"{number:02}": generator.randbytes(size) for number, size in enumerate(sizes)}
    (tmp_path / "sent").mkdir()
    for name, content in files.items():
        (tmp_path / "sent" / name).write_bytes(content)
    transfer.upload(str(tmp_path / "sent"), f"{place.url}/folder")
    assert {name: place.read(f"folder/{name}") for name in files} == files
    access.download(f"{place.url}/folder", str(tmp_path / "back"))
    assert {file.name: file.read_bytes() for file in (tmp_path / "back").iterdir()} == files
    with pytest.raises(UserError, match="absent does not exist"):
        transfer.copy_each({f"{place.url}/folder/{name}": str(tmp_path / name) for name in ("01", "absent", "05")})
