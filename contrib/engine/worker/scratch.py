"""Private folders in the node's $TMPDIR that do not outlast their attempt, however it ends."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator

_PREFIX = f"greenpipe-scratch-{os.getuid()}-"


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    sweep()
    home = tempfile.mkdtemp(prefix=_PREFIX)
    try:
        with open(os.path.join(home, "new"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, os.path.join(home, "lock"))
            os.mkdir(os.path.join(home, "work"))
            yield os.path.join(home, "work")
    finally:
        shutil.rmtree(home, ignore_errors=True)


def sweep() -> None:
    """Remove the folders of attempts that were killed."""
    parent = tempfile.gettempdir()
    for home in (os.path.join(parent, name) for name in os.listdir(parent) if name.startswith(_PREFIX)):
        with contextlib.suppress(OSError), open(os.path.join(home, "lock")) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            shutil.rmtree(home)
