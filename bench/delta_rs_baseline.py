"""The same work on a Delta table, which delta-rs writes. The SQL of duckdb_baseline.py finds the rows.

usage: delta_rs_baseline.py WORKLOAD TIME [WAREHOUSE EXPORT]    with two s3:// URLs, in the server of AWS_ENDPOINT_URL
       delta_rs_baseline.py --query SQL WAREHOUSE               prints one row

Like that SQL, it checks nothing.
"""

import os
import sys

from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import TableNotFoundError
from duckdb import DuckDBPyConnection
from duckdb_baseline import connect, differences, export_of, first_versions, newest_deliveries, with_digest
from shapes import SHAPES
from workloads import WORKLOADS

SHAPE = SHAPES["plain"]
S3_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def storage(path: str) -> dict[str, str] | None:
    if not path.startswith("s3://"):
        return None
    return {name: os.environ[name] for name in S3_SETTINGS} | {"AWS_ALLOW_HTTP": "true"}


def existing(path: str) -> DeltaTable | None:
    try:
        return DeltaTable(path, storage_options=storage(path))
    except TableNotFoundError:
        return None


def parquet(db: DuckDBPyConnection, name: str, files: list[str]) -> str:
    """Gives some files a name. pyarrow reads those in S3, as DuckDB would have to download an extension for it."""
    if not files[0].startswith("s3://"):
        db.read_parquet(files, hive_partitioning=False).create_view(name)
        return name
    # Only here, so that a local run does not pay for them.
    import pyarrow.dataset
    import pyarrow.fs

    endpoint, region, key, secret = (os.environ[setting] for setting in S3_SETTINGS)
    s3 = pyarrow.fs.S3FileSystem(endpoint_override=endpoint, region=region, access_key=key, secret_key=secret)
    # It fetches neighbouring columns in one request, and several row groups at once.
    format = pyarrow.dataset.ParquetFileFormat(pre_buffer=True)
    fragments = [format.make_fragment(file.removeprefix("s3://"), s3) for file in files]
    db.register(name, pyarrow.dataset.FileSystemDataset(fragments, fragments[0].physical_schema, format, s3))
    return name


def daily(db: DuckDBPyConnection, path: str, export: str, now: str) -> None:
    """Open versions have a partition of their own, so the MERGE neither reads nor rewrites closed ones."""
    table, rows = existing(path), with_digest(SHAPE, export)
    if table is None:
        versions = db.sql(f"SELECT *, true AS is_current FROM ({first_versions(rows)})")
        write_deltalake(path, versions, partition_by="is_current", storage_options=storage(path))
        return
    # A MERGE of delta-rs replaces whole files, so they hold no deleted rows.
    db.execute(differences(SHAPE, rows, parquet(db, "open_versions", table.file_uris([("is_current", "=", "true")]))))
    # A changed key is there twice: with its old key to close a version, and without to open the next.
    changes = db.sql(f"""
        SELECT * EXCLUDE (was_id, was_digest), TIMESTAMP '{now}' AS moment FROM differences WHERE digest IS NOT NULL
        UNION ALL BY NAME SELECT was_id, TIMESTAMP '{now}' AS moment FROM differences WHERE was_digest IS NOT NULL""")
    opened = {name: f"change.{name}" for name in (*SHAPE.key, *SHAPE.values, "digest")}
    on = "version.is_current = true AND version.id = change.was_id"
    (
        table.merge(changes, on, source_alias="change", target_alias="version", streamed_exec=False)
        .when_matched_update({"valid_to": "change.moment", "is_current": "false"})
        .when_not_matched_insert(opened | {"valid_from": "change.moment", "is_current": "true"})
        .execute()
    )


def window(db: DuckDBPyConnection, path: str) -> None:
    """Each day is a partition, so replacing it reads nothing. The log's statistics tell the last batch."""
    table = existing(path)
    owners, owned = newest_deliveries(table is None)
    if table is None:
        write_deltalake(path, db.execute(owners).sql(owned), partition_by="sailed")
        return
    loaded = max(table.get_add_actions(flatten=True).column("max.got").to_pylist())
    db.execute(f"SET VARIABLE loaded = TIMESTAMP '{loaded}'; {owners}")
    ((reach,),) = db.sql("SELECT min(sailed) FROM owners").fetchall()
    write_deltalake(table, db.sql(owned), mode="overwrite", predicate=f"sailed >= '{reach}'")


def query(sql: str, warehouse: str) -> None:
    db, path = connect(), f"{warehouse}/crm/accounts"
    files = parquet(db, "files", DeltaTable(path, storage_options=storage(path)).file_uris())
    print(*db.sql(sql.replace("crm.accounts", files)).fetchall()[0], sep=",", flush=True)


def main(name: str, now: str, warehouse: str = "warehouse", export: str = "") -> None:
    db, work, path = connect(), WORKLOADS[name], f"{warehouse}/crm/accounts"
    if work.style == "window":
        window(db, path)
    else:
        daily(db, path, parquet(db, "export", [export]) if export else export_of(work, now), now)


if __name__ == "__main__":
    if sys.argv[1] == "--query":
        query(sys.argv[2], sys.argv[3])
    else:
        main(*sys.argv[1:])
    os._exit(0)  # The work is done, so the time that three libraries take to stop their threads does not count.
