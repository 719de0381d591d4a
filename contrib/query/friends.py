"""A table with its friends: other tables that hold more columns for the same events."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence

from contrib.errors import UserError
from contrib.query.arrays import Buffers
from contrib.query.files import Table
from contrib.query.schema import MEMBER, Kind, Schema, Unreadable


class WithFriends(Table):
    """A friend's column is `friend.name`. It is also plain `name`, unless an earlier table has one, as in ROOT."""

    def __init__(self, main: Table, friends: Mapping[str, Table]) -> None:
        self.file, self.tree, self.entries, self._main = main.file, main.tree, main.entries, main
        self.slow_to_read = main.slow_to_read
        self._homes = {name: (main, name) for name in main.schema}
        aliases = dict(main.schema.aliases)
        for title, friend in friends.items():
            if friend.entries != main.entries:
                counts = f"has {friend.entries:,} events, and {main.file} has {main.entries:,}"
                raise UserError(f"{friend.file}: the friend {title} {counts}. They must be the same events.")
            for name in friend.schema:
                full = f"{title}.{name}"
                if full in self._homes:
                    raise UserError(f"{friend.file}: there is already a branch {full}. Give the friend another name.")
                if name in self._homes or name in aliases:
                    self._homes[full] = friend, name
                else:
                    self._homes[name] = friend, name
                    aliases[full] = name
        self._names = {home: name for name, home in self._homes.items()}
        self.schema = Schema(self._homes, self._describe, self.file, aliases)

    def _home(self, name: str) -> tuple[Table, str]:
        branch, path = self.schema.locate(name)
        table, own = self._homes.get(branch, (self._main, branch))
        return table, MEMBER.join([own, *path])

    def _describe(self, name: str) -> Kind:
        table, own = self._home(name)
        kind = table.schema.kind(own)
        if isinstance(kind, Unreadable) or not kind.counter:
            return kind
        return kind._replace(counter=self._names.get((table, kind.counter), ""))

    def _boundaries(self) -> Iterable[int]:
        return self._main._boundaries()

    def row_bytes(self, name: str) -> float:
        table, own = self._home(name)
        return table.row_bytes(own)

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        wanted: dict[Table, dict[str, str]] = collections.defaultdict(dict)
        for name in names:
            table, own = self._home(name)
            wanted[table][own] = name
        streams = [table.read(list(columns), start, stop, step) for table, columns in wanted.items()]
        for chunks in zip(*streams, strict=True):
            joined: dict[str, Buffers] = {}
            for columns, chunk in zip(wanted.values(), chunks, strict=True):
                joined |= {columns[own]: buffers for own, buffers in chunk.items()}
            yield joined
