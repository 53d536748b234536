"""A damaged Parquet file of another writer fails with its name, and changes nothing."""

import decimal
import io
import re
import unittest

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import WriterProperties
from test_other_writers import HISTORY, Project


def written(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **{"compression": "none", "write_statistics": False, **options})
    return file.getvalue()


def with_missing_levels(file, column):
    """Has a first page of version 1 claim more levels than it holds, on which the Parquet library panics."""
    chunk = pq.read_metadata(io.BytesIO(file)).row_group(0).column(column)
    # Without NULLs, the levels are three bytes long: a run's header, and a one. An odd header means packed bits.
    header = re.compile(rb"\x03\0\0\0(..)\x01", re.DOTALL).search(file, chunk.data_page_offset).start(1)
    return file[:header] + bytes([file[header] | 1]) + file[header + 1 :]


class Sources(unittest.TestCase):
    def setUp(self):
        self.project = Project(self, "FULL", [])
        kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)"
        self.project.write("models/m.sql", f"MODEL (name db.m, kind {kind}); SELECT * FROM raw.s")
        self.file = self.project.root / "sources/raw/s.parquet"
        self.file.parent.mkdir(parents=True)

    def assert_refused(self, sound, damaged, cause):
        self.file.write_bytes(sound)
        self.project.everwas("run")
        before = self.project.rows()
        self.file.write_bytes(damaged)
        # The last is a lookup, which decodes only the rows that it finds.
        for command in [("run",), ("query", "SELECT * FROM raw.s"), ("query", "SELECT * FROM raw.s WHERE id = 7")]:
            said = self.project.everwas(*command, code=1)
            self.assertIn("s.parquet` is cut off or damaged", said)
            self.assertIn(cause, said)
            self.assertNotIn("panicked", said)
        self.assertEqual(self.project.rows(), before)

    def test_a_value_that_differs_from_its_pages_checksum(self):
        table = pa.table({"id": range(100), "name": ["Alice", "Bob"] * 50})
        for version in ("1.0", "2.0"):
            for has_dictionary in (True, False):
                with self.subTest(version=version, has_dictionary=has_dictionary):
                    options = {"data_page_version": version, "use_dictionary": has_dictionary}
                    file = written(table, write_page_checksum=True, **options)
                    self.assert_refused(file, file.replace(b"Bob", b"Rob"), "checksum")

    def test_an_index_beyond_the_dictionary(self):
        prices = [decimal.Decimal(row % 3) for row in range(200)]
        file = written(pa.table({"id": range(200), "price": prices}))
        # These are the indexes 0, 1, 2, 0, of two bits each. Then all are 3.
        at = pq.read_metadata(io.BytesIO(file)).row_group(0).column(1).data_page_offset
        self.assert_refused(file, file[:at] + file[at:].replace(b"\x24\x49\x92", b"\xff\xff\xff", 1), "out of range")

    def test_levels_that_end_too_soon(self):
        file = written(pa.table({"id": range(200), "value": range(200)}), data_page_version="1.0")
        self.assert_refused(file, with_missing_levels(file, 0), "out of bounds")


class Tables(unittest.TestCase):
    def test_a_data_file_that_another_engine_wrote(self):
        project = Project(self, HISTORY, [2, 3])
        ours = set(project.path.rglob("*.parquet"))
        project.table().optimize.compact(writer_properties=WriterProperties(compression="UNCOMPRESSED"))
        (file,) = set(project.path.rglob("*.parquet")) - ours
        file.write_bytes(with_missing_levels(file.read_bytes(), 0))
        said = project.everwas("check", code=1)
        self.assertIn(f"{file.name}` is damaged", said)
        self.assertNotIn("panicked", said)
