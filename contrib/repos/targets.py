"""Luigi targets in repos. A task's outputs are committed together, by its driver, once it has succeeded."""

import json
import os
import shutil
from typing import Any

from contrib.digests import digest_of
from contrib.engine.outputs.artifacts import ABSENT, Look
from contrib.engine.state.journal import Journal
from contrib.engine.worker import attempt
from contrib.errors import UserError
from contrib.repos import parcels, sharing, views
from contrib.repos.addresses import Address
from contrib.repos.objects import Entry
from contrib.repos.propagation import work_folder
from contrib.repos.trees import EMPTY
from contrib.storage import catalogue
from contrib.storage.artifact import RemoteArtifact
from contrib.storage.targets import RemoteTarget

FORMAT = 1
"""The version of the note that `seal` passes from the job to the driver."""
_arrived: dict[str, list["RepoArtifact"]] = {}
"""For each attempt, the outputs that are ready. They are committed together when the last one arrives."""


class RepoTarget(RemoteTarget):
    def __init__(self, url: str) -> None:
        views.hide_store()  # a pool that the task starts later cannot do it
        address = Address.of_file(url)
        super().__init__("/".join((f"repo://{address.repo}@{address.ref}", *address.parts)))

    @property
    def commit(self) -> str:
        """The id of the commit that this run reads it from."""
        return views.commit_of(self.path)

    def artifact(self, *, external: bool) -> "RepoArtifact":
        return RepoArtifact(self.path, self)

    def exists(self) -> bool:
        return super().exists() if self.staged_at else views.entry_at(self.path) is not None


class RepoArtifact(RemoteArtifact):
    """Its stamp is its content's digest, so a new commit reruns only the readers of what changed."""

    _staged_at = ""

    @property
    def is_looked_at_sparingly(self) -> bool:
        return False

    def exists(self) -> bool:
        return views.entry_at(self.name) is not None

    def expire(self) -> None:
        pass

    def look(self, journal: Journal) -> Look:
        return (entry.stamp, None) if (entry := views.entry_at(self.name)) else ABSENT

    def _parcel(self, tag: str) -> tuple[str, str]:
        folder = work_folder(views.store(), f"attempt-{tag}")
        return os.path.join(folder, digest_of(self.name)), folder

    def stage(self, tag: str) -> Any:
        staged = super().stage(tag)
        self._staged_at = staged.staged_at
        return staged

    def seal(self, tag: str) -> str | None:
        assert attempt.current
        if not os.path.exists(self._staged_at):
            raise UserError(f"it returned without writing {self.name}. Write to its local_path(), or use its open().")
        parcel, folder = self._parcel(tag)
        sharing.make_folder(folder, views.store())
        entry = parcels.pack(self._staged_at, parcel, folder, views.store())
        if entry == EMPTY:
            raise UserError(f"it wrote nothing in {self.name}, and a repo holds no empty folders.")
        order = attempt.current.order
        return json.dumps([FORMAT, entry.stamp, sum(name.startswith("repo://") for name in order.outputs), order.key])

    def publish_sidecars(self, tag: str, sealed: str, is_taken: object) -> None:
        """A commit holds declared outputs only."""

    def publish(self, tag: str, sealed: str, journal: Journal) -> str | None:
        version, stamp, outputs, key = json.loads(sealed)
        if version != FORMAT:
            raise UserError(f"{self.name} was made by another version of greenpipe. Run again.")
        _arrived.setdefault(tag, []).append(self)
        if len(_arrived[tag]) == outputs:
            db, together = views.database(), _arrived.pop(tag)
            with db.holding_objects():
                made = {item.name: parcels.unpack(db, *item._parcel(tag)) for item in together}
                for item in together:
                    item._check_ours(made[item.name], journal)
                views.write(made, f"From {key}")
            for item in together:
                catalogue.of(item.name).doubt(item.name)
        return str(stamp)

    def _check_ours(self, new: Entry, journal: Journal) -> None:
        """A mistyped output must not take a folder of somebody's data off the branch."""
        old = views.entry_at(self.name)
        if old and old.is_folder and old != new and self.name not in journal.makers():
            for parts, _, now in views.database().trees.differences(old, new):
                if parts and not now:
                    raise UserError(f"{self.name} holds {'/'.join(parts)}, which no task here made. Write elsewhere.")

    def discard(self, tag: str) -> None:
        _arrived.pop(tag, None)
        shutil.rmtree(self._parcel(tag)[1], ignore_errors=True)
