"""The observations as a Dask DataFrame, whose partitions are read when they are needed."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dask.dataframe
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from contrib import digest_of, folder
from contrib.files import remove_path, whole_path
from contrib.storage import is_remote
from tasks.climate.daily import Selection, batches, read_observations
from tasks.climate.listing import Listing
from tasks.climate.reducer import File
from tasks.climate.reduction import text_size

_PARTITION_TEXT = 32 << 20
"""A partition of this much text takes 50 to 200 MB in memory."""
_PARTITION_ROWS = 2_000_000
_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class _Partition:
    """Either some whole files, or one stored part of a large file."""

    files: tuple[File, ...] = ()
    stamp: str = ""
    """Dask names its tasks after their arguments, so this keeps it from reusing the partition of a changed file."""
    part: str = ""


def lazy_frame(listing: Listing, selection: Selection) -> Any:
    meta = dask.dataframe.utils.clear_known_categories(_as_frame(selection.schema.empty_table()))
    partitions = list(_partitions(listing, selection)) or [_Partition()]
    return dask.dataframe.from_map(_load, partitions, args=[selection], meta=meta, enforce_metadata=False)


def _partitions(listing: Listing, selection: Selection) -> Iterator[_Partition]:
    def of_files(files: list[File]) -> _Partition:
        stamp = digest_of([listing.stamps[path] for path, _ in files])
        return _Partition(
            tuple((path if is_remote(path) else os.path.abspath(path), size) for path, size in files), stamp
        )

    waiting: list[File] = []
    waiting_text = 0
    for path, size in sorted(listing.sizes.items()):
        text = text_size(path, size)
        if waiting and waiting_text + text > _PARTITION_TEXT:
            yield of_files(waiting)
            waiting, waiting_text = [], 0
        if text > 2 * _PARTITION_TEXT:
            yield from (_Partition(part=part) for part in _parts_of((path, size), listing.stamps[path], selection))
        else:
            waiting.append((path, size))
            waiting_text += text
    if waiting:
        yield of_files(waiting)


def _parts_of(file: File, stamp: str, selection: Selection) -> list[str]:
    """A compressed file can be read only from its start. So a large one is read once, and kept as Parquet parts."""
    place = file[0] if is_remote(file[0]) else os.path.abspath(file[0])
    home = Path(folder("cache", "climate", "daily", digest_of([_FORMAT, place, repr(selection)]))).absolute()
    current = home / digest_of(stamp)
    if not current.exists():
        home.mkdir(parents=True, exist_ok=True)
        for outdated in home.glob("[!.]*"):
            remove_path(str(outdated))
        with whole_path(current) as draft:
            os.mkdir(draft)
            for number, rows in enumerate(_tables(file, selection)):
                with open(f"{draft}/{number:06}.parquet", "wb") as part:
                    pyarrow.parquet.write_table(rows, part, compression="zstd")
    return sorted(map(str, current.iterdir()))


def _tables(file: File, selection: Selection) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    for batch in batches([file], selection):
        waiting.append(batch)
        if sum(map(len, waiting)) >= _PARTITION_ROWS:
            yield pa.Table.from_batches(waiting).unify_dictionaries()
            waiting = []
    if waiting:
        yield pa.Table.from_batches(waiting).unify_dictionaries()


def _load(partition: _Partition, selection: Selection, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Dask passes `columns` when only some are used."""
    if partition.part:
        with open(partition.part, "rb") as file:
            rows = pyarrow.parquet.ParquetFile(file).read(columns)
    else:
        rows = read_observations(partition.files, selection)
    return _as_frame(rows if columns is None else rows.select(columns))


def _as_frame(rows: pa.Table) -> pd.DataFrame:
    return rows.to_pandas(date_as_object=False)
