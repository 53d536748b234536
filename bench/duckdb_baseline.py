"""usage: duckdb_baseline.py WORKLOAD TIME. The same work in tuned SQL, on DuckDB's own file, in one transaction.

It is as fast as we could make it, and so it checks nothing: not duplicate keys, nor late data, nor mass deletes.
"""

import sys

import duckdb
from shapes import SHAPES, Shape
from workloads import PERIOD_DAYS, WORKLOADS

EXPORT = "'sources/raw/accounts.parquet'"
FOLDER = "'sources/raw/accounts/*.parquet'"
EPOCH = "TIMESTAMP '1970-01-01'"


def daily(shape: Shape, by_time: bool, now: str, is_first: bool) -> str:
    """The table keeps a hash of each version's values, so finding changes reads only that and the key."""
    digest = "" if by_time else f", (hash({', '.join(shape.values)}) >> 1)::BIGINT AS digest"
    export = f"(SELECT *{digest} FROM {EXPORT})"
    if is_first:
        return (
            f"CREATE TABLE crm.accounts AS SELECT *, {EPOCH} AS valid_from, NULL::TIMESTAMP AS valid_to FROM {export}"
        )
    mark, differs, at = ("updated_at", ">", f"coalesce(updated_at, {now})") if by_time else ("digest", "<>", now)
    equals = "IS NOT DISTINCT FROM" if "branch" in shape.key else "="
    same_key = " AND ".join(f"t.{part} {equals} was_{part}" for part in shape.key)
    stored = [f"was_{column}" for column in (*shape.key, mark)]
    was = ", ".join(f"{name.removeprefix('was_')} AS {name}" for name in stored)
    start = f"if(was_{mark} IS NULL, {EPOCH}, updated_at)" if by_time else now
    return f"""
        SET disabled_optimizers = 'build_side_probe_side';  -- keeps the hash table on the narrow side
        CREATE TEMP TABLE differences AS
            FROM {export} t FULL JOIN (SELECT {was} FROM crm.accounts WHERE valid_to IS NULL) ON {same_key}
            WHERE ({mark} {differs} was_{mark}) IS NOT FALSE;
        SET disabled_optimizers = '';
        UPDATE crm.accounts t SET valid_to = ends
            FROM (SELECT {", ".join(stored)}, {at} AS ends FROM differences WHERE was_{mark} IS NOT NULL)
            WHERE {same_key} AND valid_to IS NULL;
        INSERT INTO crm.accounts
            SELECT * EXCLUDE ({", ".join(stored)}), {start}, NULL FROM differences WHERE {mark} IS NOT NULL"""


def replay(shape: Shape) -> str:
    """Grouping equal rows beats sorting all of them. It is right here only because no row ever comes back."""
    return f"""CREATE TABLE crm.accounts AS
        SELECT * EXCLUDE (got), if(got = DATE '2024-01-01', {EPOCH}, got) AS valid_from,
            lead(got::TIMESTAMP) OVER (PARTITION BY {", ".join(shape.key)} ORDER BY got) AS valid_to
        FROM (SELECT * EXCLUDE (got), min(got) AS got FROM {FOLDER} GROUP BY ALL)"""


def window(is_first: bool) -> str:
    newer = "" if is_first else "WHERE got > getvariable('loaded')"
    owned = f"FROM (FROM {FOLDER} {newer}) SEMI JOIN owners USING (got, sailed)"
    owners = f"""SET parquet_metadata_cache = true;
        CREATE TEMP TABLE owners AS SELECT got::DATE - range::INT AS sailed, max(got) AS got
        FROM (SELECT DISTINCT got FROM {FOLDER} {newer}), range({PERIOD_DAYS + 1}) GROUP BY ALL"""
    if is_first:
        return f"{owners}; CREATE TABLE crm.accounts AS {owned}"
    return f"""SET VARIABLE loaded = (SELECT max(got) FROM crm.accounts); {owners};
        SET VARIABLE reach = (SELECT min(sailed) FROM owners);
        DELETE FROM crm.accounts WHERE sailed >= getvariable('reach');
        INSERT INTO crm.accounts {owned}"""


def main(name: str, now: str) -> None:
    work = WORKLOADS[name]
    config: dict[str, str | bool] = {"preserve_insertion_order": False, "autoinstall_known_extensions": False}
    with duckdb.connect("warehouse.duckdb", config=dict(config)) as db:
        is_first = not db.sql("SELECT 1 FROM duckdb_schemas() WHERE schema_name = 'crm'").fetchall()
        if work.style == "window":
            sql = window(is_first)
        elif work.style == "replay":
            sql = replay(SHAPES[work.shape])
        else:
            sql = daily(SHAPES[work.shape], work.style == "time", f"TIMESTAMP '{now}'", is_first)
        db.execute(f"BEGIN; CREATE SCHEMA IF NOT EXISTS crm; {sql}; COMMIT; CHECKPOINT")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
