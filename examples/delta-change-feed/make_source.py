"""Writes a Delta table with a change data feed: inserts, an update and a delete. Needs deltalake and pyarrow."""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

folder = Path(__file__).parent / "bronze/accounts"
rows = pa.table({"id": [1, 2], "company": ["Coral Freight", "Polar Cargo"], "tier": ["bronze", "silver"]})
write_deltalake(folder, rows, configuration={"delta.enableChangeDataFeed": "true"})
DeltaTable(folder).update(predicate="id = 1", new_values={"tier": "gold"})
DeltaTable(folder).delete(predicate="id = 2")
