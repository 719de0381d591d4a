"""A project that ran queries under an earlier release still has its cache and its partial results."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.mark.slow
def test_a_query_task_goes_on_from_an_earlier_release(project, release):
    def write(name, values):
        pq.write_table(pa.table({"x": values}), project / name)

    command = ("Query", "--source", "*.parquet", "--query", "Where(x > 1).Select(x)")
    write("a.parquet", [1, 2, 3])
    with release.in_use(project):
        project.luigi(*command)
    write("b.parquet", [4])
    project.luigi(*command)
    assert pq.read_table(project / "results/query.parquet")["value"].to_pylist() == [2, 3, 4]
