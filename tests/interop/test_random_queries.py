"""Random queries give DuckDB's answers, in the default SQL and in DuckDB's.

EVERWAS_TEST_QUERIES sets how many, and EVERWAS_TEST_FIRST_SEED where they start. Even seeds are run
in the default SQL, and odd ones as a view with `dialect duckdb`.
"""

import collections
import datetime
import json
import math
import os
import random
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from random_queries import Generator

EVERWAS = os.environ.get("EVERWAS", str(Path(__file__).parents[2] / "target/debug/everwas"))
DAYS = [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 2), datetime.datetime(9999, 12, 31)]


def table(seed, count, floats):
    pick = random.Random(seed).choice

    def column(values, kind):
        return pa.array([pick([*values, None]) for _ in range(count)], kind)

    return pa.table(
        {
            "id": range(1, count + 1),
            "k": column([1, 2, 2, 3], pa.int32()),
            "v": column([-1, 0, 1, 2, 5], pa.int64()),
            "s": column(["a", "b", "ab"], pa.string()),
            "f": column(floats, pa.float64()),
            "d": column([day.date() for day in DAYS], pa.date32()),
            "t": column([*DAYS, datetime.datetime(2024, 3, 1, 6)], pa.timestamp("us")),
            "b": column([True, False], pa.bool_()),
            "list": column([[], [1], [2, None, 2], [1, 3]], pa.list_(pa.int64())),
        }
    )


def everwas(root, *arguments):
    return subprocess.run([EVERWAS, *arguments], cwd=root, capture_output=True, text=True, timeout=120, check=False)


def make_data(root):
    """Writes a CSV file, two Parquet files and a history. Returns DuckDB with the same tables."""
    (root / "sources/s").mkdir(parents=True)
    (root / "models").mkdir()
    engine = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    engine.execute("SET TimeZone = 'UTC'; CREATE SCHEMA s; CREATE SCHEMA m")
    tables = {
        "csv": table(1, 9, [0.5, 1.5, -2.0]).drop_columns("list"),
        "small": table(2, 7, [0.5, -2.0, math.nan, math.inf, -math.inf]),
        "wide": table(3, 11, [0.5, 1.5, 2.5]),
    }
    for name, rows in tables.items():
        engine.from_arrow(rows).create(f"s.{name}")
    engine.execute(f"COPY s.csv TO '{root}/sources/s/csv.csv'")
    pq.write_table(tables["small"], root / "sources/s/small.parquet")
    # Only a source of several megabytes is read on all cores.
    padding = pa.array([random.Random(row).randbytes(500_000) for row in range(11)])
    pq.write_table(tables["wide"].append_column("padding", padding), root / "sources/s/wide.parquet", row_group_size=3)

    model = "MODEL (name m.history, kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)); SELECT id, k, s FROM s.day"
    (root / "models/history.sql").write_text(model)
    for day in (1, 2, 3):
        pq.write_table(table(day + 3, 4, [0.5]), root / "sources/s/day.parquet")
        everwas(root, "run", "--execution-time", f"2024-03-0{day}").check_returncode()
    everwas(root, "query", "SELECT * FROM m.history", "--output", "history.parquet").check_returncode()
    versions = "id, k, s, valid_from::TIMESTAMP AS valid_from, valid_to::TIMESTAMP AS valid_to"
    engine.execute(f"CREATE TABLE m.history AS SELECT {versions} FROM '{root}/history.parquet'")
    return engine


def plain(value):
    """One spelling for a value, whether it is DuckDB's or has come through CSV."""
    text = "" if value is None else str(value)
    try:
        return repr(float(text) + 0.0)
    except ValueError:
        return text.lower() if text in ("True", "False") else text


def compare(root, engine, seed):
    """What came of one query, and the details unless it gave DuckDB's answer."""
    sql, is_ordered = Generator(seed).statement()

    def spelled(rows):
        rows = [tuple(map(plain, row)) for row in rows]
        return rows if is_ordered else sorted(rows)

    def duckdb_rows(is_optimized=True):
        cursor = engine.cursor()
        if not is_optimized:
            cursor.execute("PRAGMA disable_optimizer")
        return spelled(cursor.execute(sql.replace("LEFT SEMI", "SEMI").replace("LEFT ANTI", "ANTI")).fetchall())

    try:
        expected = duckdb_rows()
    except duckdb.Error:
        return "rejected by DuckDB", None
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        for name in ("sources", "warehouse"):
            (project / name).symlink_to(root / name)
        (project / "models").mkdir()
        (project / "models/history.sql").symlink_to(root / "models/history.sql")
        query = sql
        if seed % 2:
            # A view's rows keep their order only under a limit.
            limit = " LIMIT 1000000" * (is_ordered and not sql.endswith("LIMIT 4"))
            (project / "models/view.sql").write_text(f"MODEL (name m.view, dialect duckdb); {sql}{limit}")
            query = "SELECT * FROM m.view"
        done = everwas(project, "query", "--format", "csv", query)
    if done.returncode:
        outcome = "refused" if done.returncode == 1 and "panicked" not in done.stderr else "wrong"
        return outcome, f"seed {seed}: {sql}\n  {done.stderr[:400]}"
    found = spelled(row.replace('""', "").split(",") for row in done.stdout.splitlines()[1:])
    if found == expected:
        return "same", None
    # DuckDB's optimizer has faults of its own.
    if found == duckdb_rows(is_optimized=False):
        return "same as DuckDB without its optimizer", None
    return "wrong", f"seed {seed}: {sql}\n  DuckDB:  {json.dumps(expected)[:300]}\n  everwas: {json.dumps(found)[:300]}"


class RandomQueries(unittest.TestCase):
    def test_give_duckdbs_answers(self):
        first = int(os.environ.get("EVERWAS_TEST_FIRST_SEED", 0))
        seeds = range(first, first + int(os.environ.get("EVERWAS_TEST_QUERIES", 600)))
        counts = collections.Counter()
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
            engine = make_data(Path(folder))
            for outcome, details in pool.map(lambda seed: compare(Path(folder), engine, seed), seeds):
                counts[outcome] += 1
                if details:
                    print(f"{outcome}: {details}", flush=True)
        print(dict(counts))
        self.assertEqual(counts["wrong"], 0)
        self.assertLessEqual(counts["refused"] * 20, counts["same"])
        self.assertGreater(counts["same"], len(seeds) * 0.8)
