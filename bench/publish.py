"""Times publishing a history to Postgres: the first time, and after a day that changes 1% of its keys.

The peer loads the whole table again, with ADBC's driver. Run it through scripts/with-postgres.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from shapes import SHAPES
from trial import Trial, Usage, measure
from workloads import WORKLOADS

RELOAD = """import os, adbc_driver_postgresql.dbapi as adbc, pyarrow.dataset
with adbc.connect(os.environ["EVERWAS_TEST_POSTGRES"]) as db, db.cursor() as cursor:
    cursor.adbc_ingest("reloaded", pyarrow.dataset.dataset("all.parquet").scanner().to_reader(), mode="replace")
    cursor.execute("CREATE INDEX ON reloaded (KEY, valid_from)")
    db.commit()"""


def sql(*statements: str) -> str:
    flags = [f"--command={statement}" for statement in statements]
    command = ["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", os.environ["EVERWAS_TEST_POSTGRES"], *flags]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def timed(command: list[str], trial: Trial) -> Usage:
    # As between two days. Postgres then logs each page whole when it is first changed.
    sql("CHECKPOINT")
    os.sync()
    return measure(command, trial.project)


def require_right(trial: Trial, table: str) -> None:
    is_open = "FILTER (WHERE valid_to IS NULL)"
    found = sql(f"SELECT count(*), count(*) {is_open}, (sum(credit) {is_open} * 100)::bigint FROM {table}")
    if [int(cell) for cell in found.split("|")] != json.loads((trial.data / f"{trial.name}.json").read_text()):
        sys.exit(f"{table} is WRONG")


def one_turn(trial: Trial) -> dict[str, Usage]:
    start = trial.start()
    shutil.rmtree(trial.project, ignore_errors=True)
    shutil.copytree(start, trial.project, copy_function=os.link)
    (trial.project / "everwas.toml").write_text('[databases.bi]\nurl_env = "EVERWAS_TEST_POSTGRES"\n')
    publish = [trial.program, "publish", "--to", "bi"]

    usages = {"The first time": timed(publish, trial)}
    trial.run(WORKLOADS[trial.name].runs[-1])
    usages["After a day"] = timed(publish, trial)
    require_right(trial, "crm.accounts")
    usages["After a day, with `--verify`"] = timed([*publish, "--verify"], trial)
    sql("DROP SCHEMA crm CASCADE")

    measure([trial.program, "query", "SELECT * FROM crm.accounts", "--output", "all.parquet"], trial.project)
    key = ", ".join(SHAPES[WORKLOADS[trial.name].shape].key)
    usages["ADBC's driver loads it all again"] = timed([sys.executable, "-c", RELOAD.replace("KEY", key)], trial)
    require_right(trial, "reloaded")
    sql("DROP TABLE reloaded")
    return usages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["all-scopes", "daily"], help="whose tables to publish")
    parser.add_argument("--everwas", type=Path, default=Path("target/release/everwas"), help="a release build")
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=Path("target/bench"), help="for data and starting tables")
    arguments = parser.parse_args()

    print("| Table | Publishing | Seconds | Peak MB | Each turn |\n| --- | --- | ---: | ---: | --- |")
    for table in arguments.workloads:
        trial = Trial(table, "everwas", str(arguments.everwas.absolute()), arguments.keys, arguments.cache.resolve())
        turns = [one_turn(trial) for _ in range(arguments.repeat)]
        for name in turns[0]:
            seconds = [turn[name].seconds for turn in turns]
            peak = statistics.median(turn[name].peak_mb for turn in turns)
            each = ", ".join(f"{it:.2f}" for it in seconds)
            print(f"| {table} | {name} | {statistics.median(seconds):.2f} | {peak:.0f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
