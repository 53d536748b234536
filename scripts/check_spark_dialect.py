"""Checks that Spark gives the answers that `cargo test` expects of the `spark` dialect.

It needs Java and `pyspark`. With `--fill`, cases that have no answer yet are given Spark's.
"""

import importlib
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/interop"))


def main() -> int:
    # Timestamps reach Python in its local time.
    os.environ.update(TZ="UTC", SPARK_LOCAL_IP="127.0.0.1")
    time.tzset()
    # Loaded by name, so that type checks need no Spark.
    pyspark, errors, table = map(importlib.import_module, ["pyspark.sql", "pyspark.errors", "dialect_table"])
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.sql.ansi.enabled": "true",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": "1",
            "spark.sql.warehouse.dir": folder,
            "spark.ui.enabled": "false",
        }
        spark = pyspark.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        spark.sparkContext.setLogLevel("OFF")

        def run(sql: str) -> tuple[str, Sequence[object]] | None:
            try:
                frame = spark.sql(sql)
                kind = frame.dtypes[0][1].upper().partition("(")[0].removesuffix("_NTZ")
                return kind, [value for (value,) in frame.collect()]
            except errors.PySparkException:
                return None

        wrong = table.differences("spark", run, fill="--fill" in sys.argv)
        print(*wrong, f"{len(wrong)} answers differ from those of Spark {spark.version}", sep="\n")
        spark.stop()
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
