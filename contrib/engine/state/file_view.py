"""Looking at files as they are now, and not as this host's cache of a network file system remembers them."""

import contextlib
import os


def visible(path: str) -> bool:
    """Say whether a file exists. NFS remembers that one was absent until its folder is listed again."""
    if os.path.lexists(path):
        return True
    parent = os.path.dirname(path) or "."
    with contextlib.suppress(OSError):
        if parent == path or visible(parent):
            os.scandir(parent).close()
    return os.path.lexists(path)
