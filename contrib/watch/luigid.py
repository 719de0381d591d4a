"""Starting and stopping the user's own `luigid`, one for each host."""

import contextlib
import fcntl
import os
import secrets
import shlex
import socket
import stat
import subprocess
import sys
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from contrib.account import user_name
from contrib.engine.scheduler import projects
from contrib.engine.scheduler.client import (
    ADDRESS_FORMAT,
    Address,
    SchedulerClient,
    Unreachable,
    address_file,
    own_address,
    own_folder,
)
from contrib.errors import UserError
from contrib.files import private
from contrib.watch.private import one_at_a_time

_PORT = 8082
_LONGEST_SOCKET_PATH = 103
_PATIENCE = 60
_SETTINGS = """\
[scheduler]
remove_delay = 86400
# A failed task would turn pending after 15 minutes, with no run left to try it.
retry_delay = -1
# The page stalls at about 20,000 rows. Beyond these limits it offers a search.
max_shown_tasks = 5000
max_graph_nodes = 1000
record_task_history = false
batch_emails = false
"""


@dataclass(frozen=True)
class Activity:
    paused: bool
    tasks: dict[str, int]


def socket_path(address: Address) -> str | None:
    parts = urllib.parse.urlsplit(address.url)
    return urllib.parse.unquote(parts.netloc) if parts.scheme == "http+unix" else None


def tunnel(address: Address) -> str:
    """Return the command that brings the page to another computer, where it has the same link."""
    port = _port(address)
    forward = f"{port}:{socket_path(address) or f'127.0.0.1:{port}'}"
    return shlex.join(["ssh", "-N", "-L", forward, f"{user_name()}@{os.uname()[1]}"])


def _port(address: Address) -> int:
    return urllib.parse.urlsplit(address.url).port or _PORT


def link(address: Address) -> str:
    return f"http://127.0.0.1:{_port(address)}/{address.token}/"


def worker_url(address: Address) -> str:
    """Return the `scheduler_url` for a stock Luigi worker."""
    if socket_path(address):
        return f"{address.url}/{address.token}/"
    return f"http://greenpipe:{address.token}@127.0.0.1:{_port(address)}"


def activity(address: Address) -> Activity:
    with contextlib.closing(SchedulerClient(address.url)) as central:
        try:
            paused, tasks = central.call("is_paused")["paused"], {}
            for status in ("RUNNING", "PENDING", "FAILED", "DONE"):
                listed = central.call("task_list", status=status, max_shown_tasks=1)
                tasks[status.lower()] = listed.get("num_tasks", len(listed))
        except Unreachable as error:
            raise UserError(f"The scheduler (process {address.pid}) does not answer: {error}.") from None
    return Activity(paused, tasks)


def _listen_on_port(wanted: int | None) -> tuple[socket.socket, str]:
    candidates = [wanted] if wanted is not None else [*range(_PORT, _PORT + 20), 0]
    for port in candidates:
        try:
            listener = socket.create_server(("127.0.0.1", port))
            return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise UserError(f"Port {wanted or _PORT}: {reason}. Choose another with --port, or use --socket.")


def _listen_on_socket(path: str) -> tuple[socket.socket, str]:
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
        raise UserError(f"{path} is too long for a socket. Give a shorter one: --socket PATH.")
    with socket.socket(socket.AF_UNIX) as trial:
        if not trial.connect_ex(path):
            raise UserError(f"Another program listens at {path}. Give another: --socket PATH.")
    listener = socket.socket(socket.AF_UNIX)
    try:
        if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
            os.unlink(path)
        listener.bind(path)
        os.chmod(path, 0o600)
    except OSError as error:
        listener.close()
        raise UserError(f"{path}: {error.strerror}. Give another: --socket PATH.") from None
    listener.listen()
    return listener, f"http+unix://{urllib.parse.quote(path, safe='')}"


def start(port: int | None, unix_socket: str | None) -> tuple[Address, bool]:
    """Return its address, and whether it is new. An empty `unix_socket` is one in the private folder."""
    if (address := own_address()) and not address.token:  # release 0.1.0's, which lets anyone in
        stop()
    with one_at_a_time(own_folder()) as folder:
        projects.begin_listing()
        if address := own_address():
            return address, False
        if unix_socket is None:
            listener, url = _listen_on_port(port)
        else:
            listener, url = _listen_on_socket(os.path.abspath(unix_socket or folder / "socket"))
        with listener:
            return _launch(folder, url, listener), True


def _launch(folder: Path, url: str, listener: socket.socket) -> Address:
    (folder / "luigi.cfg").write_text(_SETTINGS)
    # It outlives this shell, so it gets none of the shell's secrets.
    environment = {name: os.environ[name] for name in ("HOME", "PATH", "LD_LIBRARY_PATH") if name in os.environ}
    environment["XDG_STATE_HOME"] = str(folder.parents[1])
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in _import_folders())
    # A new token at each start: a tab that is left open keeps sending the old one to whoever takes the port.
    token = secrets.token_hex(20)
    with open(address_file(), "wb", opener=private) as held, open(folder / "log", "wb") as log:
        fcntl.flock(held, fcntl.LOCK_EX)  # the server inherits the lock, and so holds it until it ends
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "contrib.watch.server", str(listener.fileno())],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[held.fileno(), listener.fileno()],
            start_new_session=True,
            umask=0o077,
        )
        listener.close()
        address = Address(ADDRESS_FORMAT, url, process.pid, token)
        try:
            assert process.stdin
            with process.stdin as pipe:
                pipe.write(token.encode())
            _await_answer(process, address, folder / "log")
        except BaseException:
            process.kill()
            raise
        held.write(msgspec.json.encode(address))
    return address


def _import_folders() -> list[str]:
    """Return the folders that hold greenpipe and Luigi, in case they are found only through PYTHONPATH."""
    return [os.path.dirname(sys.modules[name].__path__[0]) for name in ("contrib", "luigi")]


def _await_answer(process: subprocess.Popen[bytes], address: Address, log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(UserError):
            SchedulerClient(worker_url(address)).check()
            return
        time.sleep(0.05)
    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2] or "it took too long"
    raise UserError(f"luigid did not start: {last_words}. Its log is {log}.")


def stop() -> bool:
    """Stop the scheduler, and say whether it was running. It saves what it shows, for its next start."""
    with one_at_a_time(own_folder()):
        if not (address := own_address()):
            return False
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(address.pid)
            process.terminate()
            process.resume()
            deadline = time.monotonic() + _PATIENCE
            while own_address():
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(0.02)
        for path in filter(None, [address_file(), socket_path(address)]):
            Path(path).unlink(missing_ok=True)
        return True
