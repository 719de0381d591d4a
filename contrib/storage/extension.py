"""How this package joins a run. Every run imports this module, so it imports little."""

import inspect
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING

import luigi

from contrib.engine.base.extensions import Extension
from contrib.engine.base.hooks import RunReport
from contrib.storage import settings

if TYPE_CHECKING:
    from contrib.storage.preflight import Preflight

_SCHEMES = ("s3", "root", "roots", "sftp", "https", "http")


class Storage(Extension):
    def __init__(self) -> None:
        self._preflight: Preflight | None = None
        self._wants_credentials = self._may_yield = False

    def target(self, url: str) -> luigi.Target | None:
        if url.partition("://")[0].lower() not in _SCHEMES:
            return None
        from contrib.storage.targets import RemoteTarget

        return RemoteTarget(url)

    def glob(self, pattern: str) -> list[str]:
        from contrib.storage import access

        return [entry.location for entry in access.glob(pattern)]

    def file_access(self) -> ModuleType:
        from contrib.storage import access

        return access

    def run_started(self) -> None:
        self._close()
        self._wants_credentials = settings.storage().credentials.lower() not in ("auto", "none")
        self._may_yield = False
        if catalogue := sys.modules.get("contrib.storage.catalogue"):
            catalogue.forget()

    def planning(self) -> None:
        if catalogue := sys.modules.get("contrib.storage.catalogue"):
            catalogue.begin_plan()

    def _begun(self) -> "Preflight":
        from contrib.storage.preflight import Preflight

        self._preflight = self._preflight or Preflight()
        return self._preflight

    def check(self, task: luigi.Task, cluster: str) -> None:
        self._may_yield = self._may_yield or inspect.isgeneratorfunction(task.run)
        if self._wants_credentials or "contrib.storage.servers" in sys.modules:
            self._begun().check(task)

    def before_start(self, task: luigi.Task, cluster: str) -> None:
        if self._preflight:
            self._preflight.require_unexpired()

    def job_environment(self) -> dict[str, str]:
        return self._begun().job_environment(may_yield=self._may_yield) if self._preflight or self._may_yield else {}

    def run_ended(self, report: RunReport) -> None:
        self._close()

    def _close(self) -> None:
        if self._preflight:
            self._preflight.close()
        self._preflight = None


extension = Storage()

if "GREENPIPE_CREDENTIALS_1" in os.environ:
    from contrib.storage.delegation import receive

    receive()
