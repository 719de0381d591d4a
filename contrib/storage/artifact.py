"""A remote target as the engine sees it. The task's process uploads; the driver only makes the upload appear."""

import contextlib
import copy
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from contrib.digests import digest_of
from contrib.engine.base.masking import masked_urls
from contrib.engine.outputs.artifacts import ABSENT, Artifact, Look
from contrib.engine.state import stamps
from contrib.engine.state.entries import Hash
from contrib.engine.state.journal import Journal
from contrib.engine.worker import attempt
from contrib.errors import UserError
from contrib.storage import catalogue, copies, listing, servers, transfer, urls
from contrib.storage.store import Entry, Hidden, Missing, Unfinished

FORMAT = 1


class _Note(NamedTuple):
    """What passes from the job to the driver, which may by then be a newer one."""

    content: str
    names: list[str] | None
    """The names of a folder's files, or None for a single file."""
    sent: Any
    sidecars: dict[str, Any]


class RemoteArtifact(Artifact):
    tracked = True

    def __init__(self, url: str, target: Any, *, external: bool = False) -> None:
        super().__init__(masked_urls(url) if urls.is_web(url) else url, target)  # the journal holds no signature
        self._url, self._external = url, external
        self._local = self._published = ""
        self._parts: list[str] = []
        self._sum: tuple[list[Entry], Entry] | None = None
        if urls.is_web(url):
            catalogue.expect(url)

    @property
    def is_looked_at_sparingly(self) -> bool:
        return True

    def exists(self) -> bool:
        if not attempt.current:
            return self._entry() is not None
        with self._hidden_output_as_absent():
            return bool(self.target.exists())
        return False

    def _hidden_output_as_absent(self) -> contextlib.AbstractContextManager[None]:
        """A user who may only get and put files is refused when asking about one that is still to be made."""
        return contextlib.nullcontext() if self._external else contextlib.suppress(Hidden)

    def expire(self) -> None:
        catalogue.of(self._url).doubt(self._url)

    def _entry(self) -> Entry | None:
        """An unfinished folder is an output still to be made, or an input that cannot be used."""
        known = catalogue.of(self._url)
        entry = None
        with self._hidden_output_as_absent():
            entry = known.entry(self._url)
        if entry is None or not entry.is_folder:
            return entry
        try:
            return self._summed(known.listed(self._url, "beneath", lambda: listing.files_in(self._url)))
        except Missing:
            return None
        except Unfinished:
            if self._external:
                raise
            return None

    def _summed(self, files: list[Entry]) -> Entry:
        if self._sum is None or self._sum[0] is not files:
            stamp = stamps.combined({file.location: file.stamp for file in files})
            size, modified = sum(file.size for file in files), sum(file.modified for file in files)
            self._sum = files, Entry(self._url, size, stamp, True, modified)
        return self._sum[1]

    def look(self, journal: Journal) -> Look:
        if (entry := self._entry()) is None:
            return ABSENT
        # What we uploaded is known by its digest, so that an identical rerun stops the cascade on any server.
        if content := _content_if_ours(entry, journal):
            return content, None
        return digest_of([self._url, entry.stamp]), entry.modified  # many files share a size and a second

    def stage(self, tag: str) -> Any:
        assert attempt.current
        staged = copy.copy(self.target)
        self._local = staged.path = staged.staged_at = copies.of(attempt.current).to_write(self._url)
        if getattr(staged, "directory", False):
            os.mkdir(self._local)
        elif getattr(staged, "marker", False):
            open(self._local, "w").close()
        return staged

    def seal(self, tag: str) -> str | None:
        if not os.path.exists(self._local):
            if self.optional:
                return None
            raise UserError(f"it returned without writing {self._url}. Write to its local_path(), or use its open().")
        with ThreadPoolExecutor(1) as beside:
            hashed = beside.submit(_contents, self._local)
            sent = transfer.send(self._local, self._url, tag)
            return json.dumps([FORMAT, *_Note(*hashed.result(), sent, self._send_sidecars(tag))])

    def _send_sidecars(self, tag: str) -> dict[str, Any]:
        """Beside a.bam, a tool may leave a.bam.bai or a.bai. Files of other names stay off the server."""
        assert attempt.current
        (home, own), sent = os.path.split(self._local), {}
        for name in os.listdir(home):
            path, url = f"{home}/{name}", f"{self._url.rpartition('/')[0]}/{name}"
            is_sidecar = name.startswith(os.path.splitext(own)[0] + ".") and url not in attempt.current.order.outputs
            if is_sidecar and os.path.isfile(path):
                sent[url] = transfer.send(path, url, tag)
                os.unlink(path)  # it may fit another output's name too
        return sent

    def _note(self, sealed: str) -> _Note:
        version, *fields = json.loads(sealed)
        if version != FORMAT:
            raise UserError(f"{self._url} was uploaded by another version of greenpipe. Run again.")
        return _Note(*fields)

    def publish_sidecars(self, tag: str, sealed: str, is_taken: Callable[[str], bool]) -> None:
        for url, sent in self._note(sealed).sidecars.items():
            if not is_taken(url):
                transfer.commit(url, tag, sent)
                catalogue.of(url).doubt(url)
            transfer.discard(url, tag)

    def publish(self, tag: str, sealed: str, journal: Journal) -> str | None:
        note = self._note(sealed)
        if note.names is not None:
            self._parts = note.names
            self._check_replaceable(note.names, journal)
        entry = transfer.commit(self._url, tag, note.sent) or transfer.existing(self._url)
        self._published = tag
        catalogue.of(self._url).note(self._url, entry)
        entry = self._summed(listing.files_in(self._url)) if entry.is_folder else entry
        journal.add(Hash(self._url, entry.size, _number(entry.stamp), 0, note.content))
        return note.content

    def _check_replaceable(self, names: list[str], journal: Journal) -> None:
        """A mistyped folder in a shared bucket, or a file that somebody has added to ours, must not be wiped out."""
        there = listing.stat(self._url)
        if not there or not there.is_folder:
            return
        with contextlib.suppress(Unfinished):  # the run that left it so had checked
            files = listing.files_in(self._url)
            others = {file.location[len(self._url) :] for file in files}.difference(names)
            if others and not _content_if_ours(self._summed(files), journal):
                raise UserError(
                    f"{self._url} is not as a task here left it, and replacing it would lose {min(others)[1:]}. "
                    "Move or remove that, or write elsewhere."
                )

    def discard(self, tag: str) -> None:
        # S3 cannot tell one attempt's unfinished upload from the next one's, and a finished one leaves nothing.
        if not servers.store_for(self._url).is_flat:
            transfer.discard(self._url, tag)
        elif tag != self._published:
            for part in ("", *self._parts):  # MinIO finds an upload only by its whole name
                transfer.discard(self._url + part, tag)


def _contents(path: str) -> tuple[str, list[str] | None]:
    if not os.path.isdir(path):
        return stamps.hash_file(path), None
    files = {file[len(path) :]: stamps.hash_file(file) for file, _ in stamps.walk(path)}
    return stamps.combined(files), list(files)


def _content_if_ours(entry: Entry, journal: Journal) -> str | None:
    known = journal.hashes.get(entry.location)
    return known.digest if known and (known.size, known.mtime) == (entry.size, _number(entry.stamp)) else None


def _number(stamp: str) -> int:
    """Return a server's stamp, to stand where the journal keeps a local file's time."""
    return int(digest_of(stamp)[:15], 16)
