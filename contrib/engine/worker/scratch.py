"""Private folders in the node's $TMPDIR that do not outlast their attempt, however it ends."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from contrib.engine.base.pinned_files import UNOBSERVED
from contrib.engine.state.host_locks import Process, this_process

_PREFIX = f"greenpipe-scratch-{os.getuid()}-"


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    sweep()
    home = tempfile.mkdtemp(prefix=f"{_PREFIX}{this_process()}.")
    try:
        yield home
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _is_abandoned(name: str) -> bool:
    owner, here = Process.named(name.removeprefix(_PREFIX).partition(".")[0]), this_process()
    was_rebooted = owner.host == here.host and owner.boot != here.boot
    return was_rebooted or owner.has_ended


def sweep() -> None:
    """Remove the folders of this host's attempts that were killed. Some sites give several hosts one $TMPDIR."""
    parent = tempfile.gettempdir()
    for name in os.listdir(UNOBSERVED + parent):
        with contextlib.suppress(OSError, ValueError):
            if name.startswith(_PREFIX) and _is_abandoned(name):
                shutil.rmtree(os.path.join(parent, name))
