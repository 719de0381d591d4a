"""RNTuples, read page by page: a cluster can be far larger than a chunk."""

import bisect
import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import uproot
from uproot.models.RNTuple import _page_num_toread
from uproot.source.chunk import Chunk
from uproot.source.cursor import Cursor
from xxhash import xxh3_64_intdigest

from contrib.query.arrays import OFFSET, Array, Buffers, buffers_of, column_of_form, field_of_form, offsets_of
from contrib.query.files import Bytes, Table
from contrib.query.schema import Column, Schema

_Spans: TypeAlias = tuple[tuple[int, int, int], ...]
"""Some of a column's elements: a cluster, the first within it, and the one after the last."""


def _read_page(data: Bytes, ntuple: Any, into: Array, cluster: int, column: int, number: int, kind: Any) -> None:
    """uproot's own `read_page` ignores the page's checksum, and copies the page three times."""
    page = ntuple.page_link_list[cluster][column].pages[number]
    start, length = page.locator.offset, page.locator.num_bytes
    stored = np.frombuffer(data.read(start, start + length + 8 * page.has_checksum), np.uint8)
    raw, size = stored[:length], _page_num_toread(len(into), kind) * kind.dtype_toread.itemsize
    if page.has_checksum and xxh3_64_intdigest(raw.data) != int.from_bytes(stored[length:].tobytes(), "little"):
        raise ValueError("a page's checksum does not match")
    if length < size:
        raw = uproot.compression.decompress(Chunk.wrap(ntuple.file.source, raw), Cursor(0), {}, length, size).raw_data
    if not kind.split or not size:
        into.view(np.uint8)[:size] = raw[:size]
        ntuple.deserialize_page_decompressed_buffer(into, kind)
        return
    # A split page holds every first byte, then every second one. An offset's higher bytes are nearly all 0.
    planes, numbers = raw.reshape(into.itemsize, -1), into.view(f"<u{into.itemsize}")
    planes, first = planes[: 1 + max(np.flatnonzero(planes[:, 1:].max(axis=1, initial=0)), default=0)], planes[:, 0]
    numbers[:] = planes[-1]
    for plane in planes[-2::-1]:
        numbers <<= 8
        numbers |= plane
    numbers[:1].view(np.uint8)[:] = first


class _Pages:
    """Reads one stored column forwards."""

    def __init__(self, ntuple: Any, column: int) -> None:
        self._ntuple, self._column, self._kind = ntuple, column, ntuple.get_field_metadata(column)
        self.is_index = self._kind.dtype_byte in uproot.const.rntuple_index_types
        self._last: tuple[object, Any] = (None, None)
        self._lists: tuple[_Spans, Any] = ((), None)

    def _page(self, cluster: int, number: int, length: int) -> Array:
        if self._last[0] != (cluster, number):
            self._last = (cluster, number), np.empty(length, self._kind.dtype)
            self._ntuple.read_page(self._last[1], cluster, self._column, number, self._kind)
            self._ntuple.post_process(self._last[1], self._kind)
        page: Array = self._last[1]
        return page

    def _pieces(self, cluster: int, start: int, stop: int) -> Iterator[Array]:
        pages = self._ntuple.page_link_list[cluster][self._column].pages
        edges = list(itertools.accumulate((page.num_elements for page in pages), initial=0))
        for number in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
            low, high = edges[number : number + 2]
            yield self._page(cluster, number, high - low)[max(start - low, 0) : stop - low]

    def numbers(self, spans: _Spans, dtype: str) -> Array:
        pieces = [piece for span in spans if span[1] < span[2] for piece in self._pieces(*span)]
        return np.concatenate(pieces, dtype=dtype, casting="unsafe") if pieces else np.empty(0, dtype)

    def lists(self, spans: _Spans) -> tuple[Array, _Spans]:
        """The offsets of these lists, and where their elements are. A cluster stores where each of its lists ends."""
        if self._lists[0] != spans or self._lists[1] is None:
            counts, inner = list[Array]([np.empty(0, OFFSET)]), []
            for cluster, start, stop in (span for span in spans if span[1] < span[2]):
                pieces = [np.zeros(int(not start), np.int64), *self._pieces(cluster, max(start - 1, 0), stop)]
                edges = np.concatenate(pieces, dtype=np.int64, casting="unsafe")
                counts.append(np.diff(edges.astype(OFFSET)))
                if counts[-1].min() < 0:
                    raise ValueError("a column's offsets are out of order")
                inner.append((cluster, int(edges[0]), int(edges[-1])))
            self._lists = spans, (offsets_of(np.concatenate(counts), OFFSET), tuple(inner))
        found: tuple[Array, _Spans] = self._lists[1]
        return found


def _link_fields(ntuple: Any) -> None:
    """uproot finds each field's members by looking at every field, which takes seconds for a NanoAOD."""
    members: dict[int, list[Any]] = {field.field_id: [] for field in ntuple.all_fields}
    for field in reversed(ntuple.all_fields):  # a field comes after the one that holds it
        field._fields = members[field.field_id]
        if not field.top_level:
            members[field.record.parent_field_id][:0] = field.fields if field.is_anonymous else [field]


class NTuple(Table):
    def __init__(self, ntuple: Any, data: Bytes, name: str) -> None:
        self.file, self.tree, self.entries, self._ntuple = data.location, name, int(ntuple.num_entries), ntuple
        _link_fields(ntuple)
        self.schema = Schema(ntuple.keys(), self._describe, self.file)
        self._forms: dict[str, Any] = {}
        ntuple.read_page = functools.partial(_read_page, data, ntuple)

    def _describe(self, name: str) -> Column | None:
        form, path = self._ntuple[name].to_akform()
        self._forms[name] = functools.reduce(field_of_form, path, form)
        return column_of_form(self._forms[name])

    def _boundaries(self) -> Iterable[int]:
        return (cluster.num_first_entry for cluster in self._ntuple.cluster_summaries)

    def row_bytes(self, name: str) -> float:
        column = self.schema.require(name)
        if (stored := self._stored(name)) is None:
            count = math.prod(size or 2 for size in column.dims) * self.entries
        else:
            count = sum(page.num_elements for pages in self._ntuple.page_link_list for page in pages[stored[-1]].pages)
        return float(np.dtype(column.dtype).itemsize * count / max(1, self.entries) + 4 * column.dims.count(None))

    def _stored(self, name: str) -> list[int] | None:
        """The columns of a field's offsets and numbers. None if it is optional, added later or stored two ways."""
        form, keys = self.schema.require(name) and self._forms[name], []
        while form.is_list:
            keys += [] if form.is_regular else [form.form_key]
            form = form.content
        found = [re.fullmatch(r"column-(\d+)(-cardinality)?", key or "") for key in (*keys, form.form_key)]
        records = [self._ntuple.column_records[int(match[1])] for match in found if match]
        plain = all(
            not record.first_element_index
            and all(
                record.idx < len(pages) and not pages[record.idx].suppressed for pages in self._ntuple.page_link_list
            )
            for record in records
        )
        return [record.idx for record in records] if plain and all(found) and form.is_numpy else None

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        summaries, shared = self._ntuple.cluster_summaries, dict[object, _Pages]()
        clusters = [(at, x.num_first_entry, x.num_entries) for at, x in enumerate(summaries)]
        clusters = [cluster for cluster in clusters if start <= cluster[1] < stop]

        def pages(column: int) -> _Pages:
            """ROOT writes equal pages once, so a collection's fields have the very same offsets."""
            stored = (page for at, *_ in clusters for page in self._ntuple.page_link_list[at][column].pages)
            key = self._ntuple.column_records[column].type, *(page.locator.offset for page in stored)
            return shared.setdefault(key if (own := _Pages(self._ntuple, column)).is_index else column, own)

        readers = {name: list(map(pages, stored)) for name in names if (stored := self._stored(name))}
        whole = {x: self._ntuple[x].array(entry_start=start, entry_stop=stop) for x in names if x not in readers}
        for first in range(start, stop, step):
            spans = tuple((at, max(first - low, 0), min(first + step - low, rows)) for at, low, rows in clusters)
            yield {
                name: self._buffers(name, readers[name], spans)
                if name in readers
                else buffers_of(whole[name][first - start : first - start + step], self.schema.require(name), name)
                for name in names
            }

    def _buffers(self, name: str, readers: list[_Pages], spans: _Spans) -> Buffers:
        column, levels, offsets = self.schema.require(name), iter(readers), list[Array]()
        for size in column.dims:
            if size is None:
                own, spans = next(levels).lists(spans)
                offsets.append(own)
            else:
                spans = tuple((cluster, start * size, stop * size) for cluster, start, stop in spans)
        last = next(levels)
        if last.is_index:  # the field is the lengths of a collection
            return Buffers(np.diff(last.lists(spans)[0]).astype(column.dtype), tuple(offsets))
        return Buffers(last.numbers(spans, column.dtype), tuple(offsets))
