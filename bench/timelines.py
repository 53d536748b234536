"""Times two joins with histories in everwas and in DuckDB, and checks that both give the same result.

`join` builds the history of a join of two histories. `facts` gives each fact the version of the `daily` table that held
at its time. DuckDB reads the same versions from Parquet, and both tools use every core. DuckDB runs only in child
processes: Linux reports a child's peak memory as at least that of its parent.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

from shapes import PAYLOAD, draw
from trial import ENVIRONMENT, Trial, Usage, build_of, measure
from workloads import DAILY, day_text

LIMIT = "1GB"
NEVER = "TIMESTAMPTZ '9999-12-31'"
DUCKDB = """import duckdb, os, sys
config = {'threads': len(os.sched_getaffinity(0)), 'preserve_insertion_order': False}
db = duckdb.connect(config=config | {'autoinstall_known_extensions': False})
print(db.execute('SET enable_progress_bar = false').execute(sys.argv[1]).fetchall())"""

# The columns that the join takes from each history. Each also has a `revision`, which the join leaves out.
HISTORIES = {"accounts": ("standing", "credit"), "routes": ("port", "rating")}
YEAR_SECONDS = 365 * 86400
JOINT_MODEL = """MODEL (name crm.joint, kind SCD_TYPE_2_BY_QUERY (unique_key id));
SELECT a.id, a.standing, a.credit, r.port, r.rating FROM crm.accounts AS a JOIN crm.routes AS r ON r.id = a.id"""
JOINT_COLUMNS = "id, standing, credit, port, rating"

FACTS_QUERY = """SELECT count(*) AS facts, count(a.credit) AS matched, sum(a.credit) AS credit
    FROM raw.facts AS f LEFT JOIN crm.accounts AS a
    ON a.id = f.id AND a.valid_from <= f.t AND (a.valid_to IS NULL OR f.t < a.valid_to)"""
ASOF_SQL = """SELECT count(*) AS facts, count(credit) AS matched, sum(credit) AS credit FROM (
    SELECT if(a.valid_to IS NULL OR f.t < a.valid_to, a.credit, NULL) AS credit
    FROM 'sources/raw/facts.parquet' AS f ASOF LEFT JOIN 'accounts.parquet' AS a
    ON a.id = f.id AND a.valid_from <= f.t)"""
HASH_JOIN_SQL = f"""SELECT count(*) AS facts, count(a.credit) AS matched, sum(a.credit) AS credit
    FROM 'sources/raw/facts.parquet' AS f LEFT JOIN 'accounts.parquet' AS a
    ON a.id = f.id AND a.valid_from <= f.t AND f.t < coalesce(a.valid_to, {NEVER})"""


@dataclass(frozen=True)
class Benchmark:
    start: Path
    """The project before a timed run, with the versions as Parquet for DuckDB."""
    commands: dict[str, list[str]]
    """For each tool. DuckDB's write `result.parquet`."""
    checked: str
    """The columns of the result."""
    export: list[str]
    """The command that writes everwas's result to `result.parquet`, if its timed command does not."""


def duckdb(sql: str) -> list[str]:
    return [sys.executable, "-c", DUCKDB, sql]


def copy(query: str, name: str) -> list[str]:
    """Snappy is what everwas writes."""
    return duckdb(f"COPY ({query}) TO '{name}' (FORMAT parquet, COMPRESSION snappy)")


def generated(query: str, path: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        measure(copy(query, "partial.parquet"), path.parent)
        path.with_name("partial.parquet").rename(path)
    return path


def link_source(project: Path, name: str, file: Path) -> None:
    (project / "sources/raw").mkdir(parents=True, exist_ok=True)
    (project / f"sources/raw/{name}.parquet").symlink_to(file)


def export(everwas: str, table: str, columns: str, name: str) -> list[str]:
    return [everwas, "query", f"SELECT {columns}, valid_from, valid_to FROM crm.{table}", "--output", f"{name}.parquet"]


def built(everwas: str, folder: Path, build: Callable[[], Path]) -> Path:
    """Keeps the project that `build` makes, once for each build of everwas."""
    start = folder / build_of(everwas)
    if not start.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        build().rename(start)
    return start


def events(name: str, keys: int, versions: int) -> str:
    """A year's change feed in order of time, which gives a key `versions` versions on average.

    One change in three is only to `revision`. One version in twenty ends in a delete, after which its key may return.
    """
    salt = 30 + 10 * list(HISTORIES).index(name)
    # Two neighbours share their versions, which makes the total exact.
    spread = f"({draw(2 * versions - 1, salt, 'n // 2')} - {versions - 1}) * (n % 2 * 2 - 1)"
    values = ", ".join(f"{PAYLOAD[column]} AS {column}" for column in HISTORIES[name])
    return f"""
        WITH counts AS (SELECT n, {versions} + {spread} AS total FROM range({keys}) AS keys(n)),
        slots AS (SELECT n, unnest(range(total)) AS revision, {YEAR_SECONDS} // total AS length FROM counts),
        changes AS (
            SELECT n, revision, (revision + 1) * length AS slot_end,
                revision * length + {draw(YEAR_SECONDS, salt + 1, "n", "revision")} % (length - 1) AS second,
                (revision + {draw(3, salt + 2, "n")}) * 2 // 3 AS day,
                unnest(if({draw(20, salt + 3, "n", "revision")} = 0, [false, true], [false])) AS gone
            FROM slots)
        SELECT n AS id, {values}, revision::INT AS revision, gone,
            make_timestamp((epoch(DATE '2023-01-01')::BIGINT + if(gone, (second + slot_end) // 2, second)) * 1000000)
                AS updated_at
        FROM changes ORDER BY updated_at"""


def merged(name: str) -> str:
    """A history without `revision`, in which touching equal versions are one. An open version ends at `NEVER`.

    A key's equal versions touch if their lengths add up to their span. So only the few with a gap need sorting.
    """
    columns = ("id", *HISTORIES[name])
    values = ", ".join(columns)
    versions = f"(SELECT {values}, valid_from AS since, coalesce(valid_to, {NEVER}) AS till FROM '{name}.parquet')"
    equal = " AND ".join(f"v.{column} IS NOT DISTINCT FROM g.{column}" for column in columns)
    return f"""
        WITH spans AS MATERIALIZED (
            SELECT {values}, min(since) AS first, max(till) AS last,
                sum(epoch_us(till) - epoch_us(since)) < epoch_us(last) - epoch_us(first) AS has_gap
            FROM {versions} GROUP BY {values}),
        marked AS (
            SELECT *, since IS DISTINCT FROM lag(till) OVER (PARTITION BY {values} ORDER BY since) AS is_start
            FROM {versions} AS v SEMI JOIN (FROM spans WHERE has_gap) AS g ON {equal}),
        numbered AS (SELECT *, count_if(is_start) OVER (PARTITION BY {values} ORDER BY since) AS stretch FROM marked)
        SELECT {values}, first, last FROM spans WHERE NOT has_gap
        UNION ALL SELECT {values}, min(since), max(till) FROM numbered GROUP BY {values}, stretch"""


def joint_sql() -> str:
    """Merging before the join is faster than after it, and is enough where the join keeps every merged column."""
    return f"""SELECT a.{JOINT_COLUMNS}, greatest(a.first, r.first) AS valid_from,
            nullif(least(a.last, r.last), {NEVER}) AS valid_to
        FROM ({merged("accounts")}) AS a JOIN ({merged("routes")}) AS r
        ON a.id = r.id AND a.first < r.last AND r.first < a.last"""


def join(everwas: str, cache: Path, keys: int, versions: int) -> Benchmark:
    label = f"join-{keys}-{versions}"

    def build() -> Path:
        project = cache / "project"
        shutil.rmtree(project, ignore_errors=True)
        (project / "models").mkdir(parents=True)
        for name in HISTORIES:
            feed = generated(events(name, keys, versions), cache / "data" / label / f"{name}.parquet")
            link_source(project, name, feed)
            model = f"MODEL (name crm.{name}, kind SCD_TYPE_2_BY_EVENT (unique_key id, delete_when gone))"
            (project / f"models/{name}.sql").write_text(f"{model};\nSELECT * FROM raw.{name}")
        measure([everwas, "run"], project)
        for name, columns in HISTORIES.items():
            measure(export(everwas, name, ", ".join(("id", *columns)), name), project)
        (project / "models/joint.sql").write_text(JOINT_MODEL)
        return project

    return Benchmark(
        built(everwas, cache / "starts" / label, build),
        {"everwas": [everwas, "run", "crm.joint"], "duckdb": copy(joint_sql(), "result.parquet")},
        f"{JOINT_COLUMNS}, epoch_us(valid_from), epoch_us(valid_to)",
        export(everwas, "joint", JOINT_COLUMNS, "result"),
    )


def facts(everwas: str, cache: Path, keys: int, count: int) -> Benchmark:
    """The facts are of any key alike, and spread evenly from a day before the first change to a day after the last."""
    trial = Trial("daily", "everwas", everwas, keys, cache)
    label = f"facts-{trial.size}-{count}"
    step = len(DAILY.changes) * 86400 * 10**6 // count
    rows = f"""SELECT {draw(trial.size, 50, "range")} AS id,
        make_timestamptz(epoch_us(TIMESTAMP '{day_text(1)} 06:00') + range * {step}) AS t FROM range({count})"""

    def build() -> Path:
        trial.timed(trial.start())
        measure(export(everwas, "accounts", "id, credit", "accounts"), trial.project)
        link_source(trial.project, "facts", generated(rows, cache / "data" / label / "facts.parquet"))
        return trial.project

    return Benchmark(
        built(everwas, cache / "starts" / label, build),
        {
            "everwas": [everwas, "query", FACTS_QUERY, "--output", "result.parquet"],
            "duckdb, ASOF JOIN": copy(ASOF_SQL, "result.parquet"),
            "duckdb, hash join": copy(HASH_JOIN_SQL, "result.parquet"),
        },
        "facts, matched, (credit * 100)::BIGINT",
        [],
    )


def timed(benchmark: Benchmark, tool: str, project: Path, settings: str = "") -> Usage:
    shutil.rmtree(project, ignore_errors=True)
    # Neither tool changes a file, so links will do.
    shutil.copytree(benchmark.start, project, symlinks=True, copy_function=os.link)
    (project / "everwas.toml").write_text(settings)
    os.sync()
    return measure(benchmark.commands[tool], project)


def checksum(benchmark: Benchmark, tool: str, project: Path) -> str:
    """The number of rows in the last run's result, and the sum of their hashes."""
    if tool == "everwas" and benchmark.export:
        measure(benchmark.export, project)
    command = duckdb(f"SELECT count(*), sum(hash({benchmark.checked})) FROM 'result.parquet'")
    return subprocess.run(command, cwd=project, env=ENVIRONMENT, check=True, stdout=subprocess.PIPE, text=True).stdout


def show(name: str, tool: str, usages: list[Usage]) -> None:
    usage = Usage(*map(statistics.median, zip(*map(astuple, usages), strict=True)))
    print(f"| {name} | {tool} | {usage.seconds:.3f} | {usage.peak_mb:.0f} | {usage.written_mb:.1f} |", flush=True)


def race(name: str, benchmark: Benchmark, project: Path, repeat: int) -> str:
    """The tools take turns, so that a busy moment on the machine does not favour one. Returns their checksum."""
    for file in benchmark.start.rglob("*.parquet"):
        subprocess.run(["cat", file], stdout=subprocess.DEVNULL, check=True)  # into the page cache
    usages: dict[str, list[Usage]] = {tool: [] for tool in benchmark.commands}
    found = {}
    for turn in range(repeat):
        for tool in usages:
            usages[tool].append(timed(benchmark, tool, project))
            if turn == 0:
                found[tool] = checksum(benchmark, tool, project)
        if len(set(found.values())) > 1:
            sys.exit(f"{name}: a result is WRONG. The rows and checksums are {found}")
    for tool in usages:
        show(name, tool, usages[tool])
    return found["everwas"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", metavar="BENCHMARK", help="default: both join and facts")
    parser.add_argument("--everwas", type=Path, default=Path("target/release/everwas"), help="a release build")
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--versions", type=int, default=2, help="of the average key, in each history of `join`")
    parser.add_argument("--facts", type=int, help="default: ten for each key")
    parser.add_argument("--repeat", type=int, default=3, help="0 only prepares the data and the tables")
    parser.add_argument("--cache", type=Path, default=Path("target/bench"), help="for data and starting tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.benchmarks) - {"join", "facts"}:
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    everwas, cache, keys = str(arguments.everwas.absolute()), arguments.cache.resolve(), arguments.keys
    project, benchmarks = cache / "project", {}
    for name in arguments.benchmarks or ("join", "facts"):
        start = time.perf_counter()
        if name == "join":
            benchmarks[name] = join(everwas, cache, keys, arguments.versions)
        else:
            benchmarks[name] = facts(everwas, cache, keys, arguments.facts or 10 * keys)
        print(f"{name}: prepared in {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if not arguments.repeat:
        return
    print("| Benchmark | Tool | Seconds | Peak MB | Written MB |\n| --- | --- | ---: | ---: | ---: |")
    expected = {name: race(name, benchmark, project, arguments.repeat) for name, benchmark in benchmarks.items()}
    # These come last, so that a run that fails for lack of memory costs none of the figures above.
    for name, benchmark in benchmarks.items():
        usage = timed(benchmark, "everwas", project, f'memory_limit = "{LIMIT}"\n')
        if checksum(benchmark, "everwas", project) != expected[name]:
            sys.exit(f"{name}: the result under a limit of {LIMIT} is WRONG")
        show(name, f"everwas, limit {LIMIT}", [usage])


if __name__ == "__main__":
    main()
