"""The half of the Python API that only reads."""

import contextlib
import fcntl
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from contrib.errors import UserError
from contrib.files import make_parent, whole_file
from contrib.repos import code_copies, records
from contrib.repos.addresses import Address, Parts, joined
from contrib.repos.database import Database
from contrib.repos.globs import Glob, named
from contrib.repos.locks import pipeline_locked
from contrib.repos.objects import Entry
from contrib.repos.records import Branch, Commit, Job, Pipeline, Repo, Tag
from contrib.repos.settings import store_folder
from contrib.repos.uploads import upload_to
from contrib.storage import refuse_lost_slash

Path = str | os.PathLike[str]


class File(NamedTuple):
    repo: str
    commit: str
    path: str
    entry: Entry

    @property
    def size(self) -> int:
        return self.entry.size


class Attempted(NamedTuple):
    """A datum that a job ran."""

    job: str
    id: str
    state: str
    files: list[list[str]]
    """The repo and path of each match."""
    log: Entry | None


def to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"{error.filename2 or error.filename or 'It failed'}: {error.strerror or error}.") from None


class Browser:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = store_folder(folder)
        self._opened: Database | None = None

    @property
    def db(self) -> Database:
        self._opened = self._opened or Database(self.folder)
        return self._opened

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # Repos, branches and commits. Lists give the newest first.

    def list_repos(self) -> list[Repo]:
        return records.repos(self.db)

    def inspect_repo(self, repo: str) -> Repo:
        return records.repo(self.db, repo)

    def size_of(self, repo: str, branch: str = "master") -> int:
        with self.db.reading():
            head = records.head_at(self.db, repo, branch)
            return records.commit(self.db, head).root.size if head else 0

    def list_branches(self, repo: str) -> list[Branch]:
        return records.branches(self.db, "repo = ?", self.inspect_repo(repo).name)

    def inspect_branch(self, address: str) -> Branch:
        return records.branch(self.db, *Address.of_commit(address)[:2])

    def list_tags(self, repo: str) -> list[Tag]:
        return records.tags(self.db, "repo = ? AND NOT deleted", self.inspect_repo(repo).name)

    def inspect_tag(self, address: str) -> Tag:
        return records.tag(self.db, *Address.of_commit(address)[:2])

    def list_commits(self, address: str, *, since: str = "", number: int = 0) -> list[Commit]:
        """Return all of a repo's commits, or the history of `repo@ref`, back to but without `since`."""
        repo, ref, _ = Address.of_commit(address) if "@" in address else Address.parse(address)
        db = self.db
        with db.reading():
            head = records.resolve(db, repo, ref) if ref else None
            last = records.existing(db, repo, since).id if since else None
            found = records.ancestry(db, head and head.id) if ref else records.commits(db, "repo = ?", repo)
            self.inspect_repo(repo)
            return list(itertools.islice(itertools.takewhile(lambda commit: commit.id != last, found), number or None))

    def inspect_commit(self, address: str) -> Commit:
        with self.db.reading():
            return records.existing(self.db, *Address.of_commit(address)[:2])

    def provenance(self, commit: Commit) -> list[Commit]:
        return records.provenance(self.db, commit.id)

    def _code_tree(self, address: str) -> str:
        commit = self.inspect_commit(address)
        if commit.code_tree:
            return commit.code_tree
        if not commit.epoch:
            raise UserError(f"{address} was not made by a pipeline, so it has no code.")
        raise UserError(f"{address} has no recorded code: its job has not begun, or was run by greenpipe 0.1.0.")

    def inspect_code(self, address: str) -> tuple[code_copies.About, dict[str, Entry]]:
        """Return the spec, image and scripts that made a commit."""
        tree = self._code_tree(address)
        return code_copies.about(self.db, tree), code_copies.files(self.db, tree)

    def get_code(self, address: str, folder: Path) -> str:
        """Copy out the scripts and the spec that made a commit. Return the path of the spec."""
        tree = self._code_tree(address)
        spec = code_copies.about(self.db, tree).spec
        with explained():
            home = code_copies.check_out(self.db, tree, os.fspath(folder))
            path = os.path.join(home, f"{spec['pipeline']['name']}.pipeline.json")
            _write(path, iter([json.dumps(spec, indent=2).encode()]))
        return path

    # Pipelines and jobs

    def list_pipelines(self) -> list[Pipeline]:
        return records.pipelines(self.db)

    def inspect_pipeline(self, name: str) -> Pipeline:
        return records.pipeline(self.db, name)

    def list_jobs(self, pipeline: str = "", *, inputs: Sequence[str] = (), output: str = "") -> list[Job]:
        """A job appears once all of its input commits are finished."""
        db = self.db
        with db.reading():
            if pipeline:
                jobs = records.jobs(db, "state != 'held' AND pipeline = ?", self.inspect_pipeline(pipeline).name)
            else:
                jobs = records.jobs(db, "state != 'held'")
            if output:
                made = self.inspect_commit(output).id
                jobs = [job for job in jobs if job.output_commit == made]
            if wanted := {self.inspect_commit(address).id for address in inputs}:
                jobs = [
                    job for job in jobs if wanted <= {item.id for item in records.provenance(db, job.output_commit)}
                ]
        return list(map(self._as_it_is, jobs))

    def inspect_job(self, id: str) -> Job:
        return self._as_it_is(records.job(self.db, id))

    def _as_it_is(self, job: Job) -> Job:
        """A job whose command was killed is pending again."""
        if job.state == "running":
            with (
                contextlib.suppress(OSError),
                pipeline_locked(self.folder, job.pipeline, fcntl.LOCK_SH | fcntl.LOCK_NB),
            ):
                now = records.job(self.db, job.id)
                return now._replace(state="starting") if now.state == "running" else now
        return job

    def list_datums(self, job: str) -> list[Attempted]:
        query = "SELECT datum, state, files, log FROM attempted WHERE job = ? ORDER BY rowid"
        return [
            Attempted(job, id, state, json.loads(files), Entry.from_stamp(log) if log else None)
            for id, state, files, log in self.db.rows(query, self.inspect_job(job).id)
        ]

    def logs(self, job: str) -> str:
        return b"".join(self.read(datum.log) for datum in self.list_datums(job) if datum.log).decode(errors="replace")

    # Files

    def _shown(self, address: Address) -> Commit | None:
        """While a job has not succeeded, its branch reads as the last output that did."""
        with self.db.reading():
            commit = records.resolve(self.db, address.repo, address.ref)
            if not commit or commit.is_readable or not commit.epoch:
                return commit
            last = None
            if records.is_branch(self.db, address.repo, address.ref):
                last = records.readable(self.db, commit.id)
        place, why = f"{address.repo}@{address.ref}", records.why_unreadable(commit)
        if not last:
            raise UserError(f"{place} has no data: {why}.")
        to_stderr(f"{place}: {why}. This is the last good output, commit {last.id}.")
        return last

    def _found(self, text: str) -> list[File]:
        address = Address.of_file(text)
        commit = self._shown(address)
        if not (found := named(self.db.trees, records.root_of(commit), address.path)):
            raise UserError(f"{address.repo}@{address.ref} has no file {joined(address.parts)}.")
        return [File(address.repo, commit.id if commit else "", joined(parts), entry) for parts, entry in found]

    def inspect_file(self, address: str) -> File:
        if len(found := self._found(address)) > 1:
            raise UserError(f"{address} matches {len(found):,} files. Name one.")
        return found[0]

    def children(self, file: File) -> list[File]:
        inside = self.db.trees.children(file.entry) if file.entry.is_folder else {}
        top = file.path.rstrip("/")
        return [File(file.repo, file.commit, f"{top}/{name}", entry) for name, entry in inside.items()]

    def list_files(self, address: str) -> list[File]:
        """List a file, or what is directly in a folder. A glob does so for each match."""
        found = self._found(address)
        return [inner for file in found for inner in (self.children(file) if file.entry.is_folder else [file])]

    def glob_files(self, text: str) -> list[File]:
        """Return the files and folders that a glob would make datums of."""
        address = Address.of_file(text)
        if not (commit := self._shown(address)):
            return []
        matches = Glob(address.path or "/").matches(self.db.trees, commit.root)
        return [File(address.repo, commit.id, joined(parts), entry) for parts, entry, _ in matches]

    def read(self, entry: Entry) -> bytes:
        return b"".join(self.db.objects.blocks(entry))

    def stream(self, address: str) -> Iterator[bytes]:
        """Yield the content of a file, or of each file that a glob matches."""
        found = self._found(address)
        if not (files := [file for file in found if not file.entry.is_folder]):
            raise UserError(f"{address} is a folder. Copy it out with -r and -o.")
        return (block for file in files for block in self.db.objects.blocks(file.entry))

    def get_file(self, address: str) -> bytes:
        return b"".join(self.stream(address))

    def download(self, address: str, path: Path, *, recursive: bool = False) -> None:
        """Copy out a file, or a folder, to a path or URL. Each file appears whole, and other files there are kept."""
        path = os.fspath(path)
        refuse_lost_slash(path)
        if path.startswith("repo://"):
            raise UserError(f"{path} is in a repo. Use `copy file`.")
        with explained():
            if recursive and self.inspect_file(address).entry.is_folder:
                for parts, entry in self.db.trees.files(self.inspect_file(address).entry):
                    _write(os.path.join(path, *parts), self.db.objects.blocks(entry))
                if "://" not in path:
                    os.makedirs(path, exist_ok=True)
                return
            if os.path.isdir(path) or path.endswith("/"):
                path = os.path.join(path, os.path.basename(self.inspect_file(address).path))
            _write(path, self.stream(address))

    def diff(self, new: str, old: str = "", *, shallow: bool = False) -> list[tuple[File | None, File | None]]:
        """(old, new) for each file that differs. The default for `old` is the same path in the parent commit."""
        after = Address.of_file(new)
        before, commit = Address.of_file(old) if old else after, self._shown(after)
        earlier = self._shown(before) if old else records.readable(self.db, commit and commit.parent)
        sides = [(before, earlier), (after, commit)]
        trees = self.db.trees
        first, second = (trees.find(records.root_of(found), address.parts) for address, found in sides)
        if not first and not second:
            raise UserError(f"{after.repo}@{after.ref} has no file {joined(after.parts)}.")

        def file(side: int, parts: Parts, entry: Entry | None) -> File | None:
            address, found = sides[side]
            return File(address.repo, found.id, joined(address.parts + parts), entry) if entry and found else None

        changes = trees.differences(first, second, shallow=shallow)
        return [(file(0, parts, was), file(1, parts, now)) for parts, was, now in changes]


def _write(path: str, blocks: Iterator[bytes]) -> None:
    if "://" in path:
        with tempfile.NamedTemporaryFile() as copy:
            copy.writelines(blocks)
            copy.flush()
            upload_to(copy.name, path)
        return
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as stream:
            stream.writelines(blocks)
        return
    if os.path.islink(path):  # /dev/stdout is one
        path = os.path.realpath(path)
    make_parent(path)
    with whole_file(path) as file:
        file.writelines(blocks)
