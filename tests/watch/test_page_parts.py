"""The parts of the page's model that are plain functions."""

import configparser
import json
import random
import time

import luigi
import pytest

from contrib.engine.base.resources import parse_duration, parse_memory
from contrib.engine.display.tally import Tally
from contrib.engine.display.verdict import Problems, stage_order
from contrib.engine.planning.graph import Graph, State
from contrib.engine.state import run_history, secret_digests
from contrib.engine.state.entries import Failure, Record, Usage
from contrib.engine.state.run_history import Outcome, Program, Request, RunState
from contrib.watch.model import timeline
from contrib.watch.model.previews import Previewer
from contrib.watch.model.resource_advice import demands
from contrib.watch.settings_file import set_values


def done(family, number, usage, inputs=(), output=None):
    outputs = [(output or f"scratch/{family}/{number}", f"{number:032x}")]
    return Record(f"{family}(index={number})", family, {}, "", {}, list(inputs), outputs, "run", usage)


def test_suggested_requests_cover_what_was_used_without_waste():
    chance = random.Random(6)
    for _ in range(300):
        used = [Usage(1, 10 ** chance.uniform(-2, 5), 0, int(10 ** chance.uniform(7, 11)), cpus=8) for _ in range(3)]
        for usage in used:
            usage.cpu = usage.wall * chance.uniform(0.5, 8)
        (demand,) = demands([done("A", number, usage) for number, usage in enumerate(used)])
        peak, longest = max(usage.peak_memory for usage in used), max(usage.wall for usage in used)
        assert 1.25 * peak <= parse_memory(demand.suggested["memory"]) <= 1.6 * peak + (210 << 20)
        assert 2 * longest <= parse_duration(demand.suggested["walltime"]) <= 3 * longest + 300
        cpus = int(demand.suggested.get("cpus", 8))
        assert all(usage.cpu / usage.wall < cpus + 0.1 for usage in used if usage.wall >= 5)
    stopped = Usage(1, 20, 20, 1 << 20, memory=2 << 30, walltime=3600)
    for cause, suggested in {
        "slurm job 7 ran out of memory; it had 2048 MB. Raise its memory.": {"memory": "4GB"},
        "MemoryError: cannot allocate": {"memory": "4GB"},
        "ValueError: no column 'memory', or it ran out of memory": {},
        "command failed with exit code 1: ./in-memory-sort --walltime 3": {},
    }.items():
        assert demands([Failure("A()", "A", cause, "run", stopped)])[0].suggested == suggested


def test_the_area_under_a_timeline_is_the_time_that_its_tasks_took():
    chance = random.Random(6)
    for _ in range(30):
        scale = 10 ** chance.uniform(0, 6)
        used = [
            Usage(1e9 + scale * chance.random(), scale * chance.random() ** 4) for _ in range(chance.randint(1, 300))
        ]
        line = timeline.timeline([done("A", number, usage) for number, usage in enumerate(used)])
        (row,) = line.rows
        area = sum(row.curve) + sum(bar.width for bar in row.bars)
        assert area * line.seconds / timeline.WIDTH == pytest.approx(sum(usage.wall for usage in used), rel=1e-2)
        assert 1 <= len(line.ticks) <= 9


def test_tables_are_cut_short_and_damaged_files_are_survived(tmp_path):
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({f"c{n}": [0.25] * 5000 for n in range(15)}), tmp_path / "a.parquet")
    preview = Previewer().of(str(tmp_path / "a.parquet"))
    assert (preview.rows[0][11:], preview.rows[20][0]) == (["c11"], "0.25")
    assert preview.note == "The first 20 of 5,000 rows and 12 of 15 columns."
    (tmp_path / "a.csv").write_bytes(b'\xef\xbb\xbfa,b\r\n\r\n"x,\n1",2\r\n')
    assert Previewer().of(str(tmp_path / "a.csv")).rows == [["a", "b"], ["x,\n1", "2"]]
    chance = random.Random(6)
    for ending in ("csv", "tsv", "parquet", "yml") * 40:
        (file := tmp_path / f"noise.{ending}").write_bytes(
            bytes(chance.choices(b'a,\t"\n\r\0\xff', k=chance.randint(1, 400)))
        )
        preview = Previewer().of(str(file))
        assert len(preview.rows) <= 21
        assert ending != "parquet" or preview.note.startswith("It could not be read")


def test_settings_are_changed_in_place_whatever_the_layout(tmp_path):
    chance, file = random.Random(6), tmp_path / "luigi.cfg"
    lines = ["# a note", "", "memory = 1GB  # mine", "Walltime: 2h", "options = a\n  b", "other = 100%"]
    for _ in range(200):
        sections = [[f"[{name}]", *chance.sample(lines, chance.randint(0, 6))] for name in chance.sample("ABC", 2)]
        before = "\n".join(line for section in sections for line in section)
        file.write_text(before, newline=chance.choice(["\n", "\r\n"]))
        for _ in range(2):
            set_values(str(file), {"A": {"memory": "3GB", "walltime": "5m"}})
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
        parser.read(file)
        assert (parser["A"]["memory"], parser["A"]["walltime"]) == ("3GB", "5m")
        assert all(file.read_text().count(kept) == before.count(kept) for kept in ("# a note", "# mine", "a\n  b"))


def test_failures_are_grouped_only_if_their_causes_are_alike():
    problems = Problems()
    for index in range(29):
        problems.add(f"A(index={index})", [str(index)], f"raw/{index}.root does not exist")
    problems.add("A(index=40)", ["40"], "command failed with exit code 1")
    problems.add("A(index=41)", ["41"], "command failed with exit code 137")
    assert [problem.count for problem in problems.largest(5)] == [29, 1, 1]
    assert [problem.count for problem in problems.largest(1)] == [29, 2]


def test_a_stage_comes_after_those_that_it_needs_also_through_wrappers():
    chance = random.Random(6)
    for _ in range(100):
        needs = {str(one): set(map(str, chance.sample(range(one), min(one, 2)))) for one in range(12)}
        wrappers = set(chance.sample(sorted(needs), 4))
        order = stage_order(dict(chance.sample(sorted(needs.items()), 12)), wrappers, list)
        assert order.keys() == needs.keys() - wrappers
        for place, (family, above) in enumerate(order.items()):
            assert needs[family] - wrappers <= set(above) <= set(list(order)[:place])


def test_stages_that_need_each_other_come_in_the_order_of_their_last_tasks():
    needs = {"Plot": {"Fit"}, "Fit": {"Merge"}, "Merge": {"Weigh", "Merge"}, "Weigh": {"Fit"}}
    order = stage_order(needs, set(), lambda: ["Merge", "Fit", "Weigh", "Merge", "Plot"])
    assert [family for family in order if family != "Plot"] == ["Fit", "Weigh", "Merge"]


def test_masking_leaves_json_whole():
    chance, pieces = random.Random(6), ["http://h", ":", "80", "@", '"', "\\", "?token=", "&", "x", "\n", "\udce9"]
    for _ in range(2000):
        row = ["".join(chance.choices(pieces, k=4)) for _ in range(3)]
        assert len(json.loads(run_history.encode(row))) == 3


def test_secrets_are_recognised_but_not_stored(tmp_path):
    secrets = ["it's s3cret", "first line\nsecond line", "pässword"]
    secret_digests.remember(str(tmp_path), secrets)
    (file,) = tmp_path.iterdir()
    assert file.stat().st_mode & 0o077 == 0
    assert b"s3cret" not in file.read_bytes()
    log = f"a{secrets[0]}b {secrets[1]!r}\n{secrets[1]} ?p={secrets[2]}&x plain"
    assert secret_digests.Masker(str(tmp_path)).masked(log.encode()) == "a***b '***'\n***\n*** ?p=***&x plain"


def test_quiet_nights_do_not_push_the_work_or_its_request_out_of_the_history(tmp_path):
    state = str(tmp_path)
    requests = [run_history.write_request(state, Request(Program.LUIGI, [name])) for name in ("Fit", "Nightly")]
    for number in range(450):
        outcome = Outcome.NOTHING_TO_DO if number > 1 else Outcome.SUCCEEDED
        run_history.write(state, RunState(str(number), "", number, 0, "host", 1, outcome, requests[number > 0]))
    run_history.prune(state)
    assert [run.id for run in run_history.read_all(state)] == [*map(str, range(449, 349, -1)), "1", "0"]
    assert run_history.read_request(state, requests[0]).arguments == ["Fit"]


def test_the_time_left_follows_from_the_rate_so_far(monkeypatch):
    class Even(luigi.Task):
        index = luigi.IntParameter()

    graph, tally, now = Graph(), Tally(), 1000.0
    monkeypatch.setattr(time, "time", lambda: now)
    nodes = [graph.node(Even(index)) for index in range(40)]
    for node in nodes:
        node.set(State.STALE, ["never run"])
    tally.count(nodes)
    assert tally.seconds_left() is None
    for turn in range(3):  # four at a time, which take a minute each
        for node in nodes[4 * turn : 4 * turn + 4]:
            tally.started(node, queued=False)
        now += 60
        for node in nodes[4 * turn : 4 * turn + 4]:
            node.set(State.DONE)
            tally.ended(node)
        assert tally.seconds_left() == pytest.approx(60 * (9 - turn))
