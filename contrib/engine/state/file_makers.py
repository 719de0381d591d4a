"""Finding the task that made a file, without reading all of a large journal."""

from contrib.engine.state.entries import Record
from contrib.engine.state.journal import Journal
from contrib.engine.state.journal_index import By, names_in


class FileMakers:
    """The last record that has each name as an output, a sidecar or a folder, as the journal stood when first asked."""

    def __init__(self, journal: Journal, by: By) -> None:
        self._journal, self._by = journal, by
        self._known: dict[str, Record] | None = None
        self._is_whole = False

    def add(self, record: Record) -> None:
        if self._known is not None:
            self._known.update(dict.fromkeys(names_in(record, self._by), record))

    def get(self, name: str) -> Record | None:
        if self._known is None:
            self._is_whole = self._journal.index is None
            records = self._journal.records_in_memory()
            self._known = {name: record for record in records for name in names_in(record, self._by)}
        if name in self._known or self._is_whole:
            return self._known.get(name)
        return self._from_index(name)

    def _from_index(self, name: str) -> Record | None:
        index = self._journal.index
        indexed: Record | None = index.find(self._by, name) if index else None
        if index and indexed is None:
            return None
        latest = self._journal.records.get(indexed.key) if indexed else None
        if latest and name in names_in(latest, self._by):
            return indexed
        # That record has been replaced or forgotten, so an earlier one may be the last to name the file.
        records = self._journal.records.values()
        self._known = {name: record for record in records for name in names_in(record, self._by)}
        self._is_whole = True
        return self._known.get(name)
