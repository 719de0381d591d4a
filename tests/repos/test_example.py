import re
from pathlib import Path

import pytest
from PIL import Image

from contrib.repos import Store

EXAMPLE = Path(__file__).parents[2] / "examples" / "deferred"
MONTAGE = "montage_dp 1 + 0 / 1"
NINE_JOBS = [
    *("edges_dp 1 + 0 / 1", "edges_dp 2 + 1 / 3", "montage_dp 0 + 0 / 0", "edges_dp 1 + 3 / 4", MONTAGE),
    *("edges_dp 1 + 4 / 5", MONTAGE, MONTAGE, MONTAGE),
]


@pytest.mark.slow
def test_the_example_gives_the_nine_jobs_and_its_transaction_saves_one(project):
    shown = project.run(EXAMPLE / "run.sh", "work").stdout
    assert re.search(r"BRANCH HEAD +TRIGGER\nmaster - +-\ndev    [0-9a-f]{32}", shown)
    assert shown.count("Completed transaction with 2 requests") == 2
    tables = re.split(r"ID +PIPELINE +STARTED +DURATION +RESTART PROGRESS +DL +UL +STATE\n", shown)[1:]
    row = re.compile(r"(?m)^[0-9a-f]{32} (\w+) .* 0 +(\d+ \+ \d+ / \d+) .* success$")
    nine, together, apart = ([" ".join(found) for found in row.findall(table)][::-1] for table in tables)
    assert nine == NINE_JOBS
    assert together == [*nine, "edges_dp 1 + 5 / 6", MONTAGE]
    assert apart == [*together, "edges_dp 1 + 6 / 7", MONTAGE, MONTAGE]
    with Store(project / "work/repo-store") as store:
        tiled = [store.logs(job.id) for job in store.list_jobs("montage_dp")][::-1]
        photos_and_edges = [2 + 4, 2 + 5, 3 + 5, 4 + 5, 5 + 6, 5 + 7, 6 + 7]
        assert tiled == ["", *(f"{count} pictures\n" for count in photos_and_edges)]
        assert store.fsck() == []
    assert Image.open(project / "work/montage.png").size == (1000, 4 * 205)
