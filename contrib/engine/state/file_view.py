"""Looking at files as they are now, and not as this host's cache of a network file system remembers them.

NFS trusts a file's size and times, a name, and the absence of a name for up to a minute. It asks the server again only
when a file or folder is opened. So on such a file system we open each folder above a file, and then the file.
"""

import contextlib
import functools
import os
import stat

from contrib.engine.base.pinned_files import UNOBSERVED

_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay", "squashfs", "proc", "sysfs"}
_refreshed: set[str] = set()


@functools.cache
def _is_remote_device(device: int) -> bool:
    """The mounts are read again for each new device, because sites mount a folder only when it is first used."""
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    with contextlib.suppress(FileNotFoundError), open(UNOBSERVED + "/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            if line.split()[2] == number:
                return line.partition(b" - ")[2].split()[0].decode() not in _LOCAL
    return False


@functools.lru_cache(maxsize=4096)
def _is_remote(folder: str) -> bool:
    try:
        return _is_remote_device(os.stat(UNOBSERVED + folder).st_dev)
    except OSError:
        return folder != "/" and _is_remote(os.path.dirname(folder))


def look_again() -> None:
    """Make the next look at each folder ask the server. Call this whenever another host may have changed things."""
    _refreshed.clear()


def refresh_folder(folder: str) -> None:
    """Make this host's names in a folder, and in the folders above it, as the server has them."""
    folder = os.path.abspath(folder)
    if folder in _refreshed or not _is_remote(folder):
        return
    _refreshed.add(folder)
    if folder != os.getcwd():  # we are inside that one, whatever has become of its name
        refresh_folder(os.path.dirname(folder))
    with contextlib.suppress(OSError):  # if it is a link, the folder that it leads to may have been replaced
        refresh_folder(os.path.join(os.path.dirname(folder), os.readlink(UNOBSERVED + folder)))
    with contextlib.suppress(OSError):
        os.close(os.open(UNOBSERVED + folder, os.O_RDONLY | os.O_DIRECTORY))


def fresh_stat(path: str) -> os.stat_result:
    """Return `os.stat(path)` as the server has it."""
    try:
        status = os.stat(path)
        if not _is_remote_device(status.st_dev):
            return status
    except OSError:
        if not _is_remote(os.path.dirname(os.path.abspath(path))):
            raise
    refresh_folder(os.path.dirname(path))
    if os.path.islink(path):
        refresh_folder(os.path.dirname(os.path.realpath(path)))
    status = os.stat(path)
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return status
    try:
        descriptor = os.open(UNOBSERVED + os.path.abspath(path), os.O_RDONLY)
    except PermissionError:
        return status
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def is_cached(status: os.stat_result) -> bool:
    """Say whether a `stat` may have come from this host's cache."""
    return _is_remote_device(status.st_dev)


def exists(path: str) -> bool:
    try:
        fresh_stat(path)
    except OSError:
        return False
    return True


def visible(path: str) -> bool:
    """Say whether a file that another host is making has appeared."""
    if os.path.lexists(path):
        return True
    look_again()
    refresh_folder(os.path.dirname(path))
    return os.path.lexists(path)
