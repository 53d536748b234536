"""Python's times and tables, in the forms that the native module takes."""

from __future__ import annotations

import sys
from datetime import date
from pathlib import Path
from typing import Any, Protocol

from everwas._errors import error_from

Time = date | str
"""A `datetime`, a `date`, or text such as `2024-03-01 06:30`. Without a zone it is UTC."""


class Table(Protocol):
    """A table of pyarrow, Polars, pandas or DuckDB, or anything else that has Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


def time_text(time: Time) -> str:
    if not isinstance(time, date | str):
        raise TypeError(f"a time is a datetime, a date or text, not {time!r}")
    return time if isinstance(time, str) else time.isoformat()


def write_parquet(name: str, table: Table, path: Path) -> None:
    # Imported here, so that the command does not wait for it.
    import pyarrow
    import pyarrow.parquet

    if not hasattr(table, "__arrow_c_stream__"):
        raise TypeError(f"the source `{name}` is a {type(table).__name__}; pass a pyarrow, Polars or pandas table")
    try:
        reader = pyarrow.RecordBatchReader.from_stream(without_index(table))
        names = [column.lower() for column in reader.schema.names]
        if repeated := [column for column in names if names.count(column) > 1]:
            raise ValueError(f"it has two columns named `{repeated[0]}`")
        schema = pyarrow.schema((field.name, plain(pyarrow.nulls(0, field.type)).type) for field in reader.schema)
        with pyarrow.parquet.ParquetWriter(path, schema, compression="none") as writer:
            for batch in reader:
                writer.write_batch(pyarrow.record_batch([plain(column) for column in batch.columns], schema=schema))
    except (pyarrow.ArrowException, ValueError) as error:
        fields = {"kind": "input", "hint": "cast or rename that column", "location": None}
        raise error_from(fields | {"message": f"cannot read the source `{name}`: {error}"}) from error


def without_index(table: Any) -> Any:
    """Makes columns of a pandas index that has names. One with none is row numbers, which change when rows move."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(table, pandas.DataFrame):
        return table
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    return (table.reset_index(named) if named else table).reset_index(drop=True)


def plain(column: Any) -> Any:
    """The values of a categorical column. pyarrow can neither write nor pick those of Polars as they are."""
    import pyarrow

    if not pyarrow.types.is_dictionary(column.type):
        return column
    is_view = pyarrow.types.is_string_view(column.type.value_type)
    return (column.dictionary.cast(pyarrow.large_string()) if is_view else column.dictionary).take(column.indices)
