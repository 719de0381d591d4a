"""The line to a central scheduler (luigid): one open connection, and reports sent in the background."""

import base64
import collections
import contextlib
import http.client
import json
import os
import socket
import threading
import time
import urllib.parse
from typing import Any

import luigi.configuration

from contrib.errors import UserError

_ANSWERED = ("/api/get_work", "/api/ping", "/api/resource_list", "/api/is_paused", "/api/worker_list")


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


def address_file() -> str:
    """Where `greenpipe scheduler start` leaves the URL of the user's scheduler on this host."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "greenpipe", f"scheduler-{os.uname()[1]}", "url")


class Central:
    def __init__(self, url: str) -> None:
        parts = urllib.parse.urlsplit(url)
        self.shown = url.replace(f":{parts.password}@", "@") if parts.password else url
        self._prefix = parts.path.rstrip("/")
        self._headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if parts.username:
            secret = urllib.parse.unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = "Basic " + base64.b64encode(secret.encode()).decode()
        timeout = luigi.configuration.get_config().getfloat("core", "rpc-connect-timeout", 10.0)
        if parts.scheme == "http+unix":
            self._connection: http.client.HTTPConnection = _UnixConnection(urllib.parse.unquote(parts.netloc), timeout)
        else:
            kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
            self._connection = kind(parts.hostname or "", parts.port, timeout=timeout)
        self.lost = False
        """Set when a call has failed. The scheduler may have forgotten everything, so all must be sent again."""
        self._queue: collections.deque[tuple[str, dict[str, Any]]] = collections.deque()
        self._line = threading.RLock()
        self._queued = threading.Event()
        self._sender: threading.Thread | None = None
        self._closed = False

    def check(self) -> None:
        try:
            self._post("/api/is_paused", {})
        except (OSError, ValueError, KeyError, http.client.HTTPException) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(
                f"No Luigi scheduler answers at {self.shown} ({reason}). Start it, or run with --local-scheduler."
            ) from None

    def _post(self, path: str, arguments: dict[str, Any]) -> Any:
        body = urllib.parse.urlencode({"data": json.dumps(arguments)}).encode()
        try:
            self._connection.request("POST", self._prefix + path, body, self._headers)
            response = self._connection.getresponse()
            return json.loads(response.read())["response"]
        except BaseException:
            self._connection.close()
            raise

    def _try(self, path: str, arguments: dict[str, Any]) -> Any:
        try:
            return None if self.lost else self._post(path, arguments)
        except (OSError, ValueError, KeyError, http.client.HTTPException):
            self.lost = True
            return None

    def request(self, path: str, arguments: dict[str, Any]) -> Any:
        """Make a call. One with no answer is only queued; one with an answer follows all that was queued."""
        if path in _ANSWERED:
            with self._line:
                self._drain()
                return self._try(path, arguments)
        self._queue.append((path, arguments))
        self._queued.set()
        if self._sender is None:
            self._sender = threading.Thread(target=self._send_in_background, daemon=True)
            self._sender.start()
        return None

    def _drain(self) -> None:
        with self._line:
            calls = [self._queue.popleft() for _ in range(len(self._queue))]
            # Nobody could have seen a task running that has already ended.
            ended = {data["task_id"] for _, data in calls if data.get("status") == "DONE"}
            for path, data in calls:
                if not (data.get("status") == "RUNNING" and data["task_id"] in ended and not data["tracking_url"]):
                    self._try(path, data)

    def _send_in_background(self) -> None:
        while self._queued.wait() and not self._closed:
            time.sleep(0.1)
            self._queued.clear()
            self._drain()

    def is_idle(self) -> bool:
        return not self._queue and not self._queued.is_set()

    def reconnect(self) -> bool:
        with self._line, contextlib.suppress(UserError):
            self._queue.clear()
            self.check()
            self.lost = False
        return not self.lost

    def close(self) -> None:
        with self._line:
            self._drain()
            self._closed = True
            self._queued.set()
            self._connection.close()
