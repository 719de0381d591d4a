"""Folders that only their owner can enter."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from contrib.errors import UserError


def _private_folder(path: str | Path) -> Path:
    folder = Path(path)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # What is kept here is run or unpickled, and anyone who could write may already have left something.
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise UserError(f"Others can write to {folder}. Remove it, or point XDG_STATE_HOME at a folder of yours.")
        folder.chmod(0o700)
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}. Point XDG_STATE_HOME at a folder of yours.") from None
    return folder


@contextlib.contextmanager
def one_at_a_time(path: str | Path) -> Iterator[Path]:
    """A private folder, made if need be, and locked against other commands that would change it."""
    folder = _private_folder(path)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder
