"""Folders as Merkle trees. A large folder is split by its names' hashes, so that one change rewrites little."""

import functools
import zlib
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from blake3 import blake3

from contrib.errors import UserError
from contrib.repos.addresses import Parts, joined
from contrib.repos.objects import Entry, Objects

_LEAF_NAMES = 256
_BITS = 6
_LEVELS = 32 // _BITS


class _Shard(msgspec.Struct, array_like=True, gc=False):
    digest: bytes
    size: int
    names: int


class Node(msgspec.Struct, array_like=True, gc=False):
    """Entries or shards, never both. A set of entries has one form, so equal folders have equal digests."""

    entries: dict[str, Entry] = {}
    shards: dict[int, _Shard] = {}


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Node).decode
EMPTY = Entry(blake3(_encode(Node())).digest(), 0, True)
Changes = Mapping[str, Entry | None]
Draft = dict[str, "Entry | Draft"]
"""A folder that is not stored yet."""


def _shard_of(name: str, level: int) -> int:
    return (zlib.crc32(name.encode()) >> _BITS * level) % (1 << _BITS)


def _both(parts: Parts) -> UserError:
    return UserError(f"{joined(parts)} would be both a file and a folder.")


def folder_in(draft: Draft, parts: Parts) -> Draft:
    for depth, name in enumerate(parts, 1):
        inner = draft.setdefault(name, {})
        if not isinstance(inner, dict):
            raise _both(parts[:depth])
        draft = inner
    return draft


class Trees:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self.node = functools.lru_cache(4096)(self.read_node)

    def read_node(self, digest: bytes) -> Node:
        return Node() if digest == EMPTY.digest else _decode(self._objects.small(digest))

    def _all(self, node: Node) -> dict[str, Entry]:
        entries = dict(node.entries)
        for shard in node.shards.values():
            entries.update(self._all(self.node(shard.digest)))
        return entries

    def children(self, folder: Entry) -> dict[str, Entry]:
        entries = self._all(self.node(folder.digest))
        return {name: entries[name] for name in sorted(entries)}

    def child(self, folder: Entry, name: str) -> Entry | None:
        node, level = self.node(folder.digest), 0
        while shard := node.shards.get(_shard_of(name, level)):
            node, level = self.node(shard.digest), level + 1
        return node.entries.get(name)

    def find(self, root: Entry, parts: Parts) -> Entry | None:
        found: Entry | None = root
        for name in parts:
            found = self.child(found, name) if found and found.is_folder else None
        return found

    def files(self, entry: Entry, parts: Parts = ()) -> Iterator[tuple[Parts, Entry]]:
        if not entry.is_folder:
            yield parts, entry
            return
        for name, inner in self.children(entry).items():
            yield from self.files(inner, (*parts, name))

    def _unshared(self, old: bytes, new: bytes) -> tuple[dict[str, Entry], dict[str, Entry]]:
        """Return the entries of two folders, without those of the shards that both have."""
        first, second = self.node(old), self.node(new)
        if not (first.shards and second.shards):
            return self._all(first), self._all(second)
        before: dict[str, Entry] = {}
        after: dict[str, Entry] = {}
        for index in first.shards.keys() | second.shards.keys():
            left, right = (node.shards.get(index, EMPTY).digest for node in (first, second))
            if left != right:
                was, now = self._unshared(left, right)
                before |= was
                after |= now
        return before, after

    def differences(
        self, old: Entry | None, new: Entry | None, parts: Parts = (), *, shallow: bool = False
    ) -> Iterator[tuple[Parts, Entry | None, Entry | None]]:
        """Yield each file that was added, removed or changed; with `shallow`, each file or folder at the top."""
        if old == new:
            return
        if shallow and parts:
            yield parts, old, new
            return
        files = [entry if entry and not entry.is_folder else None for entry in (old, new)]
        if any(files):
            yield parts, files[0], files[1]
        before, after = self._unshared(
            *(entry.digest if entry and entry.is_folder else EMPTY.digest for entry in (old, new))
        )
        for name in sorted(before.keys() | after.keys()):
            yield from self.differences(before.get(name), after.get(name), (*parts, name), shallow=shallow)

    # Making trees

    def _changed(self, node: Node, changes: Changes, level: int) -> _Shard:
        if not node.shards:
            entries = {name: entry for name, entry in {**node.entries, **changes}.items() if entry}
            if len(entries) <= _LEAF_NAMES or level == _LEVELS:
                leaf = Node({name: entries[name] for name in sorted(entries)})
                size = sum(entry.size for entry in entries.values())
                return _Shard(self._objects.add_small(_encode(leaf)) if entries else EMPTY.digest, size, len(entries))
            changes = entries
        grouped: dict[int, dict[str, Entry | None]] = {}
        for name, entry in changes.items():
            grouped.setdefault(_shard_of(name, level), {})[name] = entry
        shards = dict(node.shards)
        for index, group in grouped.items():
            shards[index] = self._changed(self.node(shards.get(index, EMPTY).digest), group, level + 1)
        split = Node({}, {index: shards[index] for index in sorted(shards) if shards[index].names})
        names = sum(shard.names for shard in shards.values())
        if names <= _LEAF_NAMES:
            return self._changed(Node(), self._all(split), level)
        return _Shard(self._objects.add_small(_encode(split)), sum(shard.size for shard in shards.values()), names)

    def changed(self, folder: Entry, changes: Changes) -> Entry:
        """Return the folder with these entries set. None, or an empty folder, removes one."""
        kept = {name: None if entry is None or entry == EMPTY else entry for name, entry in changes.items()}
        shard = self._changed(self.node(folder.digest), kept, 0)
        return Entry(shard.digest, shard.size, True)

    def stored(self, draft: Draft) -> Entry:
        entries = {name: self.stored(item) if isinstance(item, dict) else item for name, item in draft.items()}
        return self.changed(EMPTY, entries)

    def replaced(self, root: Entry, parts: Parts, entry: Entry | None, depth: int = 0) -> Entry:
        """Return the tree with `entry`, or nothing, in place of whatever lay at that path."""
        if depth == len(parts):
            if entry and not entry.is_folder and not parts:
                raise _both(parts)
            return entry or EMPTY
        if not root.is_folder:
            raise _both(parts[:depth])
        inner = self.replaced(self.child(root, parts[depth]) or EMPTY, parts, entry, depth + 1)
        return self.changed(root, {parts[depth]: inner})

    def overlaid(self, old: Entry | None, new: Entry, *, append: bool, parts: Parts = ()) -> Entry:
        """Return the files of both trees. Where both have one, the new replaces the old or is appended to it."""
        if old is None or (old == EMPTY and new.is_folder):
            return new
        if old.is_folder != new.is_folder:
            raise _both(parts)
        if not new.is_folder:
            return self._objects.concatenate(old, new) if append else new
        changes = {
            name: self.overlaid(self.child(old, name), entry, append=append, parts=(*parts, name))
            for name, entry in self.children(new).items()
        }
        return self.changed(old, changes)

    def merged(self, trees: Sequence[tuple[str, Entry]], parts: Parts = (), *, join_files: bool) -> Entry:
        """Return one tree with the files of all these. Each comes with the name of the datum that made it."""
        if len(trees) == 1:
            return trees[0][1]
        file_makers = [maker for maker, entry in trees if not entry.is_folder]
        folder_makers = [maker for maker, entry in trees if entry.is_folder]
        if file_makers and folder_makers:
            makers = f"{file_makers[0]} and {folder_makers[0]}"
            raise UserError(f"the datums {makers} both wrote {joined(parts)}, as a file and as a folder")
        if file_makers and not join_files:
            advice = "To join such files, put `merge_outputs: true` in the spec"
            raise UserError(f"the datums {file_makers[0]} and {file_makers[1]} both wrote {joined(parts)}. {advice}")
        if file_makers:
            return self._objects.concatenate(*(entry for _, entry in trees))
        by_name: dict[str, list[tuple[str, Entry]]] = {}
        for maker, entry in trees:
            for name, inner in self._all(self.node(entry.digest)).items():
                by_name.setdefault(name, []).append((maker, inner))
        merged = {name: self.merged(group, (*parts, name), join_files=join_files) for name, group in by_name.items()}
        return self.changed(EMPTY, merged)
