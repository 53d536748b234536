"""Writes a workload's daily files, and what its table must hold at the end.

usage: generate.py WORKLOAD KEYS FOLDER [CHANGES]    CHANGES keys in a thousand change on the last day
       generate.py --text FORMAT DAY FOLDER          writes the Parquet file of a day as text
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
from shapes import SHAPES, draw
from workloads import FORMATS, PERIOD_DAYS, WORKLOADS, Workload, day_text, file_name

# The columns that a partial event leaves NULL.
LEFT_OUT = ("company", "contact", "port", "rating")


def write(db: duckdb.DuckDBPyConnection, query: str, path: Path, options: str = "FORMAT parquet") -> None:
    if not path.exists():
        partial = path.with_name("partial" + path.suffix)
        db.execute(f"COPY ({query}) TO $path ({options})", {"path": str(partial)})
        partial.rename(path)


def write_text(format: str, day: int, folder: Path) -> None:
    db = duckdb.connect()
    db.read_parquet(str(folder / file_name(day))).create_view("export")
    select = FORMATS[format].select.format(day=day_text(day))
    write(db, f"SELECT {select} FROM export", folder / file_name(day, format), FORMATS[format].options)


def advance(db: duckdb.DuckDBPyConnection, select: str, day: int, per_mille: int, turnover: int) -> int:
    """Changes some keys, and swaps `turnover` of them for new ones. Returns how many versions that opens."""
    changes = f"{draw(1000, 21, 'n', str(day))} < {per_mille}"
    db.execute(f"""
        DELETE FROM export WHERE n IN (SELECT n FROM export ORDER BY hash(hash(n, {day}, 20)) LIMIT {turnover});
        CREATE OR REPLACE TABLE opened AS
            SELECT n FROM export WHERE {changes} UNION ALL SELECT nextval('fresh') FROM range({turnover});
        DELETE FROM export WHERE {changes};
        INSERT INTO export SELECT n, day, {select} FROM (SELECT n, {day} AS day FROM opened)""")
    return int(db.sql("SELECT count(*) FROM opened").fetchall()[0][0])


def twisted(work: Workload, day: int) -> str:
    """The columns that a workload's twist adds to the export of a day."""
    if work.twist == "overwritten":
        is_new = f"{day == len(work.changes) - 1} AND {draw(1000, 23, 'n', '0')} < 10"
        number = f"hash(n, ({is_new})::INT)"
        return f", '+47 ' || ({number} % 100000000) AS phone, ({number} % 5000)::INT AS points"
    return ", (n % 100)::INT AS store" if work.twist.endswith(("scope", "scopes")) else ""


def histories(db: duckdb.DuckDBPyConnection, work: Workload, keys: int, folder: Path) -> list[int]:
    select = SHAPES[work.shape].select()
    db.execute(f"""CREATE SEQUENCE fresh START {keys + 1};
        CREATE TABLE export AS SELECT n, day, {select} FROM (SELECT range AS n, 0 AS day FROM range({keys}))""")
    versions = keys
    for day, per_mille in enumerate(work.changes):
        last_twist = work.twist if day == len(work.changes) - 1 else ""
        if last_twist in ("one-scope", "partial"):
            db.execute("CREATE TABLE earlier AS FROM export")
        opened = advance(db, select, day, per_mille, keys // 1000 if work.turnover else 0) if day else 0
        columns = "* EXCLUDE (n, day)"
        where = f"day = {day}" if work.style == "events" else "true"
        if last_twist == "one-scope":
            where = "n % 100 = 7"
            ((opened,),) = db.sql(f"SELECT count(*) FROM opened WHERE {where}").fetchall()
            db.execute(f"DELETE FROM export WHERE NOT {where}; INSERT INTO export FROM earlier WHERE NOT {where}")
        if last_twist == "partial":
            columns += " REPLACE (" + ", ".join(f"nullif({name}, {name}) AS {name}" for name in LEFT_OUT) + ")"
            db.execute("UPDATE export SET port = earlier.port FROM earlier WHERE earlier.n = export.n")
        versions += opened
        got = f", DATE '2024-01-01' + {day} AS got" if work.style == "replay" else ""
        rows = f"SELECT {columns}{got}{twisted(work, day)} FROM export WHERE {where}"
        write(db, f"{rows} ORDER BY {'store, ' * work.by_store}hash(hash(n, {day}, 22))", folder / file_name(day))
    last = len(work.changes) - 1
    table = f"SELECT {FORMATS[work.format].select.format(day=day_text(last))}{twisted(work, last)} FROM export"
    ((open_rows, total),) = db.sql(f"SELECT count(*), sum({work.summed}) * 100 FROM ({table})").fetchall()
    return [versions, open_rows, int(total or 0)]


def windows(db: duckdb.DuckDBPyConnection, work: Workload, rows: int, folder: Path) -> list[int]:
    """Each batch delivers its own day and the days before it again, with other values."""
    last = len(work.changes) - 1
    db.execute(f"""CREATE VIEW deliveries AS SELECT day, age, (day - age + {PERIOD_DAYS}) * {rows} + slot AS n
        FROM range({last + 1}) days(day), range({PERIOD_DAYS + 1}) ages(age), range({rows}) slots(slot)""")
    select = f"""SELECT {SHAPES[work.shape].select()}, DATE '2024-01-01' + (day - age)::INT AS sailed,
        TIMESTAMP '2024-01-01 03:00' + to_days(day::INT) AS got"""
    for day in range(last + 1):
        write(
            db,
            f"{select} FROM (FROM deliveries WHERE day = {day} ORDER BY hash(hash(n, day)))",
            folder / file_name(day),
        )
    kept = f"{select} FROM deliveries WHERE age = {PERIOD_DAYS} OR day = {last}"
    ((count, credit),) = db.sql(f"SELECT count(*), sum(credit) * 100 FROM ({kept})").fetchall()
    return [count, count, int(credit or 0)]


def main(name: str, keys: int, folder: Path, changes: int | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    work = WORKLOADS[name]
    if changes is not None:
        work = replace(work, changes=(*work.changes[:-1], changes))
    expected = (windows if work.style == "window" else histories)(duckdb.connect(), work, keys, folder)
    (folder / f"{name}.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    if sys.argv[1] == "--text":
        write_text(sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
    else:
        main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]) if len(sys.argv) > 4 else None)
