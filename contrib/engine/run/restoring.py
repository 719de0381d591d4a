"""Keeping a result as it is replaced, and putting a kept one back."""

import os

import luigi
import msgspec

from contrib.engine.base import pinned_files
from contrib.engine.observing.messages import Observation
from contrib.engine.outputs.artifacts import InPlaceArtifact, LocalArtifact
from contrib.engine.planning import reuse
from contrib.engine.planning.graph import Node
from contrib.engine.planning.plan import Plan
from contrib.engine.state import stamps
from contrib.engine.state.journal import Record
from contrib.engine.state.kept_store import files_of
from contrib.files import make_parent, remove_path


def is_reusable(node: Node, record: Record, seen: Observation) -> bool:
    """Say whether the files are all that the task did. Restoring them would not restore any other effect."""
    if seen.obstacle or seen.escaped or seen.used_network or seen.moved_files or seen.removed_files:
        return False
    if record.effect or record.yields or not reuse.has_only_plain_outputs(node):
        return False
    sidecars = dict(record.sidecars)
    return all(name in sidecars for name in seen.written)


def _local(name: str) -> LocalArtifact:
    return LocalArtifact(luigi.LocalTarget(name), external=False)


class Restorer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._store, self._journal = plan, plan.kept, plan.journal
        self._erased: set[str] = set()

    def keep_last_result(self, node: Node, *, is_set_aside: bool) -> None:
        """Keep the result that this task is about to replace. An attempt has `in_place` outputs set aside."""
        if not reuse.keeps_results(node):
            self._erase_family(node.family)
            return
        old = self._last_result(node)
        if old is None or not old.is_reusable or node.forced or not self._store.limit:
            return
        aside = {item.name: item for item in node.outputs if is_set_aside and isinstance(item, InPlaceArtifact)}
        places = {}
        for name, stamp in files_of(old):
            if name in aside:
                places[name] = aside[name].replaced_path()
            elif not os.path.islink(name) and _local(name).look(self._journal)[0] == stamp:
                places[name] = name
            else:
                return
        uses = [self._journal.uses[identity] for identity in old.uses if identity in self._journal.uses]
        self._store.add(old, uses, places)

    def _last_result(self, node: Node) -> Record | None:
        """Return the record of what lies at the task's outputs. It may have been made under other parameters."""
        names = [artifact.name for artifact in node.outputs]
        if not names:
            return None
        own = self._journal.records.get(node.key)
        other = self._plan.fingerprints.maker(names[0])
        record = own if own and (own.run == self._plan.run or other is None) else other
        if record and [name for name, _ in record.outputs] == names:
            return record
        return None

    def _erase_family(self, family: str) -> None:
        if family not in self._erased:
            self._erased.add(family)
            self._store.erase(lambda kept: kept.family == family)

    def restore(self, node: Node) -> bool:
        """Put a kept result back if there is one, and if it is whole. Return whether that was done."""
        kept = reuse.find_kept(self._plan, node)
        if kept is None:
            return False
        needed = [(name, stamp) for name, stamp in files_of(kept) if _local(name).look(self._journal)[0] != stamp]
        if not all(self._is_whole(name, stamp) for name, stamp in needed):
            self._store.drop(kept)
            return False
        if any(self._holds_more_than_a_result(node, name) for name, _ in needed):
            return False
        self._put_back(node, kept, needed)
        return True

    def _is_whole(self, name: str, stamp: str | None) -> bool:
        path = self._store.path_of(name, stamp)
        try:
            if not os.path.isdir(path):
                is_whole = stamps.hash_file(path) == stamp
            else:
                folders: list[str] = []
                found = {file: stamps.hash_file(file) for file, _ in stamps.walk(path, folders)}
                found.update(dict.fromkeys(folders, "folder"))
                is_whole = stamps.combined({name + file.removeprefix(path): found[file] for file in found}) == stamp
        except OSError:
            return False
        if not is_whole:
            remove_path(path)
        return is_whole

    def _holds_more_than_a_result(self, node: Node, name: str) -> bool:
        """Running the task knows how to save other people's files, and how to treat a protected output."""
        if not os.path.lexists(name):
            return False
        old = self._last_result(node)
        if old is None or old.holds_moved_files or name in old.protected or os.path.islink(name):
            return True
        return os.path.isdir(name) and _local(name).look(self._journal)[0] != dict(old.outputs).get(name)

    def _put_back(self, node: Node, kept: Record, needed: list[tuple[str, str | None]]) -> None:
        old = self._last_result(node)
        has_folder_in_place = any(os.path.isdir(name) for name, stamp in kept.outputs if (name, stamp) not in needed)
        if not has_folder_in_place:  # keeping would move that folder away
            self.keep_last_result(node, is_set_aside=False)
        for name, stamp in old.sidecars if old else []:
            if name not in dict(kept.sidecars) and _local(name).look(self._journal)[0] == stamp:
                remove_path(name)
        for name, stamp in needed:
            make_parent(name)
            if os.path.isdir(name) or os.path.isdir(self._store.path_of(name, stamp)):
                remove_path(name)
            os.replace(self._store.path_of(name, stamp), name)
            pinned_files.release(name, folder=os.path.isdir(name))
            self._plan.uses.forget([name, name + "/"] if os.path.isdir(name) else [name])
        for artifact in node.outputs:
            artifact.expire()
        for entry in self._store.uses_of(kept) or []:
            if entry.id not in self._journal.uses:
                self._journal.add(entry)
        self._store.drop(kept)
        code = self._plan.new_record(node, [], [], kept.usage).code
        record = msgspec.structs.replace(kept, key=node.key, code=code, run=self._plan.run, is_restored=True)
        record.reasons = [reason for reason in node.reasons if reason != reuse.WILL_BE_RESTORED][:3]
        self._journal.add(record)
        self._plan.made.add(record)
        self._plan.succeeded(node, record)
