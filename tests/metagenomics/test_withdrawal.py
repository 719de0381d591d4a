"""Excluding a sample, and withdrawing it."""

import os
import pty
import uuid

import pytest
from metagenomics.lab import RARE
from support.project import wait_for

DONOR = "donor 7"


def withdraw(lab, sample, *flags, ok=True):
    result = lab.project.greenpipe("withdraw", sample, "--config", "study.yml", *flags, ok=ok)
    assert "Traceback" not in result.text
    return result.text


def files_naming(lab, name):
    """Return the files that hold the name, or have it in their path, apart from the user's own."""
    spellings = (name, name.replace(" ", "_"))
    paths = [path for path in lab.project.path.rglob("*") if any(text in str(path) for text in spellings)]
    found = {path.relative_to(lab.project.path) for path in [*paths, *lab.files_holding(name)]}
    return {str(path) for path in found if path.parts[0] != "reads"}


@pytest.mark.slow
def test_a_withdrawn_sample_leaves_no_trace_and_the_others_do_not_rerun(lab):
    lab.add("A")
    lab.add(DONOR, **{RARE: 5})
    lab.config["upload"] = "old archive"
    (lab.project / "shared").mkdir()
    lab.project.write("luigi.cfg", "[greenpipe]\nshared_results = shared\n")
    lab.run()
    lab.add("B")
    lab.run()
    for path in lab.project.path.glob("reads/B_*"):
        path.unlink()
    assert list(lab.project.path.glob(".greenpipe/kept/files/*")) and list(lab.project.path.glob("shared/*/*"))
    lab.config["upload"] = "archive"
    lab.run()
    lab.project.greenpipe("report")
    lab.project.write(lab.result(f"samples/{DONOR}/notes.txt"), "mine")
    before = files_naming(lab, DONOR)
    assert {"report.html", ".greenpipe/journal", "old archive/samples.tsv", "archive/genefamilies.tsv"} <= before

    assert "Did you mean 'donor 7'" in withdraw(lab, "donor7", "--yes", ok=False)
    question = withdraw(lab, DONOR, ok=False)
    assert "Nothing was removed" in question and "remove .greenpipe/kept: every earlier result" in question
    assert files_naming(lab, DONOR) == before

    typed, terminal = pty.openpty()
    os.write(typed, b"y\n")
    receipt = lab.project.start("greenpipe", "withdraw", DONOR, "--config", "study.yml", stdin=terminal).wait().stdout
    os.close(typed), os.close(terminal)
    own = f"results/metagenomics/samples/{DONOR}"
    assert f"removed old archive/samples/{DONOR}/reads\n" in receipt
    assert "removed .greenpipe/kept: every earlier result" in receipt
    assert f"left {own}/notes.txt" in receipt and f"left reads/{DONOR}_R1.fastq.gz" in receipt
    left = {own, f"{own}/notes.txt", "study.withdrawn.txt"}
    assert files_naming(lab, DONOR) == left
    assert not [path for path in lab.project.path.rglob("*") if path.suffix in (".parquet", ".png")]

    assert lab.run() == {"AbundanceTables", "StudyTables", "UploadTables"}
    assert list(lab.table("samples.tsv")) == ["A"]
    assert files_naming(lab, DONOR) == left
    again = withdraw(lab, DONOR, "--yes").splitlines()  # a lab's store does not say which joined tables hold a sample
    assert all(line.startswith("removed shared/") for line in again if line.startswith("removed"))
    lab.run("--read-name1", f"{DONOR}_R1.fastq.gz", "--read-name2", f"{DONOR}_R2.fastq.gz", ok=False)
    assert "is withdrawn" in lab.text


@pytest.mark.slow
def test_an_excluded_sample_is_in_no_report_and_the_run_says_what_remains(lab):
    lab.add("A")
    lab.add(DONOR, **{RARE: 5})
    lab.config["upload"] = "archive"
    (lab.project / "shared").mkdir()
    lab.project.write("luigi.cfg", "[greenpipe]\nshared_results = shared\n")
    lab.run()
    lab.config["exclude"] = [DONOR]
    remains = f"remain in results/metagenomics/samples/{DONOR} and archive/samples/{DONOR}"
    for ran in ({"AbundanceTables", "StudyTables", "UploadTables"}, set()):
        assert lab.run() == ran
        assert lab.text.count(remains) == 1 and f"greenpipe withdraw '{DONOR}'" in lab.text
    lab.project.greenpipe("report")
    assert "samples.tsv" in lab.project.read("report.html") and DONOR not in lab.project.read("report.html")
    assert all(f"/samples/{DONOR}" in path for path in files_naming(lab, DONOR) if path.startswith(("results", "arch")))

    # The joined tables no longer hold it, so they stay.
    withdraw(lab, DONOR, "--yes")
    assert files_naming(lab, DONOR) == {"study.withdrawn.txt", "study.yml"}
    assert lab.run() == set() and DONOR not in lab.text


@pytest.mark.slow
@pytest.mark.parametrize("in_sheet", [DONOR, "patient 12"])
def test_an_excluded_sample_is_in_no_report_though_it_was_once_run_alone(lab, in_sheet):
    def check_report():
        lab.project.greenpipe("report")
        report = lab.project.read("report.html")
        assert "samples.tsv" in report
        assert DONOR not in report and in_sheet not in report

    lab.add("A")
    lab.add(DONOR, **{RARE: 5})
    files = [f"{DONOR}_R{mate}.fastq.gz" for mate in (1, 2)]
    rows = ["sample,fastq_1,fastq_2", "A,A_R1.fastq.gz,A_R2.fastq.gz", ",".join([in_sheet, *files])]
    lab.project.write("reads/sheet.csv", "\n".join(rows))
    lab.config["samples"] = "reads/sheet.csv"
    alone = ("--read-name1", files[0], "--read-name2", files[1])
    lab.run(*alone)
    lab.config["exclude"] = [in_sheet]
    lab.run()
    check_report()
    lab.run(*alone, ok=False)
    assert f"Sample {in_sheet} is excluded" in lab.text
    check_report()
    assert lab.project.greenpipe("status").stdout.startswith("Everything is up to date")
    receipt = withdraw(lab, in_sheet, "--yes")
    if in_sheet == DONOR:
        assert files_naming(lab, DONOR) == {"study.withdrawn.txt", "study.yml"}
    else:
        assert f"left results/metagenomics/samples/{DONOR}/genefamilies.tsv" in receipt


@pytest.mark.slow
def test_a_copy_that_cannot_be_removed_keeps_nothing_else_and_can_be_left(lab):
    lab.add("A")
    lab.add(DONOR, **{RARE: 5})
    lab.project.greenpipe("data", "create", "repo", "archive")
    lab.config["upload"] = place = "repo://archive@master/study"
    lab.run()
    lab.add("B")
    lab.run()

    def traces():
        return {path for path in files_naming(lab, DONOR) if not path.startswith("repo-store")}

    assert any(path.startswith(".greenpipe/kept/files") for path in traces())
    receipt = withdraw(lab, DONOR, "--yes", ok=False)
    assert f"NOT REMOVED {place}" in receipt and "--leave" in receipt
    assert "left .greenpipe/journal" in receipt
    assert traces() == {".greenpipe/journal", "study.withdrawn.txt"}

    assert f"Did you mean '{place}'" in withdraw(lab, DONOR, "--yes", "--leave", place[:-1], ok=False)
    assert f"left {place}: " in withdraw(lab, DONOR, "--yes", "--leave", place)
    assert traces() == {"study.withdrawn.txt"}


@pytest.mark.slow
def test_nothing_is_removed_during_a_run_and_a_killed_task_s_log_goes_afterwards(lab):
    lab.add(DONOR, hold=1)
    lab.project.env["HELD"] = str(lab.project / "held")
    running = lab.project.start("luigi", "--module", "tasks", *lab.command())
    wait_for(lambda: (lab.project / "held").exists() or running.process.poll() is not None, 240)
    assert "A run is using this folder" in withdraw(lab, DONOR, "--yes", ok=False)
    assert not (lab.project / "study.withdrawn.txt").exists()
    running.process.kill()
    running.wait(ok=False)
    wait_for(lambda: not list(lab.tmp.glob("greenpipe-scratch-*")), 240)
    withdraw(lab, DONOR, "--yes")
    assert files_naming(lab, DONOR) == {"study.withdrawn.txt"}


@pytest.mark.server
@pytest.mark.long
def test_a_bucket_s_copies_go_with_their_old_versions_and_a_refusal_is_reported(lab, service, request):
    import s3fs

    lab.project.env.update(env := service("minio"))
    keys = {"key": env["AWS_ACCESS_KEY_ID"], "secret": env["AWS_SECRET_ACCESS_KEY"]}
    store, bucket = s3fs.S3FileSystem(endpoint_url=env["AWS_ENDPOINT_URL"], **keys), f"test-{uuid.uuid4().hex[:12]}"

    def versions():
        listed = store.call_s3("list_object_versions", Bucket=bucket)
        return [
            (item["Key"], item["VersionId"]) for kind in ("Versions", "DeleteMarkers") for item in listed.get(kind, ())
        ]

    def remove_bucket():
        for key, version in versions():
            store.call_s3("delete_object", Bucket=bucket, Key=key, VersionId=version)
        store.rmdir(bucket)

    store.mkdir(bucket)
    request.addfinalizer(remove_bucket)
    store.call_s3("put_bucket_versioning", Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    lab.add("A")
    lab.add(DONOR, **{RARE: 5})
    lab.config["upload"] = f"s3://{bucket}/study"
    lab.run()
    # The current tables are then without it, and their old versions are not.
    lab.config["exclude"] = [DONOR]
    lab.run()

    lab.project.env["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert f"NOT REMOVED s3://{bucket}/study" in withdraw(lab, DONOR, "--yes", ok=False)
    assert not lab.result(f"samples/{DONOR}").exists()
    lab.project.env.update(env)
    withdraw(lab, DONOR, "--yes")
    assert {key.split("/")[2] for key, _ in versions()} == {"A"}
    assert lab.run() == {"UploadTables"}
    assert store.cat_file(f"{bucket}/study/samples.tsv") == lab.result("samples.tsv").read_bytes()
