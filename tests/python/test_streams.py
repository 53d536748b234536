"""Rows with `stream=True`: worked out as they are read, stopped with their reader, and never cut short in silence."""

import unittest
from pathlib import Path

import duckdb
import everwas
import polars
import pyarrow
from support import ENDLESS, FAILS_LATE, Case

WITH_A_SOURCE = f"SELECT n + one AS n FROM raw.s CROSS JOIN ({ENDLESS})"
SOURCES = {"raw.s": pyarrow.table({"one": [1]})}


class Streams(Case):
    def stream(self, sql, **options):
        return everwas.Project().query(sql, stream=True, **options)

    def test_only_the_rows_that_are_read_are_worked_out(self):
        with self.stream(ENDLESS) as reader:
            self.assertIsInstance(reader, pyarrow.RecordBatchReader)
            numbers = [n for _ in range(20) for n in reader.read_next_batch()["n"].to_pylist()]
        self.assertEqual(numbers, list(range(len(numbers))))

    def test_polars_reads_the_first_rows(self):
        self.assertEqual(polars.scan_arrow_c_stream(self.stream(ENDLESS)).head(3).collect()["n"].to_list(), [0, 1, 2])

    def test_duckdb_reads_the_first_rows(self):
        with self.stream(ENDLESS) as reader, duckdb.connect() as database:
            self.assertEqual(database.from_arrow(reader).limit(3).fetchall(), [(0,), (1,), (2,)])

    def test_all_rows_arrive_even_if_they_look_like_the_end_of_a_stream(self):
        # These are the eight bytes of Arrow's mark.
        table = self.stream("SELECT 4294967295 AS n FROM range(200000)").read_all()
        self.assertEqual(table["n"].value_counts().to_pylist(), [{"values": 4294967295, "counts": 200000}])

    def test_a_result_with_no_rows_has_its_columns(self):
        reader = self.stream("SELECT one FROM raw.s WHERE one = 2", sources=SOURCES)
        self.assertEqual((reader.schema.names, reader.read_all().num_rows), (["one"], 0))
        self.assertEqual(self.temporary_files(), [])

    def test_closing_or_dropping_a_stream_deletes_its_temporary_files(self):
        with self.stream(WITH_A_SOURCE, sources=SOURCES) as reader:
            reader.read_next_batch()
            self.assertNotEqual(self.temporary_files(), [])
        self.wait_until(lambda: not self.temporary_files(), "the files have gone")
        self.assertRaisesRegex(ValueError, "closed", reader.read_all)

        reader = self.stream(WITH_A_SOURCE, sources=SOURCES)
        reader.read_next_batch()
        del reader
        self.wait_until(lambda: not self.temporary_files(), "the files have gone")

    @unittest.skipUnless(Path("/proc/self/task").exists(), "it counts threads as Linux lists them")
    def test_closing_or_dropping_a_stream_ends_its_threads(self):
        self.python(f"""
import everwas, os, time
threads = lambda: set(os.listdir("/proc/self/task"))
project = everwas.Project()
project.query("SELECT 1")
for end in ("reader.close()", "del reader"):
    before = threads()
    reader = project.query({ENDLESS!r}, stream=True)
    reader.read_next_batch()
    assert threads() - before
    exec(end)
    while threads() - before:
        time.sleep(0.02)
""")

    def test_a_program_ends_cleanly_with_streams_half_read(self):
        self.python(f"""
import duckdb, everwas, polars, pyarrow
sources = {{"raw.s": pyarrow.table({{"one": [1]}})}}
readers = [everwas.Project().query({WITH_A_SOURCE!r}, sources=sources, stream=True) for _ in range(3)]
readers[0].read_next_batch()
polars.scan_arrow_c_stream(readers[1]).head(3).collect()
duckdb.from_arrow(readers[2]).limit(3).fetchall()
""")
        self.assertEqual(self.temporary_files(), [])

    def test_a_wrong_query_fails_at_the_call(self):
        with self.assertRaises(everwas.ProjectError):
            self.stream("SELECT nothing FROM raw.s", sources=SOURCES)
        self.assertEqual(self.temporary_files(), [])

    def test_an_error_half_way_is_raised_by_that_read_and_by_every_later_one(self):
        reader, rows = self.stream(FAILS_LATE), 0
        with self.assertRaisesRegex(everwas.InputError, "Divide by zero"):
            for batch in reader:
                rows += batch.num_rows
        self.assertGreater(rows, 0)
        self.assertRaises(everwas.InputError, reader.read_all)
        self.assertRaises(everwas.InputError, everwas.Project().query, FAILS_LATE)

    def test_an_error_half_way_fails_polars_and_duckdb(self):
        with self.assertRaisesRegex(polars.exceptions.PolarsError, "Divide by zero"):
            polars.DataFrame(self.stream(FAILS_LATE))
        with duckdb.connect() as database, self.assertRaisesRegex(duckdb.Error, "Divide by zero"):
            database.from_arrow(self.stream(FAILS_LATE)).sum("n").fetchall()
