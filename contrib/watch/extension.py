"""How notifications join a run. Every run imports this module, so it imports little."""

import contextlib
import os
from typing import Any

import luigi

from contrib.engine.base.extensions import Extension
from contrib.engine.base.hooks import RunReport
from contrib.engine.base.masking import private_values
from contrib.engine.state.run_locks import command_line
from contrib.errors import UserError
from contrib.watch import notify

RECEIPT = "GREENPIPE_RECEIPT"
"""Names a file to create once the run's end has been dealt with, so that a cron entry knows of runs that crashed."""


class Notifications(Extension):
    secret_sections = ("notify",)

    def __init__(self) -> None:
        self._settings = notify.Settings()
        self._section: dict[str, Any] = {}
        self._withheld: dict[str, str] = {}
        """Variables that are out of the environment while a run lasts, so that no task or job inherits them."""
        self._urls: dict[int, str] | None = None
        self._private: set[str] = set()

    def run_started(self) -> None:
        # A program may call luigi.build again, with what an earlier run took still missing.
        os.environ.update({name: text for name, text in self._withheld.items() if name not in os.environ})
        self._section = notify.take_section() or self._section
        self._settings, self._urls = notify.settings_from(self._section), None
        names = (RECEIPT, *self._settings.variables)
        self._withheld = {name: os.environ.pop(name) for name in names if name in os.environ}
        if self._settings.mistake:
            raise UserError(self._settings.mistake)

    def _usable(self) -> dict[int, str]:
        if self._urls is None:
            self._urls = notify.usable_urls(self._settings)
        return self._urls

    def check(self, task: luigi.Task, cluster: str) -> None:
        """A mistyped URL is pointed out now, and not on the night when it is needed."""
        if self._usable():
            self._private.update(private_values(task))

    def run_ended(self, report: RunReport) -> None:
        if not report.succeeded or (report.ran and self._settings.when == "always"):
            message = notify.compose(report, command_line(), os.getcwd(), self._private)
            notify.send(self._usable(), self._settings.timeout, message)
        os.environ.update(self._withheld)
        self._withheld = {}
        if receipt := os.environ.get(RECEIPT):
            with contextlib.suppress(OSError):
                open(receipt, "w").close()


extension = Notifications()
