"""A large journal is read through an index, which must give the answers that reading all of it gives."""

import random
import shutil

import pytest

from contrib.engine.state import journal as journal_module
from contrib.engine.state.entries import Failure, Forget, Hash, Marked, Record, Usage
from contrib.engine.state.file_makers import FileMakers
from contrib.engine.state.journal import MOST_UNINDEXED, Journal
from contrib.engine.state.journal_index import By

KEYS = [f"Task(i={index})" for index in range(12)]
NAMES = [f"{folder}{index}" for folder in ("", "a/", "a/b/", "é/") for index in range(4)]


def random_entry(chance):
    key, name, stamp = chance.choice(KEYS), chance.choice(NAMES), str(chance.random())
    outputs, sidecars = ([(file, stamp) for file in chance.sample(NAMES, chance.randrange(3))] for _ in range(2))
    record = Record(key, "Task", {}, "", {}, [], outputs, stamp, Usage(), sidecars=sidecars)
    others = [Forget(key), Failure(key, "Task", stamp, "", Usage()), Hash(name, 1, 2, 3, stamp), Marked(name, True)]
    return chance.choice([record, record, record, *others])


def answers(journal):
    found = [[journal.records.get(key) for key in KEYS], [journal.hashes.get(name) for name in NAMES]]
    for by in (By.OUTPUT, By.SIDECAR, By.FOLDER):
        makers = FileMakers(journal, by)
        found.append([makers.get(name) for name in (*NAMES, "a", "a/b", "é")])
    return [*found, journal.failures, journal.marked, list(journal.records.items()), dict(journal.hashes)]


@pytest.mark.parametrize("seed", range(10))
def test_the_index_changes_no_answer(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(journal_module, "MOST_UNINDEXED", 15)
    chance = random.Random(seed)
    (tmp_path / "plain").mkdir()
    indexed = 0
    for _ in range(25):
        writer = Journal(tmp_path / "state")
        for _ in range(chance.randrange(1, 12)):
            writer.add(random_entry(chance))
        writer.compact(always=chance.random() < 0.1)
        shutil.copy(tmp_path / "state/journal", tmp_path / "plain/journal")
        reader = Journal(tmp_path / "state")
        indexed += reader.index is not None
        assert answers(reader) == answers(Journal(tmp_path / "plain"))
    assert indexed > 10


@pytest.mark.slow
def test_a_large_project_stays_exact_with_an_index_and_with_a_damaged_one(flow, project):
    (project / "many").mkdir()
    for number in range(MOST_UNINDEXED + 2000):
        (project / f"many/{number}").touch()
    flow.define("""
        class Count(Step):
            def requires(self):
                return File("many")

            def run(self):
                self.shell("cat many/7 > {output}")
    """)
    flow.run("Count")
    index = project / ".greenpipe/journal.index"
    assert index.exists()
    assert flow.ran("Count") == set()
    project.write("many/7", "new\n")
    assert flow.ran("Count") == {"Count()"}
    assert project.read("out/Count") == "new\n"
    index.write_bytes(index.read_bytes()[:-9])
    assert flow.ran("Count") == set()
