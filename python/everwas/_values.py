"""Python's times and tables, in the forms that the native module takes."""

from __future__ import annotations

from datetime import date
from pathlib import Path
from typing import Protocol

Time = date | str
"""A `datetime`, a `date`, or text such as `2024-03-01 06:30`. Without a zone it is UTC."""


class Table(Protocol):
    """A table of pyarrow, Polars, pandas or DuckDB, or anything else that has Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


def time_text(time: Time) -> str:
    return time.isoformat() if isinstance(time, date) else time


def write_parquet(name: str, table: Table, path: Path) -> None:
    # Imported here, so that the command does not wait for it.
    import pyarrow
    import pyarrow.parquet

    if not hasattr(table, "__arrow_c_stream__"):
        raise TypeError(f"the source `{name}` is a {type(table).__name__}; pass a pyarrow, Polars or pandas table")
    reader = pyarrow.RecordBatchReader.from_stream(table)
    # An index with no name is row numbers, which would make a new version whenever rows move.
    columns = [column for column in reader.schema.names if not column.startswith("__index_level_")]
    schema = pyarrow.schema(field for field in reader.schema if field.name in columns)
    with pyarrow.parquet.ParquetWriter(path, schema, compression="none") as writer:
        for batch in reader:
            writer.write_batch(batch if len(columns) == batch.num_columns else batch.select(columns))
