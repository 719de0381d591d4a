"""Remote storage: requests for an unchanged plan, and transfers beside each system's own client."""

import os
import re
import shutil
import sys
import urllib.request
from pathlib import Path

import s3fs
from harness import fresh_folder, limit, main, peer, service, timed

LUIGI = [Path(sys.executable).parent / "luigi", "--module", "flow"]
BUCKET = "greenpipe-bench"
FLOW = """
import os
import luigi
from contrib import File, Task, target

class One(Task):
    index = luigi.IntParameter()
    def requires(self):
        return File(f"s3://greenpipe-bench/inputs/{self.index % 10}/{self.index}")
    def output(self):
        return target(f"out/{self.index}")
    def run(self):
        with self.input().open("rb") as source, open(self.output().path, "wb") as copy:
            copy.write(source.read())

class Each(luigi.WrapperTask):
    def requires(self):
        return [One(index) for index in range(10_000)]

class All(Task):
    count = luigi.IntParameter()
    def requires(self):
        return [One(index).requires() for index in range(self.count)]
    def output(self):
        return target("all")
    def run(self):
        self.shell("cat {input} > {output}")

class Copy(Task):
    source, to = luigi.Parameter(), luigi.Parameter()
    def requires(self):
        return File(self.source)
    def output(self):
        return target(self.to)
    def run(self):
        self.shell("cp {input} {output}")

class Commands(Task):
    container = os.environ.get("IMAGE")
    def output(self):
        return target("commands")
    def run(self):
        for _ in range(20):
            self.shell("cat /etc/passwd > {output}")
"""


def _project(name: str) -> Path:
    folder = fresh_folder(f"storage-{name}")
    (folder / "flow.py").write_text(FLOW)
    (folder / "tmp").mkdir()
    os.environ.update(PYTHONPATH=str(folder), TMPDIR=str(folder / "tmp"))
    return folder


def _beside(work: str, ours: float, name: str, floor: float) -> None:
    print(f"{work}: {ours:.3g} s; {name} {floor:.3g} s; {ours / floor:.2f}x its time", flush=True)


def _bucket() -> s3fs.S3FileSystem:
    os.environ.update(service("minio"))
    system = s3fs.S3FileSystem(use_listings_cache=False)
    system.makedirs(BUCKET, exist_ok=True)
    return system


def prepare() -> None:
    """10,000 small objects, which stay for the next time."""
    system = _bucket()
    there = set(system.find(f"{BUCKET}/inputs"))
    wanted = {f"{BUCKET}/inputs/{index % 10}/{index}": b"%d\n" % index for index in range(10_000)}
    system.pipe({key: data for key, data in wanted.items() if key not in there}, batch_size=16)


def _requests() -> int:
    """As the server counts them. Nothing else may be using it."""
    with urllib.request.urlopen(os.environ["AWS_ENDPOINT_URL"] + "/minio/metrics/v3/api/requests") as page:
        counts = re.findall(r"^minio_api_requests_total\{.*\} (\S+)$", page.read().decode(), re.MULTILINE)
    return int(sum(map(float, counts)))


def unchanged() -> None:
    prepare()
    for name, arguments in [("one task", ["All", "--count", 10_000]), ("a task each", ["Each"])]:
        folder = _project("unchanged")
        first, before = timed([*LUIGI, *arguments], folder), _requests()
        again = timed([*LUIGI, *arguments], folder)
        assert "Nothing to do" in again.output
        limit(f"10,000 unchanged S3 inputs, {name}", _requests() - before, "requests", 20)
        print(f"  The check took {again.seconds:.2f} s, and the first run {first.seconds:.1f} s.")


def transfers() -> None:
    folder, system = _project("transfers"), _bucket()
    with open(folder / "big", "wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(500))
    xrootd, sshd = service("xrootd"), service("sshd")
    (folder / "luigi.cfg").write_text(f"[storage]\nssh_config = {sshd['SSH_TEST_CONFIG']}\n")
    s3, root, sftp = f"s3://{BUCKET}/big", f"{xrootd['XROOTD_URL']}/bench", f"{folder}/served"
    clients = {
        "aws s3 cp": (s3, s3, [peer("awscli", "awscli") / "aws", "s3", "cp", "--quiet"]),
        "xrdcp": (root, root, [peer("xrootd", "xrootd", conda=True) / "xrdcp", "--silent", "--force"]),
        "scp": (f"sftp://node1{sftp}", f"node1:{sftp}", ["scp", "-qF", sshd["SSH_TEST_CONFIG"]]),
    }
    for name, (url, theirs, command) in clients.items():
        for way, ours, other in [("up", ("big", url), ("big", theirs)), ("down", (url, "copy"), (theirs, "copy2"))]:
            floor = timed([*command, *other], folder)
            took = timed([*LUIGI, "Copy", "--source", ours[0], "--to", ours[1], "--force-all"], folder)
            _beside(f"500 MB {way}, in a run that also copies and hashes it", took.seconds, name, floor.seconds)
    system.rm(s3)
    os.unlink(f"{xrootd['XROOTD_DATA']}/bench")
    shutil.rmtree(folder)


def containers() -> None:
    folder, images = _project("containers"), service("containers")
    env = {"PATH": f"{images['CONTAINERS_BIN']}:{os.environ['PATH']}"}
    tag = images["TEST_IMAGE"]
    for name, image, command in [
        ("apptainer", images["TEST_SIF"], f"apptainer exec {images['TEST_SIF']}"),
        ("podman", tag, f"podman run --rm {tag.removeprefix('docker://')}"),
    ]:
        loop = timed(["bash", "-ec", f"for _ in $(seq 20); do {command} cat /etc/passwd; done"], folder, env=env)
        run = [*LUIGI, "Commands", "--force-all", "--environments-engine", name]
        _beside(
            "20 commands", timed(run, folder, env=env | {"IMAGE": image}).seconds, f"a loop of {name}", loop.seconds
        )


main(prepare, unchanged, transfers, containers)
