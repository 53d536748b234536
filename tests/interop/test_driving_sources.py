"""What a run reads of its driving source, as strace sees it, and a source that Python `deltalake` rewrites."""

import re
import subprocess
import unittest
from datetime import date, datetime

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from test_other_writers import BINARY, KINDS, Project

JOINED = "SELECT id::INT, value::INT, day::DATE, label::TEXT, {time} AS got FROM raw.s CROSS JOIN raw.labels"


def joined(test, kind, time):
    project = Project(test, kind, [])
    project.write("models/m.sql", f"MODEL (name db.m, kind {kind}); {JOINED.format(time=time)}")
    project.write("sources/raw/labels.csv", "label\nold\n")
    return project


class DrivingSources(unittest.TestCase):
    def test_a_run_with_a_lookup_opens_only_new_files(self):
        for kind in KINDS:
            with self.subTest(kind=kind):
                project = joined(self, kind, "s._file_time")
                for day in (2, 3, 4):
                    project.run_day(day)
                project.write("sources/raw/labels.csv", "label\nnew\n")
                rows = "".join(f"{key},0,2024-03-0{5 - key % 2}\n" for key in range(5, 105))
                project.write("sources/raw/s/2024-03-05.csv", "id,value,day\n" + rows)
                trace = project.root / "trace"
                command = ["strace", "--follow-forks", "--trace=open,openat", "--output", trace, BINARY, "run"]
                subprocess.run(command, cwd=project.root, capture_output=True, check=True)
                self.assertEqual(set(re.findall(r"raw/s/(.*?\.csv)", trace.read_text())), {"2024-03-05.csv"})

    def test_optimize_of_the_source_applies_nothing_again(self):
        def deliver(project, day):
            keys = range(day, day + 100)
            rows = {
                "id": list(keys),
                "value": [day if key == 30 else 0 for key in keys],
                "day": [date(2024, 3, day - key % 2) for key in keys],
                "loaded": [datetime(2024, 3, day)] * len(keys),
            }
            write_deltalake(project.root / "sources/raw/s", pa.table(rows), mode="append")

        def rows_after(kind, optimize):
            project = joined(self, kind, "loaded")
            for day in (2, 3, 4):
                deliver(project, day)
                project.everwas("run")
            project.write("sources/raw/labels.csv", "label\nnew\n")
            deliver(project, 5)
            if optimize:
                merged = DeltaTable(project.root / "sources/raw/s").optimize.compact()
                self.assertEqual(merged["numFilesRemoved"], 4)
            self.assertNotIn("warning", project.everwas("run"))
            self.assertIn("nothing new", project.everwas("run"))
            return project.rows()

        for kind in KINDS:
            with self.subTest(kind=kind):
                rows = rows_after(kind, optimize=True)
                self.assertEqual({row["label"] for row in rows}, {"old", "new"})
                self.assertEqual(rows, rows_after(kind, optimize=False))

    def changing(self, kind):
        """A project that reads a Delta table, and a function that overwrites the table with `{id: day}`."""
        project = Project(self, kind, [])
        project.write("models/m.sql", f"MODEL (name db.m, kind {kind}); SELECT id, got FROM raw.s")

        def overwrite(days):
            rows = {"id": list(days), "got": [date(2024, 3, day) for day in days.values()]}
            write_deltalake(project.root / "sources/raw/s", pa.table(rows), mode="overwrite")

        return project, overwrite

    def test_an_upsert_gets_the_rows_that_come_as_others_move_to_a_later_batch(self):
        project, overwrite = self.changing("INCREMENTAL_BY_UNIQUE_KEY (unique_key id, ingest_column got)")
        days = {0: 1} | dict.fromkeys(range(1, 1000), 2)
        for change in ({}, dict.fromkeys(range(1, 50), 3) | {1000: 2}):
            days |= change
            overwrite(days)
            project.everwas("run")
        self.assertEqual({row["id"]: row["got"].day for row in project.rows()}, days)

    def test_a_late_row_of_a_purged_batch_is_not_taken_for_a_correction(self):
        project, overwrite = self.changing("INCREMENTAL_UNMANAGED (ingest_column got)")
        overwrite({1: 1, 2: 1, 3: 2})
        project.everwas("run")
        overwrite({4: 1, 3: 2})
        self.assertIn("--force", project.everwas("run", code=1))
        project.everwas("run", "--force")
        self.assertEqual(sorted(row["id"] for row in project.rows()), [1, 2, 3, 4])
