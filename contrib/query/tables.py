"""Reading ROOT, Parquet and CSV files column by column, for code that works on arrays and not through a query."""

import contextlib
import os
import re
from collections.abc import Iterator

from contrib.errors import UserError
from contrib.query.arrays import Array, column_of
from contrib.query.files import Bytes, Chunk, NoTable, Table, as_user_error
from contrib.query.schema import Column, Schema

__all__ = ["Array", "Chunk", "Column", "NoTable", "Schema", "Table", "column_of", "open_table"]
CSV_FILE = re.compile(r".*\.(csv|tsv|txt)(\.gz)?(\?.*)?", re.IGNORECASE | re.DOTALL)


@contextlib.contextmanager
def open_table(path_or_url: str | os.PathLike[str], tree: str | None = None, shown: str = "") -> Iterator[Table]:
    """The named tree, or with None the only one. Parquet and CSV files hold one table, and ignore the name."""
    source = Bytes(os.fspath(path_or_url), shown or os.fspath(path_or_url))
    with source.stream:
        with as_user_error(source.location):
            table = _table(source, tree)
        yield table


def _table(source: Bytes, tree: str | None) -> Table:
    magic = source.read(0, 4)
    if magic == b"root":
        from contrib.query.root_files import open_root

        return open_root(source, tree)
    if magic == b"PAR1":
        from contrib.query.parquet_files import ParquetTable

        return ParquetTable(source)
    if not magic:
        raise NoTable(f"{source.location}: the file is empty (0 bytes).")
    if CSV_FILE.fullmatch(source.location) or CSV_FILE.fullmatch(source.path):
        from contrib.query.csv_files import CsvTable

        return CsvTable(source)
    raise UserError(f"{source.location}: not a ROOT or Parquet file, and its name does not end in .csv, .tsv or .txt.")
