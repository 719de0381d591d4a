"""At the end of a run: give the lab's shared store the results that it lacks."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from contrib.digests import digest_of
from contrib.engine.base.settings import folder
from contrib.engine.planning import reuse, shared_entries
from contrib.engine.planning.graph import Node
from contrib.engine.planning.plan import Plan
from contrib.engine.state.shared_store import Entry, SharedStore
from contrib.errors import UserError
from contrib.files import read_checked, write_checked
from contrib.text import count

_AT_ONCE = 4


def share_results(plan: Plan, nodes: list[Node], say: Callable[[str], None]) -> None:
    store = plan.shared
    if store is None:
        return
    records = {node: node.record for node in nodes if node.record and node.record.is_reusable and _is_offered(node)}
    # With this note of what has been shared, a run with nothing to do need not ask the store.
    note = folder("state", "shared")
    offered = digest_of([store.shown, [(record.key, record.run) for record in records.values()]]).encode()
    if read_checked(note) == offered and not store.trouble:
        return
    new = []
    for node, record in records.items():
        entry = shared_entries.entry_of(plan.journal, record)
        if entry and (node in plan.forced or not store.has(entry)):
            new.append(entry)
    try:
        written = _write_all(store, new)
    except (OSError, UserError, UnicodeError) as error:
        say(f"The shared results in {store.shown} cannot be used, so this run did without: {error}")
        return
    if written:
        say(f"Shared {count(written, 'result')} in {store.shown}.")
    with contextlib.suppress(OSError):
        write_checked(note, offered)


def _is_offered(node: Node) -> bool:
    if not node.complete or not reuse.keeps_results(node):
        return False
    return reuse.has_only_plain_outputs(node) and shared_entries.may_share(node)


def _write_all(store: SharedStore, entries: list[Entry]) -> int:
    def write(entry: Entry) -> bool:
        if shared_entries.is_tied_to_this_folder(entry.record):
            return False
        store.write(entry)
        return True

    if store.trouble:
        raise UserError(store.trouble)
    with store.with_the_rights_of_its_folder(), ThreadPoolExecutor(_AT_ONCE) as threads:
        return sum(threads.map(write, entries))
