"""Lists that are read from Parquet's pages are those that Arrow reads."""

import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contrib import UserError
from contrib.query import Dataset
from contrib.query.parquet_files import ParquetTable


@pytest.fixture(autouse=True)
def left_to_arrow(monkeypatch):
    """Small files are read from their pages too. This lists the columns that are not."""
    names = []
    from_arrow = ParquetTable._from_arrow
    monkeypatch.setattr("contrib.query.parquet_files._VALUES_FROM_PAGES", range(1, 1 << 24))
    monkeypatch.setattr("contrib.query.execution.cache_settings", lambda: ("none", 0))
    monkeypatch.setattr(ParquetTable, "_from_arrow", lambda *given: names.extend(given[1]) or from_arrow(*given))
    return names


def random_file(draw, **options):
    dtype = np.dtype(draw.choice(["f4", "f8", "i1", "u2", "i4", "u4", "i8", "u8"]))
    choices = np.frombuffer(draw.randbytes(8 * draw.choice([1, 3, 300])), dtype)
    choices = choices[choices == choices].tolist() or [1]
    sizes = draw.choice([[0], [1], [0, 1, 2, 5], [0] * 30 + [70]])
    lists = [draw.choices(choices, k=draw.choice(sizes)) for _ in range(draw.choice([1, 200]))]
    field = pa.field("x", pa.from_numpy_dtype(dtype), draw.random() < 0.5)
    objects = pa.list_(pa.field("item", pa.struct([field]), draw.random() < 0.5))
    schema = pa.schema([pa.field("x", pa.large_list(field), draw.random() < 0.5), ("jets", objects)])
    table = pa.table([lists, [[{"x": x} for x in row] for row in lists]], schema=schema)
    options.setdefault("compression", draw.choice(["none", "zstd", "snappy", "gzip"]))
    options |= {"data_page_version": draw.choice(["1.0", "2.0"]), "use_dictionary": draw.random() < 0.6}
    options |= {"data_page_size": draw.choice([60, 1 << 20]), "dictionary_pagesize_limit": draw.choice([90, 1 << 20])}
    pq.write_table(table, "a.parquet", row_group_size=draw.choice([70, 200]), write_batch_size=17, **options)
    return lists


def read():
    return Dataset("a.parquet", threads=1).Select("(x, jets.x)").value().tolist()


@pytest.mark.slow
def test_random_files(left_to_arrow, monkeypatch):
    draw = random.Random(1)
    for _ in range(60):
        monkeypatch.setattr("contrib.query.files.PART_ROWS", draw.choice([40, 1000]))
        lists = random_file(draw, write_page_checksum=draw.random() < 0.5)
        assert read() == [(row, row) for row in lists]
    assert not left_to_arrow


def test_nulls_and_other_codecs_are_left_to_arrow(left_to_arrow):
    lists = random_file(random.Random(2), compression="brotli")
    assert (read(), left_to_arrow) == ([(row, row) for row in lists], ["x", "jets.x"])
    pq.write_table(pa.table({"x": [[1.0, None], []], "y": [[1.0], None]}), "a.parquet")
    assert repr(Dataset("a.parquet").Select("x").value().tolist()) == "[[1.0, nan], []]"
    with pytest.raises(UserError, match="column 'y' has missing values"):
        Dataset("a.parquet").Select("y").value()


@pytest.mark.parametrize("checked", [True, False])
def test_damaged_pages_never_crash_and_a_checksum_finds_them(checked):
    draw = random.Random(3)
    refused = 0
    for _ in range(30):
        lists = random_file(draw, write_page_checksum=checked)
        damaged = bytearray(Path("a.parquet").read_bytes())
        pages = pq.read_metadata("a.parquet").row_group(0).column(0).total_compressed_size
        damaged[4 + draw.randrange(pages)] ^= 1 << draw.randrange(8)
        Path("a.parquet").write_bytes(damaged)
        try:
            assert read() == [(row, row) for row in lists] or not checked
        except UserError:
            refused += 1
    assert refused
