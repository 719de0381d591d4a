"""Making an image file or an environment once, however many processes and machines want it at the same time."""

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from contrib.engine.base.settings import greenpipe
from contrib.engine.state import host_locks
from contrib.engine.worker import attempt
from contrib.errors import UserError

_LINES_SHOWN = 12


def say(text: str) -> None:
    if attempt.current or not greenpipe().quiet:
        print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def turn_to_make(path: str) -> Iterator[int]:
    """Give a kernel lock. A program that inherits it keeps others waiting even if this process is killed."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    say_why = partial(say, f"Waiting for another process, which is making {path}.")
    with host_locks.exclusive(path, say_why), open(f"{path}.lock", "a") as lock:
        try:
            host_locks.flock_if_possible(lock.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say_why()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def run_tool(command: Sequence[str], failure: str, *, lock: int = 0, variables: Mapping[str, str] = {}) -> None:
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, **variables},
        pass_fds=[lock] if lock else [],
    )
    if done.returncode:
        said = [line for line in done.stdout.decode(errors="replace").splitlines() if line.strip()]
        raise UserError("\n  ".join([f"{failure}. {os.path.basename(command[0])} said:", *said[-_LINES_SHOWN:]]))
