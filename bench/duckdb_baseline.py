"""usage: duckdb_baseline.py WORKLOAD TIME. The same work in tuned SQL, on DuckDB's own file, in one transaction.

It is as fast as we could make it, and so it checks nothing: not duplicate keys, nor late data, nor mass deletes.
"""

import sys
from datetime import datetime

import duckdb
from shapes import SHAPES, Shape
from workloads import PERIOD_DAYS, TYPES, WORKLOADS, Workload, day_text

FOLDER = "'sources/raw/accounts/*.parquet'"
EPOCH = "TIMESTAMP '1970-01-01'"


def export_of(work: Workload, now: str) -> str:
    """Reads the newest export alone. The types of a text file's columns are given, so nothing is detected."""
    path = work.source((datetime.fromisoformat(now) - datetime.fromisoformat(day_text(1))).days)
    if work.format == "parquet":
        return f"'{path}'"
    types = TYPES | ({"exported_at": "TIMESTAMP"} if work.format == "stamped.csv" else {})
    if work.format == "jsonl":
        return f"read_json('{path}', columns = {types}, auto_detect = false, format = 'newline_delimited')"
    return f"""read_csv('{path}', columns = {types}, auto_detect = false, header = true, quote = '"', escape = '"')"""


def with_digest(shape: Shape, export: str) -> str:
    """The table keeps a hash of each version's values, so finding changes reads only that and the key."""
    return f"(SELECT *, (hash({', '.join(shape.values)}) >> 1)::BIGINT AS digest FROM {export})"


def first_versions(rows: str) -> str:
    return f"SELECT *, {EPOCH} AS valid_from, NULL::TIMESTAMP AS valid_to FROM {rows}"


def same_key(shape: Shape) -> str:
    equals = "IS NOT DISTINCT FROM" if "branch" in shape.key else "="
    return " AND ".join(f"t.{part} {equals} was_{part}" for part in shape.key)


def differences(shape: Shape, rows: str, open_versions: str, mark: str = "digest", differs: str = "<>") -> str:
    """Makes a table of the keys that come, go or change: each new row, and the old key and mark as `was_...`."""
    was = ", ".join(f"{name} AS was_{name}" for name in (*shape.key, mark))
    return f"""
        SET disabled_optimizers = 'build_side_probe_side';  -- keeps the hash table on the narrow side
        CREATE TEMP TABLE differences AS
            FROM {rows} t FULL JOIN (SELECT {was} FROM {open_versions}) ON {same_key(shape)}
            WHERE ({mark} {differs} was_{mark}) IS NOT FALSE;
        SET disabled_optimizers = ''"""


def daily(shape: Shape, export: str, by_time: bool, now: str, is_first: bool) -> str:
    rows = export if by_time else with_digest(shape, export)
    if is_first:
        return f"CREATE TABLE crm.accounts AS {first_versions(rows)}"
    mark, differs, at = ("updated_at", ">", f"coalesce(updated_at, {now})") if by_time else ("digest", "<>", now)
    stored = ", ".join(f"was_{column}" for column in (*shape.key, mark))
    start = f"if(was_{mark} IS NULL, {EPOCH}, updated_at)" if by_time else now
    return f"""{differences(shape, rows, "crm.accounts WHERE valid_to IS NULL", mark, differs)};
        UPDATE crm.accounts t SET valid_to = ends
            FROM (SELECT {stored}, {at} AS ends FROM differences WHERE was_{mark} IS NOT NULL)
            WHERE {same_key(shape)} AND valid_to IS NULL;
        INSERT INTO crm.accounts
            SELECT * EXCLUDE ({stored}), {start}, NULL FROM differences WHERE {mark} IS NOT NULL"""


def replay(shape: Shape) -> str:
    """Grouping equal rows beats sorting all of them. It is right here only because no row ever comes back."""
    return f"""CREATE TABLE crm.accounts AS
        SELECT * EXCLUDE (got), if(got = DATE '2024-01-01', {EPOCH}, got) AS valid_from,
            lead(got::TIMESTAMP) OVER (PARTITION BY {", ".join(shape.key)} ORDER BY got) AS valid_to
        FROM (SELECT * EXCLUDE (got), min(got) AS got FROM {FOLDER} GROUP BY ALL)"""


def newest_deliveries(is_first: bool) -> tuple[str, str]:
    """SQL that finds the batch that owns each day, among those after the variable `loaded`, and a query of its rows."""
    newer = "" if is_first else "WHERE got > getvariable('loaded')"
    owners = f"""SET parquet_metadata_cache = true;
        CREATE TEMP TABLE owners AS SELECT got::DATE - range::INT AS sailed, max(got) AS got
        FROM (SELECT DISTINCT got FROM {FOLDER} {newer}), range({PERIOD_DAYS + 1}) GROUP BY ALL"""
    return owners, f"FROM (FROM {FOLDER} {newer}) SEMI JOIN owners USING (got, sailed)"


def window(is_first: bool) -> str:
    owners, owned = newest_deliveries(is_first)
    if is_first:
        return f"{owners}; CREATE TABLE crm.accounts AS {owned}"
    return f"""SET VARIABLE loaded = (SELECT max(got) FROM crm.accounts); {owners};
        SET VARIABLE reach = (SELECT min(sailed) FROM owners);
        DELETE FROM crm.accounts WHERE sailed >= getvariable('reach');
        INSERT INTO crm.accounts {owned}"""


def connect(path: str = ":memory:") -> duckdb.DuckDBPyConnection:
    return duckdb.connect(path, config={"preserve_insertion_order": False, "autoinstall_known_extensions": False})


def main(name: str, now: str) -> None:
    work = WORKLOADS[name]
    with connect("warehouse.duckdb") as db:
        is_first = not db.sql("SELECT 1 FROM duckdb_schemas() WHERE schema_name = 'crm'").fetchall()
        if work.style == "window":
            sql = window(is_first)
        elif work.style == "replay":
            sql = replay(SHAPES[work.shape])
        else:
            sql = daily(SHAPES[work.shape], export_of(work, now), work.style == "time", f"TIMESTAMP '{now}'", is_first)
        db.execute(f"BEGIN; CREATE SCHEMA IF NOT EXISTS crm; {sql}; COMMIT; CHECKPOINT")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
