"""Getting credentials to cluster jobs, whose nodes do not see this machine's /tmp or keyring."""

import atexit
import base64
import contextlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable

from contrib.engine.base.settings import folder
from contrib.files import write_whole
from contrib.storage.credentials import KINDS, Credential

CARRIED = "GREENPIPE_CREDENTIALS_1"
"""The credentials themselves, for a node that shares no file system with the driver."""
_LARGEST_CARRIED = 30_000
_RENEWAL_SECONDS = 10


def _spelled(name: str, path: str) -> str:
    return f"FILE:{path}" if name == "kerberos" else path


def _write(path: str, data: bytes) -> None:
    write_whole(path, data, mode=0o600)


class Delegation:
    """Private copies in the state folder, which follow renewals while the run lasts."""

    def __init__(self) -> None:
        parent = os.path.abspath(folder("state", "credentials"))
        os.makedirs(parent, exist_ok=True)
        _sweep(parent)
        self._home = tempfile.mkdtemp(dir=parent)
        _write(f"{self._home}/.gitignore", b"*\n")
        self._copied: dict[str, Credential] = {}
        self._closed, self._writing = threading.Event(), threading.Lock()
        threading.Thread(target=self._follow_renewals, daemon=True).start()
        atexit.register(self.close)

    def give(self, credentials: Iterable[Credential]) -> None:
        with self._writing:
            for credential in credentials:
                if self._copied.get(name := credential.kind.name) != credential and not self._closed.is_set():
                    _write(f"{self._home}/{name}", credential.data)
                    self._copied[name] = credential

    def environment(self) -> dict[str, str]:
        copied = self._copied
        variables = {KINDS[name].variable: _spelled(name, f"{self._home}/{name}") for name in copied}
        small = {name: found.data for name, found in copied.items() if len(found.data) < _LARGEST_CARRIED}
        return variables | {CARRIED: json.dumps({name: base64.b64encode(small[name]).decode() for name in small})}

    def _follow_renewals(self) -> None:
        while not self._closed.wait(_RENEWAL_SECONDS):
            with contextlib.suppress(OSError):
                self.give([found for name in list(self._copied) if (found := KINDS[name].find()) and found.is_valid])

    def close(self) -> None:
        with self._writing:
            self._closed.set()
            shutil.rmtree(self._home, ignore_errors=True)


def _sweep(parent: str) -> None:
    """A killed driver's copies stay for its jobs, until they are of no use to anyone."""
    for home in (os.path.join(parent, name) for name in os.listdir(parent)):
        with contextlib.suppress(OSError, ValueError, EOFError):
            copies = []
            for name in KINDS.keys() & os.listdir(home):
                with open(f"{home}/{name}", "rb") as file:
                    copies.append(Credential(KINDS[name], b"", KINDS[name].expiry(file.read())))
            if copies and not any(copy.is_valid for copy in copies):
                shutil.rmtree(home)


def receive() -> None:
    """In a job: where the driver's copies cannot be seen, write the carried ones to the job's own $TMPDIR."""
    for name, text in json.loads(os.environ.pop(CARRIED)).items():
        variable = KINDS[name].variable
        if not os.path.exists(os.environ.get(variable, "").removeprefix("FILE:")):
            home = tempfile.mkdtemp(prefix="greenpipe-credentials-")
            atexit.register(shutil.rmtree, home, ignore_errors=True)
            _write(f"{home}/{name}", base64.b64decode(text))
            os.environ[variable] = _spelled(name, f"{home}/{name}")
