"""Starting and stopping the user's own `luigid`, one for each host."""

import contextlib
import fcntl
import getpass
import os
import shlex
import socket
import subprocess
import sys
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

import luigi
import msgspec
import psutil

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
from contrib.watch.private import one_at_a_time

_PORT = 8082
_LONGEST_SOCKET_PATH = 103
_PATIENCE = 60
_SETTINGS = """\
[core]
# Its log has a line for each call. Warnings and errors still come out.
no_configure_logging = true

[scheduler]
remove_delay = 86400
# A failed task would turn pending after 15 minutes, with no run left to try it.
retry_delay = -1
# The page stalls at about 20,000 rows. Beyond these limits it offers a search.
max_shown_tasks = 5000
max_graph_nodes = 5000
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


def tunnel(address: Address) -> tuple[str, str]:
    """The command that brings the page to another computer, and the page's URL there."""
    port = urllib.parse.urlsplit(address.url).port or _PORT
    forward = f"{port}:{socket_path(address) or f'127.0.0.1:{port}'}"
    return shlex.join(["ssh", "-N", "-L", forward, f"{getpass.getuser()}@{os.uname()[1]}"]), f"http://localhost:{port}"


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


def _free_port(wanted: int | None) -> int:
    candidates = [wanted] if wanted is not None else [*range(_PORT, _PORT + 20), 0]
    for port in candidates:
        try:
            with socket.create_server(("127.0.0.1", port)) as trial:
                return int(trial.getsockname()[1])
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise UserError(f"Port {wanted or _PORT}: {reason}. Choose another with --port, or use --socket.")


def start(port: int | None, unix_socket: str | None) -> tuple[Address, bool]:
    """Gives its address, and whether it is new. An empty `unix_socket` is one in the private folder."""
    with one_at_a_time(own_folder()) as folder:
        if address := own_address():
            return address, False
        if unix_socket is None:
            port = _free_port(port)
            url, listen = f"http://127.0.0.1:{port}", ["--address=127.0.0.1", f"--port={port}"]
        else:
            path = os.path.abspath(unix_socket or folder / "socket")
            if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
                raise UserError(f"{path} is too long for a socket. Give a shorter one: --socket PATH.")
            with socket.socket(socket.AF_UNIX) as trial:
                if not trial.connect_ex(path):  # luigid would delete it
                    raise UserError(f"Another program listens at {path}. Give another: --socket PATH.")
            url, listen = f"http+unix://{urllib.parse.quote(path, safe='')}", [f"--unix-socket={path}"]
        return _launch(folder, url, listen), True


def _launch(folder: Path, url: str, listen: list[str]) -> Address:
    (folder / "luigi.cfg").write_text(_SETTINGS)
    state = f"luigi-{luigi.__version__}.pickle"
    program = Path(__file__).with_name("luigid_main.py")
    # It outlives this shell, so it gets none of the shell's secrets.
    environment = {name: os.environ[name] for name in ("HOME", "PATH", "LD_LIBRARY_PATH") if name in os.environ}
    environment["PYTHONPATH"] = str(Path(luigi.__file__).parents[1])
    with open(address_file(), "wb") as held, open(folder / "log", "wb") as log:
        fcntl.flock(held, fcntl.LOCK_EX)  # it inherits the lock, which so lasts exactly as long as it does
        process = subprocess.Popen(
            [sys.executable, "-P", program, f"--state-path={state}", *listen],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[held.fileno()],
            start_new_session=True,
            umask=0o077,
        )
        try:
            _await_answer(process, url, folder / "log")
        except BaseException:
            process.kill()
            raise
        address = Address(ADDRESS_FORMAT, url, process.pid)
        held.write(msgspec.json.encode(address))
    return address


def _await_answer(process: subprocess.Popen[bytes], url: str, log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(psutil.Error, UserError):
            # An answer alone would not tell it from a stranger who has just taken the port.
            if url.startswith("http+unix") or psutil.Process(process.pid).net_connections("tcp"):
                SchedulerClient(url).check()
                return
        time.sleep(0.05)
    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2] or "it took too long"
    raise UserError(f"luigid did not start: {last_words}. Its log is {log}.")


def stop() -> bool:
    """Says whether one was running. It saves what it shows, for its next start."""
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
