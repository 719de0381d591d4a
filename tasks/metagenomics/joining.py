"""Joining one of HUMAnN's tables across samples, with one sample or one block of rows in memory at a time."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from contrib import UserError
from tasks.metagenomics.humann_tables import Kind

FORMAT = {"greenpipe.metagenomics.format": "1"}
FIRST_ROWS = ("UNMAPPED", "UNGROUPED", "UNINTEGRATED", "UniRef50_unknown", "UniRef90_unknown")
SCALES = {"_relab": ("RELAB", 1.0), "_cpm": ("CPM", 1e6)}
_CELLS_IN_A_BLOCK = 4_000_000


def read_rows(path: str) -> pa.Table:
    """Return each row's name, and its value as text and as a number."""
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(default_column_type=pa.string()),
        ).rename_columns(["row", "text"])
        return table.append_column("value", table["text"].cast(pa.float64())).combine_chunks()
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} is not a table of HUMAnN's: {error}") from None


def _sorted_rows(paths: Sequence[str]) -> pa.Array:
    """Every row name, in the order of humann_join_tables."""
    parts: list[pa.Array] = [pa.array([], pa.large_string())]
    for path in paths:
        parts += read_rows(path)["row"].cast(pa.large_string()).chunks
        if sum(map(len, parts[1:])) > len(parts[0]):
            parts = [pc.unique(pa.chunked_array(parts))]
    rows = pc.unique(pa.chunked_array(parts))
    rank = pc.index_in(pc.replace_substring_regex(rows, r"(\||: ).*", ""), pa.array(FIRST_ROWS, rows.type))
    keys = pa.table({"rank": rank.fill_null(len(FIRST_ROWS)), "row": pc.replace_substring(rows, "|", "\x01")})
    return rows.take(pc.sort_indices(keys, [("rank", "ascending"), ("row", "ascending")]))


def _tidy(kind: Kind, sample: str, table: pa.Table) -> tuple[pa.Table, pa.ChunkedArray]:
    """Return a sample's rows, and which of them are totals. A sum over all rows would count every read twice."""
    parts = pc.extract_regex(table["row"], r"^(?P<feature>[^|]*?)(?:: (?P<name>[^|]*))?(?:\|(?P<species>.*))?$")
    feature, name, species = (pc.struct_field(parts, field) for field in ("feature", "name", "species"))
    columns = {"sample": pa.repeat(sample, len(table)), "feature": feature}
    columns |= {"name": pc.if_else(pc.equal(name, ""), None, name), "species": species, kind.column: table["value"]}
    tidy, is_total = pa.table(columns, metadata=FORMAT), pc.equal(species, "")
    if kind.is_normalised:
        # As in humann_renorm_table: every row is a share of the sum of the totals, UNMAPPED included.
        whole = pc.sum(table["value"].filter(is_total)).as_py() or 1.0
        tidy = tidy.append_column("relative_abundance", pc.divide(table["value"], whole))
    return tidy, is_total


def join(kind: Kind, tables: Mapping[str, str], paths: Mapping[str, str], scratch: str) -> None:
    """Write the wide and tidy forms of `tables`, which has a file for each sample, to their `paths`."""
    rows = _sorted_rows(list(tables.values()))
    spilled: list[pa.Table] = []
    with contextlib.ExitStack() as stack:
        writers: dict[str, pq.ParquetWriter] = {}
        for sample, path in tables.items():
            table = read_rows(path)
            places = pc.index_in(table["row"].cast(rows.type), rows)
            if pc.count_distinct(places).as_py() != len(table):
                raise UserError(f"{path} has two rows with one name.")
            table = table.append_column("place", places).sort_by("place")
            tidy, is_total = _tidy(kind, sample, table)
            totals, parts = tidy.filter(is_total).drop_columns("species"), tidy.filter(pc.invert(is_total))
            for name, part in ((f"{kind.name}.parquet", totals), (f"{kind.name}_by_species.parquet", parts)):
                if name not in writers:
                    writers[name] = stack.enter_context(pq.ParquetWriter(paths[name], part.schema, compression="zstd"))
                writers[name].write_table(part)
            cells = {"place": table["place"], "": table["text"]}
            if kind.is_normalised:
                for suffix, (_, scale) in SCALES.items():
                    cells[suffix] = pc.multiply(tidy["relative_abundance"], scale).cast(pa.float32())
            spilled.append(_spill(pa.table(cells), os.path.join(scratch, f"{kind.name}-{len(spilled)}.arrow")))
    measures = {"": kind.measure}
    if kind.is_normalised:
        measures |= {suffix: f"{kind.measure.removesuffix('-RPKs')}-{unit}" for suffix, (unit, _) in SCALES.items()}
    for suffix, measure in measures.items():
        with open(paths[f"{kind.name}{suffix}.tsv"], "wb") as file:
            file.write(("\t".join([kind.corner, *(f"{sample}_{measure}" for sample in tables)]) + "\n").encode())
            _write_wide(file, rows, [(table["place"].to_numpy(), table[suffix]) for table in spilled])


def _spill(table: pa.Table, path: str) -> pa.Table:
    """The same table, mapped from a file."""
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    with pa.memory_map(path) as file:
        return pa.ipc.open_file(file).read_all()


def _write_wide(file: BinaryIO, rows: pa.Array, samples: Sequence[tuple[Any, pa.ChunkedArray]]) -> None:
    """Each sample has the ascending places of its rows, and their values."""
    step = max(1, _CELLS_IN_A_BLOCK // len(samples))
    for start in range(0, len(rows), step):
        names = rows.slice(start, step).cast(pa.string())
        columns = []
        for places, values in samples:
            first, last = np.searchsorted(places, np.array([start, start + step], places.dtype))
            texts = pa.concat_arrays([pa.array(["0"]), *values[first:last].cast(pa.string()).chunks])
            chosen = np.zeros(len(names), np.int32)
            chosen[places[first:last] - start] = np.arange(1, len(texts))
            columns.append(texts.take(chosen))
        lines = pc.binary_join_element_wise(names, *columns, "\t")
        block = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        file.write(block[0].as_buffer())
        file.write(b"\n")
