"""A damaged Parquet file of another writer fails with its name, and changes nothing."""

import decimal
import io
import re
import shutil
import unittest

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, WriterProperties, write_deltalake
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


def damaged_checkpoints(path):
    """The checkpoint with a wrong checksum, and then with maps on which the Parquet library panics."""
    table = pq.read_table(path)
    yield written(table, write_page_checksum=True).replace(b".parquet", b".parqueT"), "checksum"
    file = written(table, data_page_version="1.0")
    group = pq.read_metadata(io.BytesIO(file)).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    chunk = next(it for it in chunks if it.path_in_schema == "add.tags.key_value.value")
    # Two bytes of repetition levels come first, and then the definition levels' length and header. With other
    # definition levels, the maps' keys and values differ in number.
    at = re.compile(rb"\x02\0\0\0.\0.\0\0\0.", re.DOTALL).search(file, chunk.data_page_offset).end()
    yield file[:at] + b"\xff" + file[at + 1 :], "Not all children array length are the same"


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

    def test_a_checkpoint(self):
        project = Project(self, HISTORY, range(2, 12))
        (file,) = project.path.glob("_delta_log/*.checkpoint.parquet")
        project.write("everwas.toml", "[sources.'raw.t']\npath = 'warehouse/db/m'")
        for damaged, cause in damaged_checkpoints(file):
            file.write_bytes(damaged)
            for command in [("check",), ("run",), ("query", "SELECT * FROM db.m"), ("query", "SELECT * FROM raw.t")]:
                with self.subTest(cause=cause, command=command):
                    said = project.everwas(*command, code=1)
                    self.assertIn(file.name, said)
                    self.assertIn(cause, said)
                    self.assertIn("restore it from a backup", said)
                    self.assertNotIn("panicked", said)

    def test_a_table_whose_log_has_lost_its_format_is_told_from_another_programs(self):
        project = Project(self, HISTORY, range(2, 12))
        (file,) = project.path.glob("_delta_log/*.checkpoint.parquet")
        file.write_bytes(written(pq.read_table(file)).replace(b"everwas.format", b"everwas.formaT"))
        for command in ("check", "run"):
            self.assertIn("has lost the property `everwas.format`", project.everwas(command, code=1))
        shutil.rmtree(project.path)
        write_deltalake(project.path, pa.table({"id": [1]}))
        self.assertIn("that everwas did not make", project.everwas("run", code=1))

    def test_a_file_of_a_change_feed(self):
        project = Project(self, "FULL", [])
        path = project.root / "sources/raw/t"
        write_deltalake(path, pa.table({"id": range(200)}), configuration={"delta.enableChangeDataFeed": "true"})
        DeltaTable(path).delete("id >= 100", writer_properties=WriterProperties(compression="UNCOMPRESSED"))
        project.write(
            "everwas.toml", "[sources.'raw.t']\npath = 'sources/raw/t'\nchange_feed = true\nstart_version = 0"
        )
        query = ("query", "SELECT * FROM raw.t")
        project.everwas(*query)
        (file,) = path.glob("_change_data/*.parquet")
        sound = file.read_bytes()
        file.write_bytes(sound.replace(b"delete", b"dalete"))
        self.assertIn('"dalete" is no `_change_type`', project.everwas(*query, code=1))
        file.write_bytes(with_missing_levels(sound, 0))
        said = project.everwas(*query, code=1)
        self.assertIn(file.name, said)
        self.assertNotIn("panicked", said)
