"""Python `deltalake` reads the change feed of everwas's tables, which must hold exactly the rows that changed."""

import unittest
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder
from test_other_writers import HISTORY, Project

FEED = "'delta.enableChangeDataFeed' = true"
QUERY = "SELECT id::TEXT, value::INT, day::DATE, _file_time AS got FROM raw.s"
UNDATED = "SELECT id::TEXT, value::INT, day::DATE FROM raw.s"
EVENTS = "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got, columns value, delete_when value < 0)"
UPSERT = "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, ingest_column got, delete_when value < 0)"


def snapshot(day):
    """Each day one key goes, one comes and two change, one of them to NULL and back."""
    values = {30: day, 31: "" if day % 2 else 1}
    return [(f"key-{key:03}", values.get(key, 0), f"2024-03-0{1 + key % 2}") for key in range(day, day + 60)]


class Fed(Project):
    """A project whose model `db.m` has a change feed."""

    def __init__(self, test, kind, query=QUERY, more=""):
        super().__init__(test, kind, [])
        self.test, self.header, self.select = test, f"name db.m, kind {kind}{more}", query
        self.set_properties(FEED)
        self.version, self.held = -1, Counter()

    def set_properties(self, *entries):
        properties = f", physical_properties ({', '.join(entries)})" if entries else ""
        self.write("models/m.sql", f"MODEL ({self.header}{properties}); {self.select}")

    def deliver(self, name, rows):
        lines = "".join(",".join(map(str, row)) + "\n" for row in rows)
        self.write(f"sources/raw/s/{name}.csv", "id,value,day\n" + lines)

    def run_day(self, day, rows=None):
        self.deliver(f"2024-03-{day:02}", snapshot(day) if rows is None else rows)
        return self.step("run")

    def step(self, *arguments):
        """Runs a command, and checks the feed of each version that it commits. Returns how many rows went and came."""
        self.everwas(*arguments)
        gone = come = 0
        for version in range(self.version + 1, self.table().version() + 1):
            table = DeltaTable(self.path, version=version)
            rows = pa.table(QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all())
            held = Counter(tuple(row.values()) for row in rows.to_pylist())
            removed, added = self.feed(version, rows.column_names)
            where = f"version {version}, of `everwas {' '.join(arguments)}`"
            self.test.assertEqual(removed & added, Counter(), f"rows on both sides in {where}")
            self.test.assertEqual(removed, self.held - held, f"the rows that went in {where}")
            self.test.assertEqual(added, held - self.held, f"the rows that came in {where}")
            self.version, self.held = version, held
            gone, come = gone + removed.total(), come + added.total()
        return gone, come

    def feed(self, version, columns):
        removed, added = Counter(), Counter()
        sides = {"delete": removed, "update_preimage": removed, "insert": added, "update_postimage": added}
        changes = self.table().load_cdf(starting_version=version, ending_version=version)
        for row in pa.table(changes.read_all()).to_pylist():
            self.test.assertEqual(row["_commit_version"], version)
            sides[row["_change_type"]][tuple(row[column] for column in columns)] += 1
        return removed, added

    def files_with(self, text):
        """Parquet files are decoded too, as compression can hide a text."""

        def holds(file):
            content = file.read_bytes()
            is_parquet = content.startswith(b"PAR1")
            return text.encode() in content or (is_parquet and text in str(pq.ParquetFile(file).read().to_pydict()))

        return [str(file.relative_to(self.path)) for file in self.path.rglob("*") if file.is_file() and holds(file)]


class ChangeFeed(unittest.TestCase):
    def test_a_history_of_snapshots(self):
        for deletion_vectors in ("true", "false"):
            with self.subTest(deletion_vectors=deletion_vectors):
                project = Fed(self, HISTORY)
                project.write("everwas.toml", f"deletion_vectors = {deletion_vectors}")
                self.assertEqual(project.run_day(2), (0, 60))
                # Three versions close, and three open.
                self.assertEqual(project.run_day(3), (3, 6))
                project.run_day(5)
                project.run_day(6)
                self.assertNotIn(0, project.run_day(4))

                self.assertEqual(project.step("restate", "db.m", "--from", "2024-03-03"), (0, 0))
                project.deliver("2024-03-06", [*snapshot(6)[:-1], ("key-065", 7, "2024-03-02")])
                self.assertEqual(project.step("restate", "db.m", "--from", "2024-03-03"), (1, 1))
                self.assertEqual(project.step("undo", "db.m"), (1, 1))
                self.assertEqual(project.step("redo", "db.m"), (1, 1))

                version = project.version
                self.assertEqual(project.step("compact"), (0, 0))
                self.assertGreater(project.version, version)
                self.assertNotIn(0, project.run_day(7))

    def test_undo_of_a_late_batch_and_of_every_run(self):
        project = Fed(self, HISTORY)
        counts = [project.run_day(day) for day in (2, 4, 3)]
        for gone, come in reversed(counts):
            self.assertEqual(project.step("undo", "db.m"), (come, gone))

    def test_overwritten_columns(self):
        project = Fed(self, "SCD_TYPE_2_BY_COLUMN (unique_key id, columns day, overwrite_columns [value])", UNDATED)
        for day, counts in {2: (0, 60), 3: (2, 3)}.items():
            project.deliver("export", snapshot(day))
            self.assertEqual(project.step("run"), counts)

    def test_a_history_of_events(self):
        project, day = Fed(self, EVENTS), "2024-03-01"
        self.assertEqual(project.run_day(2), (0, 60))
        self.assertEqual(project.run_day(6, [("key-010", 1, day), ("key-011", -1, day), ("key-012", 0, day)]), (2, 3))
        # Late events split a version, move the start of one, and change nothing.
        self.assertNotIn(0, project.run_day(4, [("key-010", 1, day), ("key-011", 2, day), ("key-013", 0, day)]))
        self.assertEqual(project.step("restate", "db.m", "--from", "2024-03-03"), (0, 0))
        self.assertNotIn(0, project.run_day(7))
        self.assertNotIn(0, project.step("undo", "db.m"))

    def test_the_history_of_a_query(self):
        for query in (
            "SELECT id, value, label FROM db.h LEFT JOIN raw.labels USING (day)",
            "SELECT day AS id, count(*) AS keys, sum(value) AS total FROM db.h GROUP BY day",
        ):
            with self.subTest(query):
                project = Fed(self, "SCD_TYPE_2_BY_QUERY (unique_key id)", query)
                project.write("models/h.sql", f"MODEL (name db.h, kind {HISTORY}); {QUERY}")
                project.write("sources/raw/labels.csv", "day,label\n2024-03-01,first\n")
                project.run_day(2)
                for day in (3, 5, 4):
                    self.assertNotIn(0, project.run_day(day))
                project.everwas("undo", "db.h")
                self.assertNotIn(0, project.step("run", "db.m"))

    def test_an_upsert(self):
        project = Fed(self, UPSERT)
        self.assertEqual(project.run_day(2), (0, 60))
        rows = [("key-010", 1, "2024-03-01"), ("key-011", -1, "2024-03-02"), ("new", "", "2024-03-01")]
        self.assertEqual(project.run_day(4, rows), (2, 2))
        self.assertEqual(project.run_day(3, [(key, 5, "2024-03-01") for key in ("key-010", "key-012")]), (1, 1))
        self.assertEqual(project.step("undo", "db.m"), (1, 1))

    def test_an_upsert_of_mostly_equal_rows(self):
        project = Fed(self, "INCREMENTAL_BY_UNIQUE_KEY (unique_key id)", UNDATED)
        for day, counts in {2: (0, 60), 3: (2, 3)}.items():
            project.deliver("export", snapshot(day))
            self.assertEqual(project.step("run"), counts)

    def test_a_window_that_is_restated(self):
        project = Fed(self, "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1)")
        self.assertEqual(project.run_day(2), (0, 60))
        # The rows of 2 March are replaced, and differ in their ingest column.
        rows = [row for row in snapshot(2) if row[2] == "2024-03-02"]
        self.assertEqual(project.run_day(3, rows), (30, 30))
        project.deliver("2024-03-03", [*rows[1:], rows[1]])
        self.assertEqual(project.step("restate", "db.m", "--from", "2024-03-02"), (1, 1))

    def test_days_that_are_read_again_with_mostly_equal_rows(self):
        kind = "INCREMENTAL_BY_TIME_RANGE (time_column day, lookback 3)"
        project = Fed(
            self, kind, f"{UNDATED} WHERE day::DATE BETWEEN @start_date AND @end_date", ", start '2024-03-01'"
        )
        twin = ("twin", "", "2024-03-02")
        for day, twins, counts in ((3, 3, (0, 63)), (4, 1, (5, 3))):
            project.deliver("export", snapshot(day) + [twin] * twins)
            self.assertEqual(project.step("run", "--execution-time", f"2024-03-0{day}"), counts)
        self.assertEqual(project.step("undo", "db.m"), (3, 5))

    def test_full(self):
        project = Fed(self, "FULL", UNDATED)
        twin = ("twin", "", "2024-03-02")
        for day, twins, counts in ((2, 2, (0, 62)), (3, 3, (3, 4)), (3, 1, (2, 0)), (3, 1, (0, 0))):
            project.deliver("export", [twin] * twins + snapshot(day))
            self.assertEqual(project.step("run"), counts)
        project.deliver("export", [*reversed(snapshot(3)), twin])
        self.assertEqual(project.step("run"), (0, 0))

    def test_properties_come_and_go_with_the_model(self):
        def properties():
            return project.table().metadata().configuration

        project = Fed(self, HISTORY)
        others = {"delta.logRetentionDuration": "interval 60 days", "delta.dataSkippingNumIndexedCols": "5"}
        entries = [f"'{name}' = '{value}'" for name, value in others.items()]
        project.set_properties(FEED, *entries)
        project.run_day(2)
        expected = properties()
        self.assertLessEqual((others | {"delta.enableChangeDataFeed": "true"}).items(), expected.items())

        # With a new batch, and with none.
        project.set_properties(FEED, entries[0])
        project.run_day(3)
        del expected["delta.dataSkippingNumIndexedCols"]
        self.assertEqual(properties(), expected)
        project.set_properties()
        project.everwas("run")
        del expected["delta.logRetentionDuration"], expected["delta.enableChangeDataFeed"]
        self.assertEqual(properties(), expected)

        project.set_properties(FEED)
        project.everwas("run")
        self.assertEqual(properties(), expected | {"delta.enableChangeDataFeed": "true"})
        project.version = project.table().version()
        self.assertEqual(project.run_day(4), (3, 6))

    def test_forget_leaves_the_key_in_no_file(self):
        for kind in (HISTORY, EVENTS, UPSERT):
            with self.subTest(kind=kind):
                project = Fed(self, kind)
                for day in (2, 3, 5, 4):
                    project.run_day(day)
                self.assertTrue(any(name.startswith("_change_data") for name in project.files_with("key-030")))
                project.everwas("forget", "db.m", "key-030", "--yes")
                self.assertEqual(project.files_with("key-030"), [])

                project.version = project.table().version()
                project.held = Counter({row: count for row, count in project.held.items() if row[0] != "key-030"})
                self.assertNotIn(0, project.run_day(6))
                self.assertEqual(project.files_with("key-030"), [])
