"""Turning a record into a form that means the same in another checkout, and back."""

import mmap
import os

import msgspec
from luigi.parameter import ParameterVisibility

from contrib.digests import digest_of
from contrib.engine.base.naming import file_name
from contrib.engine.outputs import staging
from contrib.engine.planning.graph import Node
from contrib.engine.state.entries import TERMS, Record, Use, UseKind
from contrib.engine.state.journal import Journal
from contrib.engine.state.kept_store import files_of
from contrib.engine.state.shared_store import Entry
from contrib.engine.tracking import uses


def may_share(node: Node) -> bool:
    """A result that was made with a secret parameter stays private."""
    is_public = all(parameter.visibility is ParameterVisibility.PUBLIC for _, parameter in node.task.get_params())
    return is_public and "***" not in node.key


def entry_of(journal: Journal, record: Record) -> Entry | None:
    """Return the entry for a record that is up to date, if somebody else could check all that it came from."""
    used = list(uses.of_record(journal, record))
    if record.accepted or not _is_plain(record) or any(use.kind is UseKind.NODE_FILE for use in used):
        return None
    bare = msgspec.structs.replace(record, uses=[], reasons=[])
    return Entry(bare, list(map(_without_salt, used)), os.getcwd(), os.path.expanduser("~"))


def _without_salt(use: Use) -> Use:
    if use.kind is not UseKind.VARIABLE:
        return use
    return Use(use.kind, use.name, uses.variable_stamp(use.name, digest_of))


def _is_plain(record: Record) -> bool:
    """Checking this record imports nothing, and restoring it writes only its outputs and their indexes."""
    stems = tuple(os.path.splitext(name)[0] + "." for name, _ in record.outputs)
    folders = {os.path.dirname(name) for name, _ in record.outputs}
    for name, _ in record.sidecars:
        if not name.startswith(stems) or os.path.dirname(name) not in folders or name.endswith((".py", ".so")):
            return False
    return record.terms == TERMS and record.is_reusable and not (record.yields or record.scripts or record.effect)


def is_tied_to_this_folder(record: Record) -> bool:
    """Say whether a result holds a link, or the path of this project. Elsewhere that would lead to the wrong files."""
    folder = os.fsencode(os.getcwd())
    for name, _ in files_of(record):
        for path in staging.entries(name):
            if os.path.islink(path) or (os.path.isfile(path) and _holds(path, folder)):
                return True
    return False


def _holds(path: str, text: bytes) -> bool:
    if not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0


def uses_here(entry: Entry, current: uses.CurrentUses) -> list[Use] | None:
    """Return what the task would use in this checkout, if all of that is as it was for the entry's maker."""
    if not _is_plain(entry.record) or not entry.folder.startswith("/"):
        return None
    found = set()
    for use in entry.uses:
        matching = _matching(use, entry, current)
        if not matching:
            return None
        found.update(matching)
    return sorted(found)


def _matching(use: Use, entry: Entry, current: uses.CurrentUses) -> list[Use]:
    if use.kind is UseKind.NODE_FILE or not use.name:
        return []
    if use.kind is UseKind.VARIABLE:
        is_same = _without_salt(use) == use
        return [Use(use.kind, use.name, current.stamp(use.kind, use.name))] if is_same else []
    # The maker's /home/a/genome may have been written as that, as ../genome or as ~/genome.
    meant = uses.seen_from_here(use, entry.folder)
    if use.name.startswith(entry.home + "/"):
        meant.append(Use(use.kind, file_name(os.path.expanduser("~" + use.name.removeprefix(entry.home))), use.stamp))
    places = [use, *meant]
    if any(map(current.is_contradicted, places)) or not any(map(current.holds, meant or places)):
        return []
    return list(filter(current.holds, places))
