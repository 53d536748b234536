"""Times `daily` on Spark against a hand-written Delta MERGE. docs/scale.md says how to set it up."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import SparkSession
from shapes import SHAPES
from trial import Trial, generate
from workloads import WORKLOADS, day_text, file_name

DAY = len(WORKLOADS["daily"].changes) - 1
NOW = f"{day_text(DAY + 1)} 06:00:00"
TABLE = "warehouse/crm/accounts"
COLUMNS = ["id", *SHAPES["plain"].values]


def merge(table: Path, export: Path) -> str:
    """Only the changes are merged: a key to close its version, and a row with no key to match to open the next."""
    same = " AND ".join(f"old.{column} <=> new.{column}" for column in COLUMNS)
    return f"""MERGE INTO delta.`{table}` AS old USING (
            SELECT explode(CASE WHEN new.id IS NULL THEN array(old.id) WHEN old.id IS NULL THEN array(NULL)
                ELSE array(old.id, NULL) END) AS merge_key, new.*
            FROM parquet.`{export}` AS new
            FULL JOIN (SELECT * FROM delta.`{table}` WHERE valid_to IS NULL) AS old ON old.id = new.id
            WHERE NOT ({same})
        ) AS new ON old.id = new.merge_key AND old.valid_to IS NULL
        WHEN MATCHED THEN UPDATE SET valid_to = TIMESTAMP '{NOW}'
        WHEN NOT MATCHED THEN INSERT ({", ".join(COLUMNS)}, valid_from, valid_to)
            VALUES ({", ".join(f"new.{column}" for column in COLUMNS)}, TIMESTAMP '{NOW}', NULL)"""


def work_between(events: Path, start: float, end: float) -> list[float]:
    """From Spark's event log: the stages that shuffled over a megabyte, and the megabytes shuffled and written."""
    shuffled: dict[int, int] = {}
    written = 0
    for line in (line for log in events.glob("app-*") for line in log.read_text().splitlines()[:-1]):
        event = json.loads(line)
        if "Task Metrics" in event and start <= event["Task Info"]["Launch Time"] / 1000 <= end:
            stage, metrics = event["Stage ID"], event["Task Metrics"]
            shuffled[stage] = shuffled.get(stage, 0) + metrics["Shuffle Write Metrics"]["Shuffle Bytes Written"]
            written += metrics["Output Metrics"]["Bytes Written"]
    return [sum(size > 1e6 for size in shuffled.values()), sum(shuffled.values()) / 1e6, written / 1e6]


def last_day(trial: Trial, per_mille: int) -> Path:
    """The folder with the export of a last day on which so many keys in a thousand change, and what that must give."""
    if per_mille == WORKLOADS["daily"].changes[DAY]:
        return trial.data
    folder = trial.data / f"changed-{per_mille}"
    if not (folder / "daily.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for day in range(DAY):  # These are the same, and the generator keeps a file that it finds.
            (folder / file_name(day)).hardlink_to(trial.export(day))
        generate("daily", trial.size, folder, per_mille)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--everwas", type=Path, default=Path("target/release/everwas"))
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument(
        "--changed",
        type=float,
        default=1,
        metavar="PERCENT",
        help="of the keys, to a tenth; above 4 million changed keys, as with 90, everwas shuffles whole rows",
    )
    parser.add_argument("--repeat", type=int, default=3, help="after one run of each that warms the cluster up")
    parser.add_argument("--cache", type=Path, default=Path("target/bench"))
    arguments = parser.parse_args()
    if not 0 <= arguments.changed <= 100:
        parser.error("--changed must be from 0 to 100")
    url, cache, everwas = os.environ["EVERWAS_TEST_SPARK"], arguments.cache.resolve(), arguments.everwas.resolve()
    spark = SparkSession.builder.remote(url).config("spark.sql.session.timeZone", "UTC").getOrCreate()

    trial = Trial("daily", "everwas", str(everwas), arguments.keys, cache)
    ours = trial.start()
    data = last_day(trial, round(arguments.changed * 10))
    export, work = data / file_name(DAY), cache / "spark"
    shutil.rmtree(work, ignore_errors=True)
    # The same rows, written by Spark, with open and closed versions in files of their own.
    theirs, stored = work / "start", f"SELECT * FROM delta.`{ours / TABLE}` WHERE valid_to"
    spark.sql(f"""CREATE TABLE delta.`{theirs / TABLE}` USING delta TBLPROPERTIES (delta.enableDeletionVectors = true)
        AS {stored} IS NULL UNION ALL {stored} IS NOT NULL""")

    def run_everwas(project: Path) -> None:
        (project / "sources/raw").mkdir(parents=True)
        (project / "sources/raw/accounts.parquet").hardlink_to(export)
        command = [str(everwas), "run", "--execution-time", NOW, "--engine", url]
        subprocess.run(command, cwd=project, check=True, stdout=subprocess.DEVNULL)

    tools: dict[str, tuple[Path, Callable[[Path], object]]] = {
        "everwas": (ours, run_everwas),
        "MERGE": (theirs, lambda project: spark.sql(merge(project / TABLE, export))),
    }
    spans: dict[str, list[tuple[float, float]]] = {tool: [] for tool in tools}
    for _ in range(arguments.repeat + 1):
        for tool, (start, run) in tools.items():
            # Spark remembers a Delta log by its path.
            project = shutil.copytree(start, work / uuid.uuid4().hex, copy_function=os.link)
            began = time.time()
            run(project)
            spans[tool].append((began, time.time()))
            totals = "count(*), count_if(valid_to IS NULL), CAST(sum(IF(valid_to IS NULL, credit, 0)) * 100 AS BIGINT)"
            found = spark.sql(f"SELECT {totals} FROM delta.`{project / TABLE}`").collect()[0]
            if list(found) != json.loads((data / "daily.json").read_text()):
                sys.exit(f"the table of {tool} is WRONG")
    shutil.rmtree(work)

    print("| Tool | Seconds | Range | Shuffles | Shuffled MB | Written MB |\n| --- | ---: | --- | ---: | ---: | ---: |")
    for tool, (_, *timed) in spans.items():
        seconds = [end - start for start, end in timed]
        shuffles, shuffled, written = work_between(Path(os.environ["SPARK_EVENTS"]), *timed[-1])
        times = f"{statistics.median(seconds):.1f} | {min(seconds):.1f} to {max(seconds):.1f}"
        print(f"| {tool} | {times} | {shuffles} | {shuffled:.0f} | {written:.0f} |")


if __name__ == "__main__":
    main()
