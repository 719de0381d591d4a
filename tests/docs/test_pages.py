"""The tutorials and the how-to pages are true: their commands work, and print what they promise."""

import shutil

import pytest
from support import manual

HOW_TO = sorted(page.name for page in (manual.DOCS / "how-to").glob("*.md"))


@pytest.fixture
def reader(project, tmp_path):
    """A project as a new reader has it. Whatever a failed test has left running in it is stopped."""
    del project.env["PYTHONPATH"]
    project.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    yield project
    project.run("bash", "-c", "greenpipe cancel & greenpipe scheduler stop; wait")


@pytest.mark.slow
@pytest.mark.parametrize("name", HOW_TO)
def test_a_how_to_page(reader, name):
    manual.follow(reader, manual.page(f"how-to/{name}"))


@pytest.mark.slow
@pytest.mark.server
def test_the_first_pipeline(reader, service):
    if not all(map(shutil.which, ["bwa", "samtools", "bcftools", "wgsim"])):
        pytest.skip("run `scripts/services/tools install`")
    reader.env.update(service("slurm"))
    manual.follow(reader, manual.page("tutorials/first-pipeline.md"))
    assert "\tslurm\t" in reader.greenpipe("usage", "Variants").stdout


@pytest.mark.slow
def test_the_measurement_on_real_data(reader, reference_data):
    shutil.copy(reference_data / "hep/cms_dimuon_2010B.csv", reader / "MuRun2010B_0.csv")  # in place of the download
    manual.follow(reader, manual.page("tutorials/dimuons.md"))


def test_a_false_promise_is_noticed(project):
    page = "Save this as `a`:\n\n```text\n0.45 ± 0.10\ntwo in 3 s\n```\n\n```console\n$ cat a\n{}\n```\n"
    manual.follow(project, page.format("0.45 ± 0.09\n...\nin 0.1 s"))
    for promise in ("0.45 ± 0.10", "...\nthree\n...", "0.47 ± 0.10\n..."):
        with pytest.raises(AssertionError, match="The manual promises"):
            manual.follow(project, page.format(promise))
