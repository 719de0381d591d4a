"""Opening a ROOT file through uproot, and finding its TTree or RNTuple."""

import gc
import queue
from typing import Any

import uproot
from uproot.source.chunk import Chunk, Source

from contrib.errors import UserError, did_you_mean
from contrib.query.files import Bytes, NoTable, Table
from contrib.query.ntuples import NTuple
from contrib.query.trees import Tree


def _source_class(data: Bytes) -> type:
    class Ranges(Source):  # type: ignore[misc]
        """Unlike uproot's own sources, this starts no thread and maps nothing into memory."""

        closed = False

        def __init__(self, file_path: str, **options: Any) -> None:
            super().__init__()
            self._file_path, self._num_bytes = data.location, data.size

        def __enter__(self) -> "Ranges":
            return self

        def __exit__(self, *_: object) -> None:
            pass

        def chunk(self, start: int, stop: int) -> Chunk:
            return self._chunk(start, stop, data.read(start, stop))

        def _chunk(self, start: int, stop: int, found: bytes) -> Chunk:
            return Chunk(self, start, stop, uproot.source.futures.TrivialFuture(found))

        def chunks(self, ranges: list[tuple[int, int]], notifications: queue.Queue[Chunk]) -> list[Chunk]:
            chunks = [self._chunk(*span, found) for span, found in zip(ranges, data.read_all(ranges), strict=True)]
            for chunk in chunks:
                notifications.put(chunk)
            return chunks

    return Ranges


def open_root(data: Bytes, tree: str | None) -> Table:
    file = data.location
    # An absolute name that uproot cannot mistake for "file.root:tree"; the handler ignores it.
    opened = uproot.ReadOnlyFile("/file", handler=_source_class(data), array_cache=None)
    if opened.fEND > data.size:
        raise UserError(f"{file}: the file is truncated: it has {data.size:,} of its {opened.fEND:,} bytes.")
    directory = opened.root_directory
    kinds = ["TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"]
    trees = list(dict.fromkeys(directory.keys(filter_classname=kinds, cycle=False)))
    if not trees:
        raise NoTable(f"{file}: the file holds no TTree or RNTuple.")
    if not tree:
        # NanoAOD and xAOD keep their bookkeeping in further trees.
        events = [name for name in trees if name in ("Events", "CollectionTree")]
        if len(events if len(trees) > 1 else trees) != 1:
            raise UserError(f"{file}: the file holds several trees. Name one of: {', '.join(trees)}.")
        tree = (events or trees)[0]
    tree = tree.strip("/")
    if (name := tree.partition(";")[0]) not in trees:
        near = [other for other in trees if other.endswith(f"/{name}")]
        advice = f" Did you mean {near[0]!r}?" if len(near) == 1 else did_you_mean(name, trees)
        raise UserError(f"{file}: no tree {tree!r}." + (advice or f" It holds: {', '.join(trees)}."))
    # A NanoAOD tree has very many objects and no garbage, yet the collector would take a third of the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        found = directory[tree]
    finally:
        if collecting:
            gc.enable()
    return Tree(found, data, tree) if isinstance(found, uproot.TTree) else NTuple(found, data, tree)
