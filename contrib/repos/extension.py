"""How this package joins a run. Every run imports this module, so it imports little."""

import contextlib
import os
import sys
from collections.abc import Iterator

import luigi
from luigi.task import flatten

from contrib.engine.base.extensions import Extension
from contrib.engine.base.settings import greenpipe
from contrib.errors import UserError
from contrib.repos.settings import PIN, has_store, store_folder


def _run_jobs(store: str, workers: int) -> str:
    from contrib.repos import records, ticks
    from contrib.repos.database import Database
    from contrib.repos.runner import Runner

    with contextlib.closing(Database(store)) as db:
        runner = Runner(db, {"workers": workers}, nested=True)
        if greenpipe().dry_run:
            pending = [(job.pipeline, "it is pending") for job in records.jobs(db, records.UNFINISHED)]
            for item in records.pipelines(db, "NOT stopped"):
                if any(any(ticks.due(db, item, cron)) for cron in item.spec.input.crons()):
                    pending.insert(0, (item.name, "a tick of its cron input is due"))
            for pipeline, why in [*pending[::-1], *runner.outdated()]:
                print(f"A job of {pipeline} would run first: {why}.")
        else:
            runner.run_all()
        return "\n".join(runner.problems)


class DataJobs(luigi.WrapperTask):
    """What `greenpipe data run` does, as a task that `greenpipe cron install` can schedule."""

    runs_data_jobs = True

    def requires(self) -> list[luigi.Task]:
        if not has_store(store_folder()):
            raise UserError(f"There is no store in {store_folder()}. Set [repos] store.")
        return []


class Repos(Extension):
    def target(self, url: str) -> luigi.Target | None:
        if not url.startswith("repo://"):
            return None
        from contrib.repos.targets import RepoTarget

        return RepoTarget(url)

    @contextlib.contextmanager
    def surround(self, tasks: list[luigi.Task], workers: int) -> Iterator[str]:
        """A task with `runs_data_jobs` has pending jobs run first, so that it reads their outputs."""
        if not has_store(store := store_folder()):
            yield ""
            return
        from contrib.repos import views

        wanted = any(getattr(task, "runs_data_jobs", False) for task in tasks)
        problems = _run_jobs(store, workers) if wanted else ""
        with views.pinned(store):
            yield problems

    def check(self, task: luigi.Task, cluster: str) -> None:
        if targets := sys.modules.get("contrib.repos.targets"):
            for target in flatten(task.output()):
                if isinstance(target, targets.RepoTarget):
                    targets.views.check_writable(target.path)

    def job_environment(self) -> dict[str, str]:
        return {PIN: os.environ[PIN]} if PIN in os.environ else {}


extension = Repos()
