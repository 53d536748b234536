"""Reads a table with Delta readers that are not everwas's own."""

from collections import Counter
from pathlib import Path
from typing import Any

import polars
from deltalake import DeltaTable, QueryBuilder


def read(table: Path) -> list[dict[str, Any]]:
    """The table's rows. Polars and deltalake must agree on them."""
    batches = QueryBuilder().register("t", DeltaTable(table)).execute("SELECT * FROM t").read_all()
    by_deltalake, by_polars = polars.DataFrame(batches).to_dicts(), polars.read_delta(table).to_dicts()
    if Counter(map(repr, by_deltalake)) != Counter(map(repr, by_polars)):
        raise AssertionError(f"the readers disagree on {table}:\n{by_deltalake[:3]}\n{by_polars[:3]}")
    return by_polars
