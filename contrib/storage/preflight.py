"""What the driver makes sure of before it starts work that needs servers: logins, and credentials that still hold."""

import datetime
import importlib.util
import os
import time

import luigi
from luigi.task import flatten

from contrib.errors import UserError, did_you_mean
from contrib.storage import catalogue, servers, transfer, urls
from contrib.storage.credentials import KINDS, Credential
from contrib.storage.delegation import Delegation
from contrib.storage.settings import listed, storage
from contrib.storage.store import Hidden
from contrib.storage.targets import RemoteTarget


def _check_output(url: str) -> None:
    """A refused login must show now, and not after hours of work."""
    transfer.require_writable(url)
    try:
        catalogue.of(url).entry(url)
    except Hidden:
        servers.call(url, lambda store: store.check_upload(url))


class Preflight:
    def __init__(self) -> None:
        self._asked = listed(storage().credentials)
        self._held: dict[str, Credential] = {}
        self._servers: set[str] = set()
        self._written: set[str] = set()
        self._delegation: Delegation | None = None
        self._aws_expires = float("inf")
        if self._asked in (["auto"], ["none"]):
            return
        for name in self._asked:
            if name not in KINDS:
                advice = did_you_mean(name, KINDS) or f" Choose from {', '.join(KINDS)}; or auto, or none."
                raise UserError(f"[storage] credentials: {name!r} is unknown.{advice}")
            kind = KINDS[name]
            if (found := kind.find()) is None:
                raise UserError(
                    f"[storage] credentials asks for a {kind.title}, and there is none. Run `{kind.renew}`."
                )
            self._held[name] = found

    def check(self, task: luigi.Task) -> None:
        for target in flatten(task.output()):
            if isinstance(target, RemoteTarget) and (server := urls.split(target.path)[0]) not in self._written:
                _check_output(target.path)
                self._written.add(server)
        for server in servers.in_use() - self._servers:
            self._servers.add(server)
            self._watch_for(server)
        self.require_unexpired()

    def _watch_for(self, server: str) -> None:
        """Hold on to what is valid now. An old ticket lying about must not stop a run that does without it."""
        scheme, _, host = server.partition("://")
        if scheme == "s3" and (expires := os.environ.get("AWS_CREDENTIAL_EXPIRATION")):
            self._aws_expires = datetime.datetime.fromisoformat(expires).timestamp()
        takes_token = scheme == "https" and host.partition(":")[0] in listed(storage().token_hosts)
        self._held |= self._valid(for_xrootd=scheme.startswith("root"), for_https=takes_token)

    def _valid(self, *, for_xrootd: bool, for_https: bool) -> dict[str, Credential]:
        names = []
        if for_xrootd:
            names = list(KINDS)
        elif for_https:
            names = ["token"]
        found = (KINDS[name].find() for name in names if self._asked == ["auto"])
        return {credential.kind.name: credential for credential in found if credential and credential.is_valid}

    def require_unexpired(self) -> None:
        if time.time() >= self._aws_expires:
            raise UserError("Your AWS credentials have expired, so nothing more was started. Renew them and run again.")
        for name, credential in self._held.items():
            if not credential.is_valid:
                self._held[name] = credential = credential.kind.find() or credential
                if not credential.is_valid:
                    raise UserError(f"{credential.lapse} and run again: the run continues from here.")
                if self._delegation:
                    self._delegation.give([credential])

    def job_environment(self, *, may_yield: bool) -> dict[str, str]:
        """Jobs are already running when a task yields others, so they get whatever those could use."""
        given = self._held
        if may_yield:
            has_xrootd = importlib.util.find_spec("XRootD") is not None
            given = self._valid(for_xrootd=has_xrootd, for_https=bool(storage().token_hosts)) | given
        if not given:
            return {}
        self._delegation = self._delegation or Delegation()
        self._delegation.give(given.values())
        return self._delegation.environment()

    def close(self) -> None:
        if self._delegation:
            self._delegation.close()
