"""usage: year.py EVERWAS FOLDER [KEYS]. Times the last days of a year of 1% changes against its second day.

A year of exports would take too long to write. So one file lists the days on which each key changes, and on the days
that are not timed the model works the export out from that.
"""

import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import duckdb
from shapes import SHAPES, draw
from trial import Usage, measure
from workloads import DAILY, TYPED, TYPES, day_text

DAYS = 365
TIMED = range(DAYS - 15, DAYS)
CHANGES = range(1, 15)
"""Hardly a key changes more often in a year."""


def write_plan(path: Path, keys: int) -> None:
    """On any day, a key changes with a chance of one in a hundred."""
    gaps = [f"ceil(ln(({draw(10**6, 30 + change, 'n', '0')} + 0.5) / 1e6) / ln(0.99))" for change in CHANGES]
    days = ", ".join(f"least({' + '.join(gaps[:change])}, {DAYS})::SMALLINT AS c{change}" for change in CHANGES)
    rows = f"SELECT {SHAPES[DAILY.shape].select()}, {days} FROM (SELECT range AS n, 0 AS day FROM range({keys}))"
    duckdb.execute(f"COPY ({rows}) TO $path", {"path": str(path)})


def changes_by(day: int) -> str:
    return " + ".join(f"(c{change} <= {day})::INT" for change in CHANGES)


def columns_on(day: int) -> str:
    values = {name: name for name in TYPES} | {"credit": f"(credit + {changes_by(day)})"}
    return ", ".join(f"{value}::{TYPES[name]} AS {name}" for name, value in values.items())


def write_export(project: Path, day: int) -> None:
    """Shuffled anew, as for `daily`."""
    rows = f"SELECT {columns_on(day)} FROM read_parquet($plan) ORDER BY hash(hash(id, {day}))"
    paths = {name: str(project / f"sources/raw/{name}.parquet") for name in ("plan", "accounts")}
    duckdb.execute(f"COPY ({rows}) TO $accounts", paths)


def run(everwas: str, project: Path, day: int, is_timed: bool) -> Usage:
    model = DAILY.model("everwas")
    from_plan = model.replace(f"{TYPED} FROM raw.accounts", f"{columns_on(day)} FROM raw.plan")
    # It may be a link to another project's file.
    (project / "models/accounts.sql").unlink(missing_ok=True)
    (project / "models/accounts.sql").write_text(model if is_timed else from_plan)
    os.sync()
    return measure([everwas, "run", "--execution-time", day_text(day + 1)], project)


def second_day(everwas: str, start: Path) -> Usage:
    project = start.with_name("second")
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(start, project, copy_function=os.link)
    return run(everwas, project, 1, is_timed=True)


def main(everwas: str, folder: Path, keys: int) -> None:
    project, start = folder / "year", folder / "start"
    for left_over in (project, start):
        shutil.rmtree(left_over, ignore_errors=True)
    for part in ("models", "sources/raw"):
        (project / part).mkdir(parents=True)
    write_plan(project / "sources/raw/plan.parquet", keys)
    run(everwas, project, 0, is_timed=False)
    shutil.copytree(project, start)
    write_export(start, 1)
    for day in range(1, TIMED.start):
        run(everwas, project, day, is_timed=False)

    print("| Day | Seconds | Written MB | The second day, just before |\n| ---: | ---: | ---: | ---: |")
    lates, seconds = [], []
    for day in TIMED:
        write_export(project, day)
        seconds.append(second_day(everwas, start).seconds)
        late = run(everwas, project, day, is_timed=True)
        lates.append(late.seconds)
        print(f"| {day + 1} | {late.seconds:.3f} | {late.written_mb:.0f} | {seconds[-1]:.3f} |", flush=True)
    print(f"| Median | {statistics.median(lates):.3f} | | {statistics.median(seconds):.3f} |")

    changes = f"SELECT {changes_by(DAYS - 1)} AS n FROM raw.plan"
    found, expected = (
        subprocess.check_output([everwas, "query", sql, "--format", "csv"], cwd=project, text=True)
        for sql in (
            "SELECT count(*) AS versions, count(valid_to) AS closed FROM crm.accounts",
            f"SELECT count(*) + sum(n) AS versions, sum(n) AS closed FROM ({changes})",
        )
    )
    if found != expected:
        sys.exit("the table is WRONG")
    for done in (project, start, folder / "second"):
        shutil.rmtree(done)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(
        str(Path(sys.argv[1]).resolve()),
        Path(sys.argv[2]).resolve(),
        int(sys.argv[3]) if len(sys.argv) > 3 else 5_000_000,
    )
