import contextlib
import json
import random

import pytest
import yaml
from support.data import pfs, spec

from contrib import UserError
from contrib.repos import records
from contrib.repos.addresses import Address
from contrib.repos.globs import Glob
from contrib.repos.spec_files import read_specs

LIST_INPUTS = 'cd "$PFS_ROOT"; echo $(find . -type f | cut -c3- | LC_ALL=C sort)'


@pytest.mark.parametrize(
    ("glob", "paths"),
    [
        ("/", "/"),
        ("/*", "/a1 /b2 /d"),
        ("*/*", "/d/a1 /d/e"),
        ("/**", "/a1 /b2 /d /d/a1 /d/e /d/e/a3"),
        ("/**/a?", "/a1 /d/a1 /d/e/a3"),
        ("/[!a]?", "/b2"),
        ("/[a-b][0-1]", "/a1"),
        ("/{a1,d}", "/a1 /d"),
        ("/none/*", ""),
    ],
)
def test_globs(store, glob, paths):
    with store.transaction():
        for path in ("a1", "b2", "d/a1", "d/e/a3"):
            store.put_file(f"raw@master:{path}", b"")
    assert [file.path for file in store.glob_files(f"raw@master:{glob}")] == paths.split()


def keyed(repo, key="join_on", **more):
    return pfs(repo, "/(?)*", **{key: "$1"}, **more)


@pytest.mark.parametrize(
    ("input", "datums"),
    [
        ({"cross": [pfs("raw", "/a*"), pfs("b")]}, "b/a9 raw/a1, b/a9 raw/a2, b/z9 raw/a1, b/z9 raw/a2"),
        ({"cross": [pfs("raw"), pfs("b", "/", branch="unborn")]}, ""),
        ({"union": [pfs("raw", "/c*", name="x"), pfs("b", name="x")]}, "x/a9, x/c1, x/z9"),
        ({"join": [keyed("raw"), keyed("b")]}, "b/a9 raw/a1, b/a9 raw/a2"),
        ({"join": [keyed("raw", outer_join=True), keyed("b")]}, "b/a9 raw/a1, b/a9 raw/a2, raw/c1"),
        ({"group": [keyed("raw", "group_by"), keyed("b", "group_by")]}, "b/a9 raw/a1 raw/a2, b/z9, raw/c1"),
        ({"cross": [{"union": [pfs("raw", "/c1"), pfs("b", "/z9")]}, pfs("b", "/", name="y")]},
         "b/z9 y/a9 y/z9, raw/c1 y/a9 y/z9"),
    ],
)  # fmt: skip
def test_what_each_datum_sees(store, input, datums):
    with store.transaction():
        store.create_repo("b")
        for address in ("raw@master:a1", "raw@master:a2", "raw@master:c1", "b@master:a9", "b@master:z9"):
            store.put_file(address, b"x")
        store.create_pipeline(spec(script=LIST_INPUTS, input=input))
    (job,) = store.list_jobs()
    assert ", ".join(sorted(store.logs(job.id).splitlines())) == datums


def test_json_and_yaml_as_people_save_them():
    documents = [spec("a", datum_timeout="1h30m"), spec("b", "echo é", output_branch="dev")]
    clean = read_specs(json.dumps(documents).encode(), "file", [])
    assert [item.output_branch for item in clean] == ["master", "dev"]
    as_json = "\n".join(json.dumps(document, indent=2, ensure_ascii=False) for document in documents)
    for text in (as_json, as_json.replace("output_branch", "outputBranch"), yaml.dump_all(documents)):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            assert read_specs(text.replace("\n", "\r\n").encode(encoding), "file", []) == clean


def test_a_broken_json_file_is_not_blamed_on_yaml():
    with pytest.raises(UserError, match=r"not valid JSON.*line 1"):
        read_specs(b"// a comment\n" + json.dumps(spec()).encode(), "up.JSON", [])


def test_kubernetes_fields_are_ignored_with_a_notice(data):
    data.pipeline(spec(parallelism_spec={"constant": 4}, transform={"image_pull_secrets": ["x"]}))
    assert "parallelism_spec is ignored" in data.last.stderr
    assert "transform.image_pull_secrets is ignored" in data.last.stderr


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (spec(egress={"URL": "s3://x"}), "does not support the field egress"),
        (spec(outptu_branch="dev"), "Did you mean 'output_branch'"),
        (spec(input={"cron": {"name": "t", "spec": "often"}}), "is not a schedule"),
        (spec(input=pfs("raw", name="out")), "cannot be named 'out'"),
        (spec(input=pfs("raw", "/[a")), "is not a glob"),
        (spec(input={"cross": [pfs("raw"), pfs("raw")]}), "two inputs are named 'raw'"),
        (spec(input={"join": [pfs("raw")]}), "needs join_on"),
        (spec(input=pfs("raw", join_on="$1")), "has no (...) for $1"),
        (spec(datum_timeout="30"), "needs a unit"),
        (spec(datum_tries=0), "datum_tries"),
        (spec(transform={"env": {"N": 3}}), "transform.env: Expected `str`, got `int`. Put it in quotes."),
        (spec("../up"), "cannot name a pipeline"),
        ([spec(), spec("second", input=pfs("absent"))], "no repo 'absent'"),
    ],
)
def test_a_bad_spec_is_refused(data, document, cause):
    assert cause in data.pipeline(document, ok=False)
    assert data.raw("list pipeline") == []


def test_fuzzed_text_is_read_or_refused():
    chance = random.Random(8)
    document = spec(input={"join": [keyed("a", trigger={"size": "1K"}), keyed("b")]}, job_timeout="5m")
    readers = [
        (lambda text: read_specs(text.encode(), "file", []), json.dumps(document)),
        (lambda text: read_specs(text.encode(), "file", []), yaml.dump(document)),
        (lambda text: Address.of_file(text).parts, "repo@master^2:/a/b"),
        (records.split_ref, "master~2"),
        (Glob, "/a/{b,c}/[!d-f]/(**)/?.x"),
    ]
    refused = 0
    for reader, sample in readers * 300:
        text = list(sample)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.randrange(3)] = chance.choice(['"', *"{}[](),:@^~.\\/*-!$&\n\0é9 ", "", "null"])
        refused += 1
        with contextlib.suppress(UserError):
            reader("".join(text))
            refused -= 1
    assert 300 < refused < 1400
