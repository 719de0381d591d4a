"""A store whose folder its group can write is shared. All that is made in it is the group's, whatever the umask."""

import contextlib
import grp
import os
import stat

from contrib.errors import UserError


def is_shared(store: str) -> bool:
    return bool(os.stat(store).st_mode & stat.S_IWGRP)


def _give(file: str | int, group: int) -> None:
    """Give a group the same rights as the owner has."""
    status = os.stat(file)
    mode = stat.S_IMODE(status.st_mode) | (status.st_mode & stat.S_IRWXU) >> 3
    if stat.S_ISDIR(status.st_mode):
        mode |= stat.S_ISGID  # so that SQLite's journal gets the group too
    if status.st_gid != group:
        os.chown(file, -1, group)
    if mode != stat.S_IMODE(status.st_mode):
        os.chmod(file, mode)


def share(file: str | int, store: str) -> None:
    """Call this on the path or descriptor of each new file in a store."""
    if is_shared(store):
        with contextlib.suppress(PermissionError):  # it is another member's, or the file system has no modes
            _give(file, os.stat(store).st_gid)


def make_folder(path: str, store: str) -> None:
    os.makedirs(path, exist_ok=True)
    share(path, store)


def group_id(group: str) -> int:
    if group.isdecimal():
        return int(group)
    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        raise UserError(f"There is no group {group!r}. `id` lists your groups.") from None


def share_all(store: str, group: int) -> list[str]:
    """Give a group the whole store. Return the paths that this user is not allowed to change."""
    refused = []
    for folder, _, names in os.walk(store):
        for path in (folder, *(os.path.join(folder, name) for name in names)):
            if path != store and os.path.islink(path):
                continue
            try:
                _give(path, group)
            except PermissionError:
                refused.append(path)
            except FileNotFoundError:  # another command has just removed it
                pass
    return refused
