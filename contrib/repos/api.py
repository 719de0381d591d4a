"""The Python API. Each method that changes something is one atomic step, after which the jobs that it gave are run."""

import contextlib
import json
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from contrib.errors import UserError
from contrib.repos import changes, records, settings, sharing, ticks, transactions
from contrib.repos.addresses import Address, joined, new_id
from contrib.repos.browsing import Browser, Path, explained, to_stderr
from contrib.repos.database import create_store
from contrib.repos.datums import Matches, datums_of
from contrib.repos.propagation import changing
from contrib.repos.spec import Spec, Trigger, encoded
from contrib.repos.splitting import Split
from contrib.repos.trees import EMPTY
from contrib.repos.uploads import Source, Upload, read_source
from contrib.text import count

if TYPE_CHECKING:
    from contrib.repos.backups import Receipt

_POLL_SECONDS = 0.5
SpecSource = Mapping[str, Any] | Path | bytes


class JobsFailed(UserError):
    """The change itself has been made."""


class Store(Browser):
    """For one thread. `options` are keywords of `luigi.build` for running datums, such as `workers` or `cluster`."""

    def __init__(self, folder: Path | None = None, *, defer: bool = False, **options: Any) -> None:
        super().__init__(folder)
        self.defer, self.options = defer or settings.configured().defer, options
        self.queue: str | None = None
        """A transaction of the command line's, to which changes are added instead of being made."""

    def create(self) -> None:
        with explained():
            create_store(self.folder)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """The block's changes are made together or not at all, and give one job for each pipeline.

        The block sees its own changes. Other writers wait for it.
        """
        self.create()
        with self._step():
            yield

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        with changing(self.db):
            yield
        self.follow_up()

    def follow_up(self) -> None:
        """Run the jobs that the changes so far have given, unless they are deferred."""
        db = self.db
        if db.in_transaction or not db.due:
            return
        if self.defer:
            db.due.clear()
            return
        from contrib.repos.runner import Runner

        self._raise(Runner(db, self.options, nested=False).run_due, "The change is made, but:")

    def _raise(self, run: Callable[[], list[str]], *heading: str) -> None:
        with explained():
            if problems := run():
                raise JobsFailed("\n".join([*heading, *problems]))

    def _record(self, change: Callable[..., Any], **arguments: Any) -> Any:
        with explained():
            if self.queue:
                transactions.add(self.db, self.queue, transactions.Request(change.__name__, arguments))
                return None
            with changing(self.db):
                return change(self.db, **arguments)

    def _apply(self, change: Callable[..., Any], **arguments: Any) -> Any:
        result = self._record(change, **arguments)
        self.follow_up()
        return result

    def run_jobs(self) -> None:
        """Run pending jobs, and a new one for each pipeline whose last job failed or whose script or image changed."""
        from contrib.repos.runner import Runner

        if self.db.in_transaction:
            raise UserError("Jobs cannot run inside a transaction.")
        self._raise(Runner(self.db, self.options, nested=False).run_all)

    def flush_commit(self, *addresses: str, repos: Sequence[str] = ()) -> list[records.Commit]:
        """Run or wait for the jobs that derive from all of these commits. Return their output commits."""
        from contrib.repos.runner import Runner

        db = self.db
        if db.in_transaction:
            raise UserError("Jobs cannot run inside a transaction.")
        sources = [self.inspect_commit(address).id for address in addresses]
        wanted = [self.inspect_repo(repo).name for repo in repos]
        has_waited = False
        while True:
            with db.reading():
                found = [commit for commit in records.derived(db, sources) if not wanted or commit.repo in wanted]
                unfinished = [commit.id for commit in found if not commit.finished]
                jobs = [job for id in unfinished for job in records.jobs(db, "output_commit = ?", id)]
            if not jobs:
                return found
            db.due.update(job.id for job in jobs)
            runner = Runner(db, self.options, nested=False)
            with explained():
                problems = runner.run_due()
            if runner.is_stuck:
                raise JobsFailed("\n".join(problems))
            if any(records.jobs(db, "id = ? AND state = 'held'", job.id) for job in jobs):
                if not has_waited:
                    to_stderr("Waiting for an open commit to be finished.")
                has_waited = True
                time.sleep(_POLL_SECONDS)

    # Repos, branches, tags and commits

    def create_repo(self, repo: str, description: str = "") -> None:
        """Create a repo, and the store if there is none."""
        self.create()
        self._apply(changes.create_repo, repo=repo, description=description)

    def update_repo(self, repo: str, description: str) -> None:
        """Set a repo's description."""
        self._apply(changes.update_repo, repo=repo, description=description)

    def delete_repo(self, repo: str, *, force: bool = False) -> None:
        """Delete a repo with all its commits."""
        self._apply(changes.delete_repo, repo=repo, force=force)

    def create_branch(self, address: str, head: str = "", *, trigger: Mapping[str, Any] | None = None) -> None:
        """Create or move a branch. `trigger` has `branch`, `size`, `commits` and `all`, as in a spec."""
        repo, branch, _ = Address.of_commit(address)
        try:
            condition = encoded(Trigger(**trigger)) if trigger else ""
        except (ValueError, TypeError) as error:
            raise UserError(f"{address}: {error}.") from None
        self._apply(
            changes.create_branch, repo=repo, branch=branch, head=head.removeprefix(f"{repo}@"), trigger=condition
        )

    def delete_branch(self, address: str, *, force: bool = False) -> None:
        """Delete a branch. Its commits stay."""
        repo, branch, _ = Address.of_commit(address)
        self._apply(changes.delete_branch, repo=repo, branch=branch, force=force)

    def create_tag(self, address: str, head: str = "master", *, message: str = "") -> None:
        """Give a commit a name that never moves: `create tag raw@v1.0 --head master`."""
        repo, tag, _ = Address.of_commit(address)
        self._apply(changes.create_tag, repo=repo, tag=tag, head=head.removeprefix(f"{repo}@"), description=message)

    def delete_tag(self, address: str, *, force: bool = False) -> None:
        """Delete a tag, so that its commit can be deleted. No other commit can get its name."""
        repo, tag, _ = Address.of_commit(address)
        self._apply(changes.delete_tag, repo=repo, tag=tag, force=force)

    def start_commit(self, address: str, *, parent: str = "", message: str = "") -> str:
        repo, branch, _ = Address.of_commit(address) if "@" in address else Address.parse(address)
        id = new_id()
        self._apply(changes.start_commit, repo=repo, branch=branch, id=id, parent=parent, description=message)
        return id

    def finish_commit(self, address: str, *, message: str = "") -> None:
        """Finish an open commit."""
        repo, ref, _ = Address.of_commit(address)
        self._apply(changes.finish_commit, repo=repo, ref=ref, description=message)

    def delete_commit(self, address: str) -> None:
        """Delete a commit, and the commits and jobs that came from it."""
        repo, ref, _ = Address.of_commit(address)
        self._apply(changes.delete_commit, repo=repo, ref=ref)

    # Files

    def put_file(
        self,
        address: str,
        *sources: Source,
        recursive: bool = False,
        append: bool = False,
        delete: bool = False,
        split: Split | str | None = None,
        message: str = "",
    ) -> str:
        """Store paths, URLs, bytes or a binary stream. Return the commit's id.

        With `delete`, a folder on the branch loses the files that its source no longer has.
        """
        if not sources:
            raise UserError(f"{address}: there is nothing to put.")
        if delete and (append or not recursive):
            raise UserError("--delete needs -r, and cannot be used with --append.")
        if split and recursive:
            raise UserError("--split takes files, and cannot be used with -r.")
        target = Address.of_file(address)
        cutting = Split(split) if isinstance(split, str) else split

        def fill(upload: Upload) -> None:
            upload.add_all(target.path, sources, recursive=recursive, split=cutting)

        return self._put(target, fill, append, message, delete=delete, split=bool(split))

    def copy_file(self, source: str, address: str, *, append: bool = False) -> str:
        """Copy a file or folder between repos or commits, without copying its content."""
        target = Address.of_file(address)
        return self._put(
            target, lambda upload: upload.add_entry(target.parts, self.inspect_file(source).entry), append, ""
        )

    def _put(
        self,
        target: Address,
        fill: Callable[[Upload], None],
        append: bool,
        message: str,
        *,
        delete: bool = False,
        split: bool = False,
    ) -> str:
        db = self.db
        if not self.queue:  # a mistyped name should not cost a long upload
            records.repo(db, target.repo)
        with explained(), db.holding_objects():
            with Upload(db.objects, append=append) as upload:
                fill(upload)
                tree = upload.tree()
            folders = upload.folders if delete or split else {}
            for parts, source in folders.items():
                if db.trees.find(tree, parts) in (None, EMPTY):  # a disk that is not mounted looks like this
                    raise UserError(f"{source} is empty, so nothing was put. To remove files, use `delete file`.")
            if tree == EMPTY:
                raise UserError(f"{target}: there is nothing to put: the source holds no file.")
            commit = self._record(
                changes.put_file,
                repo=target.repo,
                ref=target.ref,
                tree=tree.stamp,
                append=append,
                description=message,
                whole=[joined(parts) for parts in folders],
                split=split,
            )
        self.follow_up()
        return str(commit or "")

    def delete_file(self, address: str) -> str:
        """Delete a file, a folder, or all that a glob matches."""
        repo, ref, path = Address.of_file(address)
        if not path:
            raise UserError(f"{address} names no file. For all of them, write {repo}@{ref}:/.")
        return str(self._apply(changes.delete_file, repo=repo, ref=ref, path=path) or "")

    # Pipelines and jobs

    def _specs(self, source: SpecSource) -> tuple[list[Spec], str]:
        """Return the specs, and the folder that their paths start from."""
        from contrib.repos.spec_files import read_specs
        from contrib.repos.transforms import home_for

        notices: list[str] = []
        name, home = "spec", "."
        if isinstance(source, Mapping):
            data = json.dumps(dict(source), default=str).encode()
        elif isinstance(source, bytes):
            data = source
        else:
            name = os.fspath(source)
            with explained():
                data = read_source(name)
            if os.path.isfile(name) and not name.startswith("/dev/"):
                home = os.path.dirname(os.path.abspath(name))
        specs = read_specs(data, name, notices)
        for notice in notices:
            to_stderr(notice)
        return specs, home_for(self.folder, home)

    def _set_pipelines(self, change: Callable[..., None], source: SpecSource, **more: bool) -> None:
        specs, home = self._specs(source)
        with self.db.writing() if self.queue else self._step():
            for spec in specs:
                self._record(change, pipeline=spec.pipeline.name, spec=encoded(spec), home=home, **more)
        for spec in specs:
            if any(spec.input.crons()):
                command = f'greenpipe cron install "* * * * *" DataJobs --repos-store {shlex.quote(self.folder)}'
                to_stderr(f"{spec.pipeline.name} ticks whenever pending jobs are run. To do that by itself: {command}")

    def preview_datums(self, spec: SpecSource) -> list[Matches]:
        """Return the datums that a spec would have now. Nothing is created."""
        db = self.db
        found = []
        for item in self._specs(spec)[0]:
            roots = {}
            for leaf in item.input.leaves():
                if leaf.repo not in [cron.repo for cron in item.input.crons()]:
                    records.repo(db, leaf.repo)
                head = records.head_at(db, *leaf.source)
                if not head and leaf.trigger:  # the pipeline would make that branch
                    head = records.head_at(db, leaf.repo, leaf.trigger.branch)
                if head:
                    roots[leaf.source] = records.commit(db, head).root
            found += datums_of(item.input, db.trees, roots)
        return found

    def create_pipeline(self, spec: SpecSource) -> None:
        """Create pipelines from a dict, or from the path, URL or bytes of one or more specs."""
        self._set_pipelines(changes.create_pipeline, spec)

    def update_pipeline(self, spec: SpecSource, *, reprocess: bool = False) -> None:
        self._set_pipelines(changes.update_pipeline, spec, reprocess=reprocess)

    def delete_pipeline(self, name: str, *, keep_repo: bool = False, force: bool = False) -> None:
        """Delete a pipeline, its jobs and its output repo."""
        self._apply(changes.delete_pipeline, pipeline=name, keep_repo=keep_repo, force=force)

    def stop_pipeline(self, name: str) -> None:
        """Kill its jobs, and start no more."""
        self._apply(changes.stop_pipeline, pipeline=name)

    def start_pipeline(self, name: str) -> None:
        """Let a stopped pipeline catch up."""
        self._apply(changes.start_pipeline, pipeline=name)

    def run_pipeline(self, name: str) -> None:
        """Start a new job on the same inputs. Datums that have succeeded are still skipped."""
        self._apply(changes.run_pipeline, pipeline=name)

    def run_cron(self, name: str) -> None:
        """Give a pipeline's cron inputs a tick now."""
        with explained(), self._step():
            ticks.tick_now(self.db, name)

    def stop_job(self, id: str) -> None:
        """Kill a job. Its branch still reads as the last good output."""
        self._apply(changes.stop_job, job=id)

    def delete_job(self, id: str) -> None:
        """Forget a job, after killing it if need be. Its output commit stays."""
        self._apply(changes.delete_job, job=id)

    # Upkeep

    def share(self, group: str) -> None:
        """Let a Unix group read and write the store, and create the store if there is none."""
        number = sharing.group_id(group)
        self.create()
        with explained():
            refused = sharing.share_all(self.folder, number)
        if refused:
            raise UserError(
                f"{count(len(refused), 'path')} could not be given to {group}, such as {refused[0]}. You must be in "
                "that group, and each owner must run this command."
            )

    def backup(self, location: Path, *, verify: bool = False) -> "Receipt":
        """Copy what is new to a folder or URL, and read it back. With `verify`, also check and mend what is there."""
        from contrib.repos.backups import back_up

        with explained():
            return back_up(self.db, os.fspath(location), verify=verify)

    def restore(self, location: Path, *, snapshot: str = "") -> list[str]:
        """Make this store from a backup. Return what the user should know."""
        from contrib.repos.restoring import restore

        with explained():
            return restore(os.fspath(location), self.folder, snapshot)

    def garbage_collect(self) -> tuple[int, int]:
        """Remove what nothing refers to. Return the number of objects removed, and their bytes."""
        from contrib.repos.upkeep import collect_garbage

        with explained():
            return collect_garbage(self.db)

    def fsck(self) -> list[str]:
        """Return every fault in the store."""
        from contrib.repos.upkeep import check

        with explained():
            return check(self.db)
