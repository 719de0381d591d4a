"""RNTuples, read page by page: a cluster can be far larger than a chunk."""

import bisect
import functools
import itertools
import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import awkward as ak
import numpy as np
import uproot
from uproot.models.RNTuple import _page_num_toread
from xxhash import xxh3_64_intdigest

from contrib.query import compression
from contrib.query.arrays import OFFSET, Array, Buffers, buffers_of, field_of_form, kind_of_form, offsets_of
from contrib.query.files import Bytes, Table, first_line
from contrib.query.schema import Kind, Schema, Unreadable

_Spans: TypeAlias = tuple[tuple[int, int, int], ...]
"""Some of a column's elements: a cluster, the first within it, and the one after the last."""


def _read_page(data: Bytes, ntuple: Any, into: Array, cluster: int, column: int, number: int, kind: Any) -> None:
    """uproot's own `read_page` ignores the page's checksum, and copies the page three times."""
    page = ntuple.page_link_list[cluster][column].pages[number]
    start, length = page.locator.offset, page.locator.num_bytes
    stored = data.read(start, start + length + 8 * page.has_checksum)
    blocks = memoryview(stored)[:length]
    size = _page_num_toread(len(into), kind) * kind.dtype_toread.itemsize
    if page.has_checksum and xxh3_64_intdigest(blocks) != int.from_bytes(stored[length:], "little"):
        raise ValueError("a page's checksum does not match")
    raw = compression.decompress(blocks, max(size, length))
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


def _as_lists(array: Any) -> Any:
    """Make an optional value a list of one element or none, and a variant a tuple of such lists.

    That is how an RNTuple stores them. An optional float stays as it is, and becomes NaN where it is missing.
    """

    def where(present: Array, content: Any) -> Any:
        return ak.contents.ListOffsetArray(ak.index.Index64(offsets_of(present)), _as_lists(content).layout)

    def change(layout: Any, **_: Any) -> Any:
        if layout.is_union:
            choices = []
            for tag, content in enumerate(layout.contents):
                if not (content.content if content.is_option else content).is_unknown:
                    chosen = layout.project(tag)
                    choices.append(where(layout.tags.data == tag, chosen.project() if chosen.is_option else chosen))
            return ak.contents.RecordArray(choices, None, layout.length)
        if layout.is_option and not (layout.content.is_numpy and layout.content.dtype.kind == "f"):
            return where(layout.mask_as_bool(valid_when=True), layout.project())
        return None

    return ak.transform(change, array)


class NTuple(Table):
    def __init__(self, ntuple: Any, data: Bytes, name: str) -> None:
        self.file, self.tree, self.entries, self._ntuple = data.location, name, int(ntuple.num_entries), ntuple
        _link_fields(ntuple)
        keys = ntuple.keys()
        records = {key.rpartition(".")[0] for key in keys}
        # A whole event holds a record's members, so the record's own name is only an alias.
        aliases = {key: key for key in keys if key in records}
        self.schema = Schema([key for key in keys if key not in records], self._describe, self.file, aliases)
        self._forms: dict[str, Any] = {}
        ntuple.read_page = functools.partial(_read_page, data, ntuple)

    def _describe(self, name: str) -> Kind:
        try:
            form, path = self._ntuple[name].to_akform()
            form = self._forms[name] = functools.reduce(field_of_form, path, form)
            if any(sign in str(form.type) for sign in ("?", "option[", "union[")):
                form = _as_lists(form.length_zero_array()).layout.form
        except Exception as error:  # uproot raises many kinds for a type that it does not know
            return Unreadable(f"has a type that uproot cannot read ({first_line(error)})")
        return kind_of_form(form)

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
        """Return a field's offset and number columns, or None if it is optional, added later or stored two ways."""
        field, path = self.schema.locate(name)
        field = ".".join([field, *path])
        if field not in self.schema or self.schema[field] != self.schema[name]:
            return None
        form = self._forms[field]
        keys: list[str] = []
        while form.is_list:
            if not form.is_regular:
                keys.append(form.form_key)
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
        shared: dict[object, _Pages] = {}
        clusters = [(at, x.num_first_entry, x.num_entries) for at, x in enumerate(self._ntuple.cluster_summaries)]
        clusters = [(at, low, rows) for at, low, rows in clusters if low < stop and start < low + rows]

        def pages(column: int) -> _Pages:
            """ROOT writes equal pages once, so a collection's fields have the very same offsets."""
            stored = (page for at, *_ in clusters for page in self._ntuple.page_link_list[at][column].pages)
            key = self._ntuple.column_records[column].type, *(page.locator.offset for page in stored)
            return shared.setdefault(key if (own := _Pages(self._ntuple, column)).is_index else column, own)

        readers = {name: list(map(pages, stored)) for name in names if (stored := self._stored(name))}
        whole = {name: self._through_uproot(name, start, stop) for name in names if name not in readers}
        for first in range(start, stop, step):
            last = min(first + step, stop)
            spans = tuple((at, max(first - low, 0), min(last - low, rows)) for at, low, rows in clusters)
            chunk = {name: self._buffers(name, own, spans) for name, own in readers.items()}
            for name, array in whole.items():
                chunk[name] = buffers_of(array[first - start : last - start], self.schema.require(name), name)
            yield chunk

    def _through_uproot(self, name: str, start: int, stop: int) -> Any:
        field, path = self.schema.locate(name)
        array = _as_lists(self._ntuple[field].array(entry_start=start, entry_stop=stop))
        return functools.reduce(operator.getitem, path, array)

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
