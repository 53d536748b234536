"""usage: check_readers.py BINARY. Runs the examples and a history of every type, and reads the tables back."""

import random
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars
import pyarrow.parquet
from delta_rows import read

EXAMPLE_ROWS = {
    "menu": {"shop/menu": 5},
    "debezium": {"crm/accounts": 6},
    "aws-dms": {"history/customers": 6},
    "stores": {"retail/prices": 5, "retail/sales": 5},
    "delta-change-feed": {"crm/accounts": 3},
    "mart": {"dim/customers": 3, "dim/regions": 3, "dim/accounts": 4, "fact/sales": 6, "gold/totals": 3},
    "bronze-to-silver": {"silver/by_period": 5, "silver/latest": 3, "silver/by_key": 6, "silver/appended": 9},
}
# Some columns of some of those tables, and their rows as text. A timestamp is shown by its day of the month.
EXAMPLE_VALUES = {
    ("debezium", "crm/accounts", "id balance valid_from valid_to"): [
        "1 1250.00 1 2",
        "1 -310.75 2 6",
        "1 0.00 7 None",
        "2 80.50 1 4",
        "3 0.00 3 5",
        "20 80.50 4 6",
    ],
    ("aws-dms", "history/customers", "id city valid_from valid_to"): [
        "1 Leeds 1 2",
        "1 York 2 None",
        "2 None 1 1",
        "2 Ghent 1 None",
        "3 Porto 1 2",
        "4 Turku 1 None",
    ],
    ("stores", "retail/prices", "store label price valid_to"): [
        "harbour Rye loaf 4.20 None",
        "harbour Oat bun 1.50 2",
        "harbour Oat bun 1.60 None",
        "market Rye loaf 4.00 None",
        "market Oat bun 1.40 3",
    ],
    ("stores", "retail/sales", "store sold_on quantity"): [
        "harbour 2024-03-01 12",
        "harbour 2024-03-02 8",
        "harbour 2024-03-03 14",
        "market 2024-03-01 30",
        "market 2024-03-02 26",
    ],
}
VALUES = {
    "flag": True,
    "ratio": 0.1,
    "amount": Decimal("12345678901234567890.123456"),
    "text": "é" * 100,
    "bytes": b"\x00\xff",
    "day": date(1, 1, 1),
    "time": datetime(9999, 12, 31, 23, 59, 59, 999999, UTC),
    "items": [1, None],
    "record": {"name": "a", "tags": ["b"]},
}


def run(binary: Path, project: Path) -> None:
    subprocess.run([binary, "run", "-p", project], check=True, stdout=subprocess.DEVNULL)


def expect(found: object, expected: object, what: str) -> None:
    if found != expected:
        sys.exit(f"{what}: found {found}, expected {expected}")


def check_examples(binary: Path, folder: Path) -> None:
    for name, tables in EXAMPLE_ROWS.items():
        ignored = shutil.ignore_patterns("warehouse", "bronze" if name == "delta-change-feed" else "")
        project = shutil.copytree(Path(__file__).parent.parent / "examples" / name, folder / name, ignore=ignored)
        for script in project.glob("*.py"):
            subprocess.run([sys.executable, script], check=True)
        run(binary, project)
        expect({table: len(read(project / "warehouse" / table)) for table in tables}, tables, name)
    for (name, table, columns), expected in EXAMPLE_VALUES.items():
        rows = [[row[column] for column in columns.split()] for row in read(folder / name / "warehouse" / table)]
        found = [" ".join(str(cell.day if isinstance(cell, datetime) else cell) for cell in row) for row in rows]
        expect(sorted(found), sorted(expected), f"{table} of {name}")


def check_types(binary: Path, project: Path) -> None:
    """The second run deletes one row of the first run's file, and adds a column that the file lacks."""
    for name in ("models", "sources/raw"):
        (project / name).mkdir(parents=True)
    model = "MODEL (name db.m, kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)); SELECT * FROM raw.s"
    (project / "models/m.sql").write_text(model)
    first = [{"id": number, **VALUES, "extra": None} for number in range(20)]
    second = [{**first[0], "extra": 1}, *first[1:]]
    for frame in (polars.DataFrame(first).drop("extra"), polars.DataFrame(second)):
        frame.write_parquet(project / "sources/raw/s.parquet")
        run(binary, project)
    expect(len(list(project.glob("warehouse/db/m/deletion_vector_*"))), 1, "files of deletion vectors")
    versions = sorted(read(project / "warehouse/db/m"), key=lambda row: (row["valid_to"] is None, row["id"]))
    expect([{name: row[name] for name in first[0]} for row in versions], [first[0], *second], "the versions")
    filtered = polars.scan_delta(project / "warehouse/db/m").filter(
        polars.col("valid_to").is_null(), polars.col("id") == 0
    )
    expect(filtered.select("extra").collect().rows(), [(1,)], "a filtered read")


def check_repeating_text(binary: Path, project: Path) -> None:
    """everwas encodes such columns itself. These have many pages, and `never` has an empty dictionary."""
    rows = range(140_000)
    columns = {
        "id": list(rows),
        "one": ["x"] * len(rows),
        "few": [None if row % 7 == 0 else "é" * (row % 11) for row in rows],
        "many": [f"number {number}" for number in random.Random(0).choices(range(20_000), k=len(rows))],
        "early": ["yes" if row < 100 else None for row in rows],
        "never": [None] * len(rows),
    }
    for name in ("models", "sources/raw"):
        (project / name).mkdir(parents=True)
    (project / "models/m.sql").write_text("MODEL (name db.m, kind FULL); SELECT * FROM raw.s ORDER BY id")
    frame = polars.DataFrame(columns, schema_overrides={"never": polars.String})
    frame.write_parquet(project / "sources/raw/s.parquet")
    run(binary, project)
    files = [str(file) for file in project.glob("warehouse/db/m/*.parquet")]
    plain = "SELECT DISTINCT path_in_schema FROM parquet_metadata(?) WHERE encodings NOT LIKE '%DICTIONARY%'"
    expect(duckdb.execute(plain, [files]).fetchall(), [("id",)], "which columns have no dictionary")
    tables = {
        "Polars": polars.read_parquet(files),
        "PyArrow": polars.DataFrame(pyarrow.parquet.read_table(files)),
        "DuckDB": duckdb.read_parquet(files).pl(),
    }
    for reader, table in tables.items():
        expect(table.select(frame.columns).sort("id").equals(frame), True, f"that {reader} reads repeating text")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        check_examples(Path(sys.argv[1]).resolve(), Path(temporary))
        check_types(Path(sys.argv[1]).resolve(), Path(temporary) / "types")
        check_repeating_text(Path(sys.argv[1]).resolve(), Path(temporary) / "text")
    print("Other readers read every table")
