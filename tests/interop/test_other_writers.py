"""Python `deltalake` optimizes, vacuums, writes to and restores a table, and everwas runs on.

Run with `python -m unittest discover -s tests/interop`. EVERWAS names the binary, by default the debug build.
"""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, TableFeatures, write_deltalake

BINARY = Path(os.environ.get("EVERWAS", Path(__file__).parents[2] / "target/debug/everwas")).resolve()
HISTORY = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, invalidate_hard_deletes true, ingest_column got)"
KINDS = [
    HISTORY,
    "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got, columns value)",
    "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, ingest_column got)",
    "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1)",
]


class Project:
    def __init__(self, test, kind, days):
        folder = tempfile.TemporaryDirectory()
        test.addCleanup(folder.cleanup)
        self.root = Path(folder.name)
        self.path = self.root / "warehouse/db/m"
        query = "SELECT id::INT, value::INT, day::DATE, _file_time AS got FROM raw.s"
        self.write("models/m.sql", f"MODEL (name db.m, kind {kind}); {query}")
        for day in days:
            self.run_day(day)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def everwas(self, *arguments, code=0):
        done = subprocess.run([BINARY, *arguments], cwd=self.root, capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def run_day(self, day):
        """Each day one key goes, one comes and one changes."""
        rows = [f"{key},{day if key == 30 else 0},2024-03-{day - key % 2:02}\n" for key in range(day, day + 100)]
        self.write(f"sources/raw/s/2024-03-{day:02}.csv", "id,value,day\n" + "".join(rows))
        return self.everwas("run")

    def table(self):
        return DeltaTable(self.path)

    def query(self, sql):
        return pa.table(QueryBuilder().register("t", self.table()).execute(sql).read_all())

    def rows(self):
        return sorted(self.query("SELECT * FROM t").to_pylist(), key=repr)

    def vacuum(self, full):
        return self.table().vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=full)


class OtherWriters(unittest.TestCase):
    def test_vacuum_spares_live_deletion_vectors_and_the_journal(self):
        expected = Project(self, HISTORY, [2, 3, 4, 5]).rows()
        for full in (False, True):
            with self.subTest(full=full):
                project = Project(self, HISTORY, [2, 3, 4])
                before = project.rows()
                project.vacuum(full)
                self.assertTrue(list(project.path.glob("deletion_vector_*")))
                self.assertEqual(project.rows(), before)
                self.assertEqual(project.everwas("check"), "db.m: ok\n")
                project.run_day(5)
                project.vacuum(full)
                project.everwas("restate", "db.m", "--from", "2024-03-03")
                self.assertEqual(project.rows(), expected)

    def test_undo_refuses_once_vacuum_has_taken_its_files(self):
        project = Project(self, "FULL (ingest_column got)", [2, 3])
        self.assertTrue(project.vacuum(full=False))
        self.assertIn("no longer kept", project.everwas("undo", "db.m", code=1))

    def test_runs_repairs_and_compact_are_right_after_optimize(self):
        for kind in KINDS:
            with self.subTest(kind=kind):
                plain, project = Project(self, kind, [2, 3, 5]), Project(self, kind, [2, 3, 5])
                for day in (6, 4):
                    self.assertGreater(project.table().optimize.compact()["numFilesRemoved"], 1)
                    project.vacuum(full=True)
                    self.assertNotIn("another program", project.run_day(day))
                    plain.run_day(day)
                    self.assertEqual(project.rows(), plain.rows())
                project.table().optimize.compact()
                project.everwas("compact")
                self.assertFalse([uri for uri in project.table().file_uris() if "part-" in uri and "KEY" not in kind])
                project.run_day(7)
                plain.run_day(7)
                self.assertEqual(project.rows(), plain.rows())
                self.assertEqual(project.everwas("check"), "db.m: ok\n")

    def test_the_list_of_files_matches_its_checksum_in_another_engines_checkpoint(self):
        project = Project(self, HISTORY, [2, 3])
        changes = [
            lambda table: None,
            lambda table: table.optimize.compact(),
            lambda table: table.alter.set_table_properties({"delta.checkpoint.writeStatsAsStruct": "true"}),
            lambda table: table.alter.set_table_properties({"delta.checkpoint.writeStatsAsJson": "false"}),
        ]
        for day, change in enumerate(changes, 4):
            change(project.table())
            project.run_day(day)
            project.table().create_checkpoint()
            self.assertEqual(project.everwas("check"), "db.m: ok\n")
        project.everwas("forget", "db.m", "50", "--yes")
        self.assertEqual(list(project.path.glob("part-*")), [])
        self.assertEqual(project.everwas("check"), "db.m: ok\n")

    def test_a_write_that_breaks_the_rules_stops_runs_until_it_is_taken_back(self):
        project = Project(self, HISTORY, [2, 3])
        good = project.table().version()
        write_deltalake(project.path, project.query("SELECT * FROM t WHERE id = 50"), mode="append")
        for command in ("run", "check"):
            self.assertIn("key 50 has an open version that is not its last", project.everwas(command, code=1))
        project.table().restore(good)
        project.run_day(4)
        self.assertEqual(project.rows(), Project(self, HISTORY, [2, 3, 4]).rows())

    def test_a_write_that_keeps_the_rules_is_warned_of(self):
        project = Project(self, HISTORY, [2])
        project.table().delete("id = 50")
        self.assertIn("another program has changed rows", project.run_day(3))
        self.assertNotIn("another program", project.run_day(4))

    def test_features_that_spark_declares_do_not_stop_runs(self):
        project = Project(self, HISTORY, [2])
        features = [TableFeatures.Invariants, TableFeatures.CheckConstraints, TableFeatures.ChangeDataFeed]
        project.table().alter.add_feature(features, allow_protocol_versions_increase=True)
        self.assertIn("invariants", project.table().protocol().writer_features)
        project.run_day(3)
        self.assertEqual(project.rows(), Project(self, HISTORY, [2, 3]).rows())

    def test_an_append_only_table_loses_no_row(self):
        project = Project(self, "FULL", [2])
        before = project.rows()
        project.table().alter.set_table_properties({"delta.appendOnly": "true"})
        project.write("sources/raw/s/2024-03-03.csv", "id,value,day\n1,1,2024-03-03\n")
        self.assertIn("append-only", project.everwas("run", code=1))
        self.assertEqual(project.rows(), before)

    def test_restore_cannot_lose_a_batch_unseen(self):
        project = Project(self, "INCREMENTAL_UNMANAGED (ingest_column got)", [2, 3])
        expected = project.rows()
        project.table().restore(0)
        self.assertIn("everwas undo", project.everwas("run", code=1))
        project.everwas("undo", "db.m")
        project.everwas("run")
        self.assertEqual(project.rows(), expected)
