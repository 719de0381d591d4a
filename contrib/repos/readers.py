"""Who can read a file, and who could read its copy in a store."""

import os
import stat
import struct
from pathlib import Path

_READ, _ENTER = 4, 1
_ACL = "system.posix_acl_access"
_ACL_HEADER = 4
_NAMED_USER, _OWNING_GROUP, _NAMED_GROUP = 2, 4, 8
"""The tags of an access control list's entries."""

Audience = set[tuple[str, int]]
"""The users and groups that are let through, besides the owner."""
_OTHERS = ("others", 0)


def is_more_private(file: str, store: str) -> bool:
    """Say whether a copy in the store would show a file to people who cannot read it now."""
    source, top = Path(file).resolve(), Path(store).resolve()
    # A folder that holds both the file and the store guards both alike.
    way_to_file = [folder for folder in source.parents if not top.is_relative_to(folder)]
    way_to_store = [top, *(folder for folder in top.parents if not source.is_relative_to(folder))]
    store_audiences = [_audience(folder, _ENTER) for folder in way_to_store]
    for audience in (_audience(source, _READ), *(_audience(folder, _ENTER) for folder in way_to_file)):
        if not any(_includes(audience, other) for other in store_audiences):
            return True
    return False


def _includes(audience: Audience, other: Audience) -> bool:
    # The mode 0604 lets others read, but shuts the group out.
    is_public = _OTHERS in audience and len(audience) > 1
    return is_public or other <= audience


def _audience(path: Path, right: int) -> Audience:
    status = path.stat()
    audience: Audience = set()
    if status.st_mode & right:
        audience.add(_OTHERS)
    group_rights = (status.st_mode & stat.S_IRWXG) >> 3
    if not group_rights & right:  # with an access control list, these bits limit each entry
        return audience
    for tag, rights, number in _access_list(path) or [(_OWNING_GROUP, right, 0)]:
        if not rights & right:
            continue
        if tag == _OWNING_GROUP:
            audience.add(("group", status.st_gid))
        elif tag == _NAMED_GROUP:
            audience.add(("group", number))
        elif tag == _NAMED_USER:
            audience.add(("user", number))
    return audience


def _access_list(path: Path) -> list[tuple[int, int, int]]:
    """Return the tag, rights and id of each entry that `setfacl` has set."""
    try:
        return list(struct.iter_unpack("<HHI", os.getxattr(path, _ACL)[_ACL_HEADER:]))
    except (OSError, AttributeError):  # it has none, or this system has no such lists
        return []
