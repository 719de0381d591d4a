import random

import pytest

from contrib.engine.state.entries import Hash
from contrib.engine.state.journal import Journal
from contrib.errors import UserError


def test_damage_loses_entries_but_never_alters_one(tmp_path):
    journal = Journal(str(tmp_path))
    entries = {f"file{index}": Hash(f"file{index}", index, 1, 2, f"{index:032x}") for index in range(30)}
    for entry in entries.values():
        journal.add(entry)
    journal.flush()
    whole = (tmp_path / "journal").read_bytes()
    for seed in range(200):
        chance, data = random.Random(seed), bytearray(whole)
        for _ in range(3):
            place = chance.randrange(21, len(data))
            data[place : place + chance.randint(0, 3)] = chance.randbytes(chance.randint(0, 3))
        (tmp_path / "journal").write_bytes(data[: -chance.randint(1, 20)])
        damaged = Journal(str(tmp_path))
        assert len(damaged.hashes) >= 23
        assert damaged.hashes.items() <= entries.items()
        damaged.add(Hash("new", 1, 1, 1, ""))
        damaged.flush()
        assert "new" in Journal(str(tmp_path)).hashes


def test_two_writers_lose_nothing_across_compaction(tmp_path):
    one, other = Journal(str(tmp_path)), Journal(str(tmp_path))
    for index in range(40):
        name = str(tmp_path / str(index))
        open(name, "w").close()
        writer = other if index % 3 else one
        writer.add(Hash(name, index, 0, 0, ""))
        writer.compact(always=index % 7 == 0)
    assert len(Journal(str(tmp_path)).hashes) == 40


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "journal").write_text("greenpipe journal 99\n")
    with pytest.raises(UserError, match="newer greenpipe"):
        Journal(str(tmp_path))
