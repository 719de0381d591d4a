import pytest


@pytest.fixture
def small_tables(monkeypatch):
    """Make a few stations take the paths of very many: spills, partitions on threads, and batches."""
    for name, value in {
        "reducer.CAPACITY": 64,
        "reducer._BUCKET_BITS": 1,
        "reducer._SWEPT_BYTES": 2000,
        "summaries.SORTED_AT_ONCE": 7,
        "reduction._WORTH_THREADS": 0,
        "reduction._SMALLEST_PARTITION": 0,
        "monthly._BATCH_BYTES": 1500,
    }.items():
        monkeypatch.setattr(f"tasks.climate.{name}", value)
