"""What the planner needs from a task that has a fingerprint. Users subclass `contrib.Task`, which adds the rest."""

from collections.abc import Mapping
from typing import Any, ClassVar

import luigi


class TrackedTask(luigi.Task):
    after: ClassVar[Any] = ()
    """Tasks that end before this one starts. They do not make it stale, and it runs even if they fail."""
    code: ClassVar[Any] = ()
    """Paths, globs, modules or functions that count as its code, where parsing cannot find them."""
    observe: ClassVar[Any] = True
    """With False, the kernel does not observe it. Only what its Python opens and its commands name then counts."""
    keep_results: ClassVar[Any] = True
    """With False, a result that it replaces is not kept, and its family's kept results are erased when it runs."""
    seldom_imported: ClassVar[tuple[str, ...]] = ()
    """Libraries that it imports so seldom that they are not worth loading before it starts."""
    starts_jobs: ClassVar[bool] = False
    """It submits cluster jobs of its own, and so needs the variables that such jobs get."""
    attempt = 1
    """In the driver: the number of its next attempt. Its settings are read again before each retry."""

    def check(self) -> None:
        """Raise `UserError` to stop a run before any work. Called in the driver if this task may have to run."""

    def derived_settings(self) -> Mapping[str, object]:
        """Return plain values, by name, that count in the fingerprint. Use it for what comes from `Config.peek()`."""
        return {}

    def reasons_to_run(self) -> list[str]:
        """Return why it must run although its fingerprint matches."""
        return []

    def puts_off(self, reason: str) -> bool:
        """It has run in this run, and since then a file has come or gone. Return True to rerun it only in the next."""
        return False

    def takes_over(self) -> str | None:
        """It has no record. To take its existing outputs as up to date, return the command that made them."""
        return None

    def on_restored(self) -> None:
        """An earlier result has been put back, and the task has not run. Called in the driver."""

    def complete(self) -> bool:
        return self._is_up_to_date()

    def _is_up_to_date(self) -> bool:
        raise NotImplementedError


class Deciding:
    """A mixin for a task or wrapper whose `requires()` is final only once some tasks that it gives are complete."""

    def deciders(self) -> list[luigi.Task]:
        """Return those tasks, or none if `requires()` is final."""
        raise NotImplementedError

    def decide(self) -> None:
        """Called in the driver when they are complete. Then `requires()` and `deciders()` are asked again."""
        raise NotImplementedError


def has_own_complete(task: luigi.Task) -> bool:
    """Say whether the task's author has written a `complete()`."""
    return type(task).complete not in (luigi.Task.complete, luigi.WrapperTask.complete, TrackedTask.complete)
