"""usage: read_csv.py BINARY FOLDER [ROWS]. Times everwas and DuckDB reading every column of one clean CSV file."""

import statistics
import subprocess
import sys
from pathlib import Path

from shapes import SHAPES
from trial import measure
from workloads import TYPES

DUCKDB = "import duckdb, sys; duckdb.execute('SET enable_progress_bar = false').execute(sys.argv[1]).fetchall()"


def main(binary: Path, project: Path, rows: int) -> None:
    shape, file = SHAPES["plain"], project / "sources/raw/accounts.csv"
    file.parent.mkdir(parents=True, exist_ok=True)
    generate = f"SELECT {shape.select()} FROM (SELECT range AS n, 0 AS day FROM range({rows}))"
    subprocess.run([sys.executable, "-c", DUCKDB, f"COPY ({generate}) TO '{file.name}'"], cwd=file.parent, check=True)
    typed = [f"{name}::{kind}" for name, kind in TYPES.items()]
    print("| Types | everwas | DuckDB |\n| --- | ---: | ---: |")
    for label, values in {"cast": typed, "inferred": list(TYPES)}.items():
        sql = f"SELECT {', '.join(f'max({value})' for value in values)} FROM {{}}"
        commands = (
            [str(binary), "query", sql.format("raw.accounts")],
            [sys.executable, "-c", DUCKDB, sql.format("read_csv('sources/raw/accounts.csv')")],
        )
        turns = [[measure(command, project).seconds for command in commands] for _ in range(3)]
        print(f"| {label} |", *(f"{statistics.median(times):.2f} |" for times in zip(*turns, strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 5_000_000)
