"""Keeping a result as it is replaced, and putting an earlier one back."""

import contextlib
import errno
import os

import luigi
import msgspec

from contrib.engine.base import overrides, pinned_files
from contrib.engine.observing.messages import Observation
from contrib.engine.outputs.artifacts import InPlaceArtifact, LocalArtifact
from contrib.engine.planning import reuse
from contrib.engine.planning.graph import Node
from contrib.engine.planning.plan import Plan
from contrib.engine.planning.tracked_task import TrackedTask
from contrib.engine.state import leftovers, stamps
from contrib.engine.state.entries import Record, Stamped
from contrib.engine.state.kept_store import files_of
from contrib.engine.state.shared_store import DAMAGE
from contrib.engine.tracking import uses
from contrib.engine.worker import memoise
from contrib.files import make_parent, remove_path

_LACK_OF_SPACE = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def is_reusable(node: Node, record: Record, seen: Observation) -> bool:
    """Say whether the files are all that the task did. Restoring them would not restore any other effect."""
    if seen.obstacle or seen.escaped or seen.used_network or seen.moved_files or seen.removed_files:
        return False
    if record.effect or record.yields or not reuse.has_only_plain_outputs(node):
        return False
    sidecars = dict(record.sidecars)
    return all(name in sidecars for name in seen.written)


def local_file(name: str) -> LocalArtifact:
    return LocalArtifact(luigi.LocalTarget(name), external=False)


def _stamp_as(name: str, path: str) -> str | None:
    """Return the stamp that a file or folder would have under another name."""
    if not os.path.isdir(path):
        return stamps.hash_file(path) if os.path.isfile(path) else None
    folders: list[str] = []
    found = {file: stamps.hash_file(file) for file, _ in stamps.walk(path, folders)}
    found.update(dict.fromkeys(folders, "folder"))
    return stamps.combined({name + file.removeprefix(path): stamp for file, stamp in found.items()})


class Restorer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._store, self._journal = plan, plan.kept, plan.journal
        self._erased: set[str] = set()

    def _stamp(self, name: str) -> str | None:
        return local_file(name).look(self._journal)[0]

    # Keeping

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
            elif not os.path.islink(name) and self._stamp(name) == stamp:
                places[name] = name
            else:
                return
        used = [self._journal.uses[identity] for identity in old.uses if identity in self._journal.uses]
        self._store.add(old, used, places)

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

    def gives_way(self, failure: str) -> bool:
        """If a task has failed for lack of space, remove the kept results. Return whether there were any."""
        if not any(text in failure for text in _LACK_OF_SPACE) or not self._store.size:
            return False
        self._store.empty()
        return True

    # Restoring

    def restore(self, node: Node) -> bool:
        """Put an earlier result back if there is one, and if it is whole. Return whether that was done."""
        while found := reuse.find(self._plan, node):
            wanted = [*found.record.outputs, *found.record.sidecars]
            needed = [(name, stamp) for name, stamp in wanted if self._stamp(name) != stamp]
            if any(self._holds_more_than_a_result(node, name) for name, _ in needed):
                return False
            with contextlib.suppress(*DAMAGE), contextlib.ExitStack() as cleanup:
                sources = {file[0]: self._fetch(found, file, cleanup) for file in needed if file[1]}
                self._put_back(node, found, needed, sources)
                return True
            if found.shared_at and self._plan.shared:
                self._plan.shared.pass_over(found.shared_at)
            else:
                self._store.drop(found.record)
        return False

    def _fetch(self, found: reuse.EarlierResult, file: Stamped, cleanup: contextlib.ExitStack) -> str:
        """Return a path at which a file of the result lies, checked against its digest."""
        name, stamp = file
        if found.shared_at and self._plan.shared:
            staging = leftovers.staging_folder(name, f"{self._plan.run}-shared")
            cleanup.callback(remove_path, staging)
            path = self._plan.shared.extract(found.shared_at, files_of(found.record).index(file), staging)
        else:
            path = self._store.path_of(name, stamp)
        if _stamp_as(name, path) != stamp:
            remove_path(path)
            raise ValueError(f"{name} is damaged")
        return path

    def _holds_more_than_a_result(self, node: Node, name: str) -> bool:
        """Say whether restoring could replace other people's files or a protected output. If so, the task runs."""
        own = next((artifact for artifact in node.outputs if artifact.name == name), None)
        if own is None and self._plan.graph.is_declared(name):
            return True
        if not os.path.lexists(name):
            return False
        old = self._last_result(node)
        if old is None or old.holds_moved_files or (own and own.protected) or os.path.islink(name):
            return True
        is_replaceable_file = own is not None and not os.path.isdir(name)
        return not is_replaceable_file and (name, self._stamp(name)) not in files_of(old)

    def _put_back(self, node: Node, found: reuse.EarlierResult, needed: list[Stamped], sources: dict[str, str]) -> None:
        kept, old = found.record, self._last_result(node)
        has_folder_in_place = any(os.path.isdir(name) for name, stamp in kept.outputs if (name, stamp) not in needed)
        if not has_folder_in_place:  # keeping would move that folder away
            self.keep_last_result(node, is_set_aside=False)
        for name, stamp in old.sidecars if old else []:
            if name not in dict(kept.sidecars) and self._stamp(name) == stamp:
                remove_path(name)
        for name, _ in needed:
            self._replace(name, sources.get(name))
        for artifact in node.outputs:
            assert isinstance(artifact, LocalArtifact)
            artifact.expire()
            if artifact.protected and artifact.name in sources:
                artifact.set_writable(False)
        if not found.shared_at:
            self._store.drop(kept)
        assert isinstance(node.task, TrackedTask)
        node.task.on_restored()
        self._record(node, found)

    def _replace(self, name: str, source: str | None) -> None:
        is_folder = os.path.isdir(name) or os.path.isdir(source or name)
        if is_folder or source is None:
            remove_path(name)
        if source:
            make_parent(name)
            os.replace(source, name)
        pinned_files.release(name, folder=is_folder)
        self._plan.uses.forget([name, name + "/"] if is_folder else [name])

    def _record(self, node: Node, found: reuse.EarlierResult) -> None:
        for entry in found.uses:
            if entry.id not in self._journal.uses:
                self._journal.add(entry)
        kept = found.record
        record = msgspec.structs.replace(
            self._plan.new_record(node, kept.inputs, kept.outputs, kept.usage),
            facts=kept.facts,
            reads=kept.reads,
            scripts=kept.scripts,
            uses=[entry.id for entry in found.uses],
            borrowed=kept.borrowed,
            sidecars=kept.sidecars,
            announced=kept.announced,
            commands=kept.commands,
            accepted=kept.accepted,
            overrides=overrides.shown(),
            reasons=[reason for reason in node.reasons if reason != reuse.WILL_BE_RESTORED][:3],
            is_observed=True,
            is_reusable=True,
            is_restored=True,
        )
        self._keep_memoised_items(node, record)
        self._journal.add(record)
        self._plan.made.add(record)
        self._plan.succeeded(node, record)

    def _keep_memoised_items(self, node: Node, restored: Record) -> None:
        """The items of the replaced result stay valid as long as the code that they used is unchanged."""
        old = node.record
        if old is None or any(use.kind in uses.CODE for use in self._plan.uses.changed(old)):
            return
        if memoise.hand_on(memoise.table_path(self._journal.folder, node.key), old.run, restored.run):
            code = [use for use in uses.of_record(self._journal, old) if use.kind in uses.CODE]
            restored.uses = uses.store(self._journal, list({*uses.of_record(self._journal, restored), *code}))
