"""Remote storage and environments: requests for an unchanged plan, and work beside each system's own client."""

import contextlib
import functools
import http.server
import os
import re
import shutil
import sys
import threading
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import s3fs
from harness import fresh_folder, limit, main, peer, service, timed

LUIGI = [Path(sys.executable).parent / "luigi", "--module", "flow"]
BUCKET = "greenpipe-bench"
FLOW = """
import os
import luigi
from contrib import File, Task, directory, target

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

PLACE, COUNT = os.environ.get("PLACE"), int(os.environ.get("COUNT", 0))

class Write(Task):
    index = luigi.IntParameter()
    def output(self):
        return target(f"{PLACE}/each/{self.index}")
    def run(self):
        with self.output().open("w") as file:
            print(self.index, file=file)

class Writes(luigi.WrapperTask):
    def requires(self):
        return [Write(index) for index in range(COUNT)]

class Join(All):
    def requires(self):
        return [File(f"{PLACE}/each/{index}") for index in range(self.count)]

class Folder(Task):
    def output(self):
        return directory(f"{PLACE}/folder")
    def run(self):
        self.shell("cp -r small/. {output}")

class Command(Task):
    index = luigi.IntParameter()
    container, conda = os.environ.get("IMAGE"), os.environ.get("CONDA")
    def output(self):
        return target(f"out/{self.index}")
    def run(self):
        self.shell("cat /etc/passwd > {output}")

class Commands(luigi.WrapperTask):
    def requires(self):
        return [Command(index) for index in range(COUNT)]
"""


def _project(name: str) -> Path:
    folder = fresh_folder(f"storage-{name}")
    (folder / "flow.py").write_text(FLOW)
    os.environ.update(PYTHONPATH=str(folder), TMPDIR=str(fresh_folder("storage-tmp")))
    return folder


def _spent(command: list[object], folder: Path, **variables: object) -> tuple[float, float]:
    """Wall and CPU seconds. Neither a server nor our `ssh`, which nobody waits for, is in the second."""
    before = sum(os.times()[2:4])
    seconds = timed(command, folder, env={name: str(value) for name, value in variables.items()}).seconds
    return seconds, sum(os.times()[2:4]) - before


def _beside(work: str, ours: tuple[float, float], name: str, floor: tuple[float, float]) -> None:
    times = "{}: {:.3g} s ({:.2g} CPU); {} {:.3g} s ({:.2g} CPU)".format(work, *ours, name, *floor)
    print(f"{times}; {ours[0] / floor[0]:.2f}x its time", flush=True)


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


@contextlib.contextmanager
def _places(folder: Path) -> Iterator[list[tuple[str, str, str, list[object], str]]]:
    """For each server: its client's name, our URL, the client's spelling, its command, and its flag to recurse."""
    system, xrootd, sshd = _bucket(), service("xrootd"), service("sshd")
    (folder / "luigi.cfg").write_text(f"[storage]\nssh_config = {sshd['SSH_TEST_CONFIG']}\n")
    s3, root, sftp = f"s3://{BUCKET}/work", f"{xrootd['XROOTD_URL']}/bench", folder / "served"
    for served in (sftp / "theirs", Path(xrootd["XROOTD_DATA"], "bench"), Path(xrootd["XROOTD_DATA"], "bench/theirs")):
        served.mkdir(parents=True, exist_ok=True)
        served.chmod(0o777)
    try:
        yield [
            ("aws s3 cp", s3, s3, [peer("awscli", "awscli") / "aws", "s3", "cp", "--quiet"], "--recursive"),
            ("xrdcp", root, root, [peer("xrootd", "xrootd", conda=True) / "xrdcp", "--silent", "--force"], "-r"),
            ("scp", f"sftp://node1{sftp}", f"node1:{sftp}", ["scp", "-qF", sshd["SSH_TEST_CONFIG"]], "-r"),
        ]
    finally:
        if written := system.find(s3):
            system.rm(written)
        shutil.rmtree(f"{xrootd['XROOTD_DATA']}/bench")
        shutil.rmtree(folder)


def transfers() -> None:
    """The transfer alone, as a whole Python process, and then a run whose task also copies and hashes the file."""
    folder = _project("transfers")
    with open(folder / "big", "wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(500))
    with _places(folder) as places:
        for name, url, theirs, client, _ in places:
            for way, ours, other in [
                ("upload", ("big", f"{url}/big"), ("big", f"{theirs}/big")),
                ("download", (f"{url}/big", "copy"), (f"{theirs}/big", "copy")),
            ]:
                commands = [
                    [*client, *other],
                    [sys.executable, "-c", f"from contrib.storage import access; access.{way}{ours}"],
                    [*LUIGI, "Copy", "--source", ours[0], "--to", ours[1], "--force-all"],
                ]
                spent = []
                for command in commands:
                    (folder / "copy").unlink(missing_ok=True)
                    os.sync()
                    spent.append(_spent(command, folder))
                _beside(f"500 MB {way}", spent[1], name, spent[0])
                _beside("  in a run", spent[2], name, spent[0])


def _reading(folder: Path, count: int, url: str, name: str, client: list[object]) -> None:
    floor = _spent(client, folder)
    join = [*LUIGI, "Join", "--count", count]
    _beside("  read by one task", _spent(join, folder, PLACE=url), name, floor)
    assert (folder / "all").read_text().split() == [str(index) for index in range(count)]
    print("  unchanged: {:.3g} s ({:.2g} CPU)".format(*_spent(join, folder, PLACE=url)))


def _numbered_files(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    for index in range(count):
        (folder / str(index)).write_text(f"{index}\n")


def small_files(count: int = 2000) -> None:
    folder = _project("small")
    (folder / "fetched").mkdir()
    _numbered_files(folder / "small", count)
    with _places(folder) as places:
        for name, url, theirs, client, recurse in places:
            floor = _spent([*client, recurse, "small", f"{theirs}/theirs/"], folder)
            _beside(f"{count:,} files in a directory()", _spent([*LUIGI, "Folder"], folder, PLACE=url), name, floor)
            each = _spent([*LUIGI, "Writes", "--workers", 2], folder, PLACE=url, COUNT=count)
            _beside("  a task for each", each, name, floor)
            _reading(folder, count, url, name, [*client, recurse, f"{theirs}/each", "fetched"])


def web_files(count: int = 2000) -> None:
    folder = _project("web")
    (folder / "fetched").mkdir()
    _numbered_files(folder / "site/each", count)
    handler = functools.partial(_Quiet, directory=folder / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}"
        print(f"{count:,} files on a web server")
        _reading(folder, count, url, "curl", ["curl", "-sf", f"{url}/each/[0-{count - 1}]", "-o", "fetched/#1"])
        site.shutdown()
    shutil.rmtree(folder)


def few_files() -> None:
    small_files(200)


class _Quiet(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass


def environments() -> None:
    """What a container or a conda environment adds to each task, beside a loop of the tool's own command."""
    folder, images = _project("environments"), service("containers")
    os.environ["PATH"] = f"{images['CONTAINERS_BIN']}:{os.environ['PATH']}"
    (folder / "env.yml").write_text("channels: [conda-forge, nodefaults]\ndependencies: [tzdata]\n")
    sif, tag = images["TEST_SIF"], images["TEST_IMAGE"]
    for name, count, variables, command in [
        ("bash", 200, {}, "bash -c 'exec \"$@\"' -"),
        ("micromamba", 200, {"CONDA": "env.yml"}, "micromamba run -p scratch/cache/conda/*/"),
        ("apptainer", 20, {"IMAGE": sif}, f"apptainer exec {sif}"),
        ("podman", 20, {"IMAGE": tag}, f"podman run --rm {tag.removeprefix('docker://')}"),
    ]:
        run = [
            *LUIGI,
            "Commands",
            "--force-all",
            "--workers",
            1,
            *["--environments-engine", name] * ("IMAGE" in variables),
        ]
        _spent(run, folder, COUNT=1, **variables)
        one, many = (_spent(run, folder, COUNT=tasks, **variables) for tasks in (1, count + 1))
        loop = _spent(["bash", "-ec", f"for _ in $(seq {count}); do {command} cat /etc/passwd; done"], folder)
        each = (many[0] - one[0]) / count, (many[1] - one[1]) / count
        _beside("each further task", each, f"a loop of {name}", (loop[0] / count, loop[1] / count))


main(prepare, unchanged, transfers, few_files, small_files, web_files, environments)
