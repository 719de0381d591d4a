"""Writing small tables as TSV and as Parquet."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tasks.metagenomics.joining import FORMAT

_FORMULA = re.compile(r"[=+@-](?![\d.]*$)").match


def _cell(value: object) -> str:
    """Text from a sheet stays one cell, and a spreadsheet does not run it as a formula."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.10g}"
    text = re.sub(r"[\t\r\n]+", " ", str(value))
    if _FORMULA(text):
        text = "'" + text
    if text.startswith('"'):
        text = '"' + text.replace('"', '""') + '"'
    return text


def write_tsv(path: str, rows: Iterable[Iterable[object]]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines("\t".join(map(_cell, row)) + "\n" for row in rows)


def write_parquet(path: str, columns: Mapping[str, Any], rows: Iterable[Iterable[object]]) -> None:
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    pq.write_table(pa.Table.from_pylist(records, pa.schema(columns, FORMAT)), path, compression="zstd")
