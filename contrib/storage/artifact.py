"""A remote target as the engine sees it. The task's process uploads; the driver only makes the upload appear."""

import copy
import json
import os
from collections.abc import Sequence
from typing import Any

from contrib.engine import attempt, stamps
from contrib.engine.artifacts import ABSENT, Artifact, Look
from contrib.engine.journal import Hash, Journal
from contrib.engine.naming import digest_of
from contrib.engine.scratch import scratch_folder
from contrib.errors import UserError
from contrib.storage import catalogue, listing, servers, transfer, urls
from contrib.storage.store import Entry, Missing

FORMAT = 1
"""Of the note that passes from the job to the driver, which may by then be a newer one."""


class RemoteArtifact(Artifact):
    tracked = True
    _local = _published = ""
    _parts: Sequence[str] = ()
    _sum: tuple[list[Entry], Entry] | None = None

    @property
    def is_looked_at_sparingly(self) -> bool:
        return True

    def _entry(self) -> Entry | None:
        return listing.stat(self.name) if attempt.current else catalogue.of(self.name).entry(self.name)

    def exists(self) -> bool:
        return self._entry() is not None

    def expire(self) -> None:
        catalogue.of(self.name).doubt(self.name)

    def look(self, journal: Journal) -> Look:
        entry = self._entry()
        if entry and entry.is_folder:
            try:
                entry = self._summed(catalogue.of(self.name).listed("beneath", self.name, self._files))
            except Missing:
                entry = None
        if entry is None:
            return ABSENT
        # What we uploaded is known by its digest, so that an identical rerun stops the cascade on any server.
        known = journal.hashes.get(self.name)
        is_ours = known and (known.size, known.mtime) == (entry.size, _number(entry.stamp))
        return known.digest if known and is_ours else entry.stamp, entry.modified

    def _files(self) -> list[Entry]:
        return listing.files_in(self.name)

    def _summed(self, files: list[Entry]) -> Entry:
        if self._sum is None or self._sum[0] is not files:
            stamp = stamps.combined({file.location: file.stamp for file in files})
            size, modified = sum(file.size for file in files), sum(file.modified for file in files)
            self._sum = files, Entry(self.name, size, stamp, True, modified)
        return self._sum[1]

    def stage(self, tag: str) -> Any:
        assert attempt.current
        staged = copy.copy(self.target)
        home = attempt.current.cleanup.enter_context(scratch_folder())
        self._local = staged.path = staged.staged_at = os.path.join(home, urls.base_name(self.name))
        if getattr(staged, "directory", False):
            os.mkdir(self._local)
        elif getattr(staged, "marker", False):
            open(self._local, "w").close()
        return staged

    def seal(self, tag: str) -> str | None:
        if not os.path.exists(self._local):
            raise UserError(f"it returned without writing {self.name}. Write to its local_path(), or use its open().")
        if os.path.isdir(self._local):
            files = {path[len(self._local) :]: stamps.hash_file(path) for path, _ in stamps.walk(self._local)}
            content, names = stamps.combined(files), list(files)
        else:
            content, names = stamps.hash_file(self._local), None
        return json.dumps([FORMAT, content, names, transfer.send(self._local, self.name, tag)])

    def publish(self, tag: str, sealed: str, journal: Journal) -> str | None:
        version, content, names, sent = json.loads(sealed)
        if version != FORMAT:
            raise UserError(f"{self.name} was uploaded by another version of greenpipe. Run again.")
        if names is not None:
            self._parts = names
            self._check_replaceable(names, journal)
        transfer.commit(self.name, tag, sent)
        entry, self._published = transfer.existing(self.name), tag
        catalogue.of(self.name).note(self.name, entry)
        entry = self._summed(self._files()) if entry.is_folder else entry
        journal.add(Hash(self.name, entry.size, _number(entry.stamp), 0, content))
        return str(content)

    def _check_replaceable(self, names: list[str], journal: Journal) -> None:
        """A mistyped folder in a shared bucket must not wipe out somebody's data."""
        there = {file.location[len(self.name) :] for file in self._files()} if listing.stat(self.name) else set()
        if (others := there.difference(names)) and self.name not in journal.makers():
            raise UserError(
                f"{self.name} holds {min(others)[1:]}, which no task here made. Remove it, or write elsewhere."
            )

    def discard(self, tag: str) -> None:
        # S3 cannot tell one attempt's unfinished upload from the next one's, and a finished one leaves nothing.
        if not servers.store_for(self.name).is_flat:
            transfer.discard(self.name, tag)
        elif tag != self._published:
            for part in ("", *self._parts):  # MinIO finds an upload only by its whole name
                transfer.discard(self.name + part, tag)


def _number(stamp: str) -> int:
    """A server's stamp, to stand where the journal keeps a local file's time."""
    return int(digest_of(stamp)[:15], 16)
