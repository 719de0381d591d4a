"""A client for a central scheduler (luigid), and the way in which a run finds the user's own."""

import base64
import contextlib
import fcntl
import http.client
import json
import os
import socket
import urllib.parse
from typing import Any

import luigi.configuration
import msgspec

from contrib.errors import UserError

ADDRESS_FORMAT = 1
_FIRST_ANSWER = 5.0
_CALLS_AT_ONCE = 200


class Unreachable(Exception):
    """A call to the scheduler got no answer that a Luigi scheduler would give."""


class Address(msgspec.Struct):
    format: int
    url: str
    pid: int
    token: str = ""
    """Release 0.1.0's scheduler has none."""


def own_folder() -> str:
    """Where the user's scheduler on this host keeps its state. Login nodes share a home folder."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(os.path.abspath(state), "greenpipe", f"scheduler-{os.uname()[1]}")


def address_file() -> str:
    return os.path.join(own_folder(), "address.json")


def own_address() -> Address | None:
    """Return the address of the user's scheduler if it still holds its lock. A dead one's port may be a stranger's."""
    with contextlib.suppress(OSError, msgspec.DecodeError), open(address_file(), "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            address = msgspec.json.decode(file.read(), type=Address)
            return address if address.format == ADDRESS_FORMAT else None
    return None


def _own_at(parts: urllib.parse.SplitResult) -> Address | None:
    """Return the user's scheduler, if this URL is another spelling of its address."""
    address = own_address()
    if address is None:
        return None
    own = urllib.parse.urlsplit(address.url)
    if own.scheme == "http+unix":
        return address if urllib.parse.unquote(own.netloc) == urllib.parse.unquote(parts.netloc) else None
    is_here = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1")
    return address if is_here and parts.port == own.port else None


def find_own() -> "SchedulerClient | None":
    if address := own_address():
        with contextlib.suppress(UserError):
            central = SchedulerClient(address.url, own=True)
            central.check()
            return central
    return None


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


class SchedulerClient:
    """One open connection, for use by one thread at a time."""

    def __init__(self, url: str, *, own: bool = False) -> None:
        self.own = own
        """It is the one that `greenpipe scheduler start` runs, so its settings and old entries are ours to manage."""
        self.lost = False
        """Set when a call has failed. The scheduler may have forgotten everything, so all must be sent again."""
        self.paused = False
        self._told: list[tuple[str, dict[str, Any]]] = []
        self._timeout = luigi.configuration.get_config().getfloat("core", "rpc-connect-timeout", 10.0)
        self._aim(url)

    def _aim(self, url: str) -> None:
        parts = self._parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
        self.shown = url.replace(f":{parts.password}@", "@") if parts.password else url
        if parts.scheme not in ("http", "https", "http+unix") or not parts.hostname:
            raise UserError(f"{self.shown} is not a scheduler's URL. Write it like http://localhost:8082.")
        self._headers = {"Content-Type": "application/x-www-form-urlencoded"}
        secret = urllib.parse.unquote(f"{parts.username}:{parts.password or ''}") if parts.username else ""
        if address := _own_at(parts):
            # The token goes to this very address: under the name "localhost", a stranger may listen on ::1.
            self._parts, secret = urllib.parse.urlsplit(address.url), f"greenpipe:{address.token}"
        self._has_token = address is not None
        if secret:
            self._headers["Authorization"] = "Basic " + base64.b64encode(secret.encode()).decode()
        self._connection = self._connect(self._timeout)

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        parts = self._parts
        if parts.scheme == "http+unix":
            return _UnixConnection(urllib.parse.unquote(parts.netloc), timeout)
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        return kind(parts.hostname or "", parts.port, timeout=timeout)

    def _post(self, connection: http.client.HTTPConnection, method: str, arguments: dict[str, Any]) -> Any:
        body = urllib.parse.urlencode({"data": json.dumps(arguments)}).encode()
        try:
            if self._has_token and connection.sock is None and _own_at(self._parts) is None:
                raise ValueError("it has stopped")  # its port may be a stranger's by now
            connection.request("POST", f"{self._parts.path.rstrip('/')}/api/{method}", body, self._headers)
            response = connection.getresponse()
            text = response.read()
            if response.status == 500:  # it lives, and could make nothing of this one call
                return None
            if response.status != 200:
                raise ValueError(f"it says {response.status} {response.reason}")
            return json.loads(text)["response"]
        except (OSError, ValueError, KeyError, TypeError, http.client.HTTPException) as error:
            connection.close()
            raise Unreachable(getattr(error, "strerror", None) or str(error)) from None

    def check(self) -> None:
        # A connection of its own, because processes that are forked next would inherit an open one.
        with contextlib.closing(self._connect(min(self._timeout, _FIRST_ANSWER))) as connection:
            try:
                self.paused = self._post(connection, "is_paused", {})["paused"]
            except (Unreachable, KeyError, TypeError) as error:
                reason = error if isinstance(error, Unreachable) else "something else does"
                raise UserError(
                    f"No Luigi scheduler answers at {self.shown} ({reason}). Start it, or run with --local-scheduler."
                ) from None

    def tell(self, method: str, /, **arguments: Any) -> None:
        """Make a call whose answer is not needed. Our own scheduler takes many at once, so it may wait for `flush`."""
        if not self.own:
            self.call(method, **arguments)
            return
        self._told.append((method, arguments))
        if len(self._told) >= _CALLS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if self._told:
            calls, self._told = self._told, []
            self.call("call_each", calls=calls)

    def call(self, method: str, /, **arguments: Any) -> Any:
        self.flush()
        if self.lost:
            raise Unreachable("it is down")
        try:
            return self._post(self._connection, method, arguments)
        except Unreachable:
            self.lost, self.paused = True, False
            raise

    def reconnect(self) -> bool:
        if self.own:
            if not (address := own_address()):
                return False
            self._aim(address.url)
        with contextlib.suppress(UserError):
            self.check()
            self.lost = False
        return not self.lost

    def close(self) -> None:
        self._connection.close()
