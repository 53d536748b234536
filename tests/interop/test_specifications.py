"""everwas keeps to the specifications of Delta and Parquet, in what it reads and in what it writes."""

import datetime
import json
import os
import time
import unittest
import uuid

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from test_other_writers import HISTORY, Project


def actions(path):
    return [
        json.loads(line) for entry in sorted(path.glob("_delta_log/*.json")) for line in entry.read_text().splitlines()
    ]


def commit(path, *lines):
    (path / "_delta_log").mkdir(parents=True, exist_ok=True)
    version = len(list(path.glob("_delta_log/[0-9]*.json")))
    (path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, lines)))


def alter(project, properties=(), column=None, **changes):
    """Commits what another engine's `ALTER TABLE` would."""
    metadata = [action["metaData"] for action in actions(project.path) if "metaData" in action][-1]
    metadata["configuration"].update(properties)
    schema = json.loads(metadata["schemaString"])
    for field in schema["fields"]:
        if field["name"] == column:
            field.update(changes)
    commit(project.path, {"metaData": {**metadata, "schemaString": json.dumps(schema)}})


def rows(project, sql, code=0):
    return project.everwas("query", "--format", "csv", sql, code=code).splitlines()[1 - code :]


class Writing(unittest.TestCase):
    def test_a_retention_holds_in_any_spelling(self):
        for spelling, is_kept in [
            ("365 days", True),
            ("interval 1 week 50 days", True),
            ("1 year", True),
            ("1 day", False),
        ]:
            project = Project(self, "FULL", [2])
            alter(project, {"delta.deletedFileRetentionDuration": spelling, "delta.logRetentionDuration": spelling})
            project.run_day(3)
            project.run_day(4)
            files = [path for path in project.path.rglob("*") if path.is_file()]
            for path in files:
                os.utime(path, (time.time() - 40 * 86400,) * 2)
            project.everwas("compact")
            self.assertEqual(all(path.exists() for path in files), is_kept, spelling)

    def test_our_transaction_outlives_any_retention(self):
        (transaction,) = [action["txn"] for action in actions(Project(self, "FULL", [2]).path) if "txn" in action]
        self.assertGreater(transaction["lastUpdated"], (time.time() + 100 * 365 * 86400) * 1000)

    def test_not_null_is_kept_and_enforced(self):
        project = Project(self, HISTORY, [2])
        alter(project, column="value", nullable=False)
        query = "SELECT id::INT, value::INT, day::DATE, _file_time AS got, 1 AS more FROM raw.s"
        project.write("models/m.sql", f"MODEL (name db.m, kind {HISTORY}); {query}")
        project.run_day(3)
        self.assertEqual([field.name for field in project.table().schema().fields if not field.nullable], ["value"])
        before = project.rows()
        export = (project.root / "sources/raw/s/2024-03-03.csv").read_text()
        project.write("sources/raw/s/2024-03-04.csv", export + "999,,2024-03-04\n")
        self.assertIn("`value` is `NOT NULL`", project.everwas("run", code=1))
        self.assertEqual(project.rows(), before)

    def test_not_null_follows_a_renamed_column(self):
        project = Project(self, HISTORY, [2])
        alter(project, column="value", nullable=False)
        kind = f"{HISTORY.replace('value', 'amount')[:-1]}, renamed_columns [value AS amount])"
        query = "SELECT id::INT, amount::INT, day::DATE, _file_time AS got FROM raw.s"
        project.write("models/m.sql", f"MODEL (name db.m, kind {kind}); {query}")
        project.run_day(3)
        self.assertEqual([field.name for field in project.table().schema().fields if not field.nullable], ["amount"])

    def test_invariants_and_generated_columns_are_refused(self):
        invariant = json.dumps({"expression": {"expression": "value > 5"}})
        for rule, phrase in [
            ({"delta.invariants": invariant}, "an invariant"),
            ({"delta.generationExpression": "id"}, "generated"),
        ]:
            project = Project(self, "FULL", [2])
            alter(project, column="value", metadata=rule)
            project.everwas("log", "db.m")
            project.write("sources/raw/s/2024-03-03.csv", (project.root / "sources/raw/s/2024-03-02.csv").read_text())
            self.assertIn(phrase, project.everwas("run", code=1))

    def test_no_deletion_vector_is_written_once_they_are_turned_off(self):
        project = Project(self, HISTORY, [2])
        alter(project, {"delta.enableDeletionVectors": "false"})
        project.run_day(3)
        self.assertEqual(list(project.path.glob("deletion_vector_*")), [])
        self.assertEqual(project.rows(), Project(self, HISTORY, [2, 3]).rows())

    def test_compact_gives_a_table_that_old_readers_open_and_runs_upgrade_it_again(self):
        project = Project(self, HISTORY, [2, 3])
        before = project.rows()
        project.write("everwas.toml", "deletion_vectors = false")
        project.everwas("compact")
        protocol = project.table().protocol()
        self.assertEqual((protocol.min_reader_version, protocol.min_writer_version), (1, 2))
        # This reader knows no deletion vectors.
        self.assertEqual(sorted(project.table().to_pyarrow_table().to_pylist(), key=repr), before)
        project.write("everwas.toml", "")
        project.run_day(4)
        self.assertEqual(
            sorted(project.table().protocol().writer_features), ["appendOnly", "deletionVectors", "invariants"]
        )
        self.assertEqual(project.everwas("check"), "db.m: ok\n")

    def test_a_second_restore_does_not_hide_the_first(self):
        project = Project(self, "INCREMENTAL_UNMANAGED (ingest_column got)", [2, 3])
        project.table().restore(0)
        project.table().delete("id = 9")
        project.table().restore(2)
        self.assertIn("everwas undo", project.everwas("run", code=1))

    def test_forget_leaves_no_stale_checksum_of_hadoop(self):
        project = Project(self, HISTORY, [2])
        checksum = project.path / f"_delta_log/.{0:020}.json.crc"
        checksum.write_bytes(b"crc")
        project.everwas("forget", "db.m", "5", "--yes")
        self.assertFalse(checksum.exists())


class Reading(unittest.TestCase):
    def setUp(self):
        self.project = Project(self, "FULL", [])
        self.folder = self.project.root / "sources/raw"
        self.folder.mkdir(parents=True)

    def delta_table(self, fields, table, protocol, properties):
        path = self.folder / "t"
        path.mkdir()
        pq.write_table(table, path / "a.parquet")
        metadata = {"id": str(uuid.uuid4()), "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
        metadata |= {"schemaString": json.dumps({"type": "struct", "fields": fields}), "configuration": properties}
        add = {"path": "a.parquet", "partitionValues": {}, "modificationTime": 1, "dataChange": True}
        add["size"] = (path / "a.parquet").stat().st_size
        commit(path, {"protocol": protocol}, {"metaData": metadata}, {"add": add})

    def test_columns_are_mapped_by_id(self):
        def field(name, kind, number):
            metadata = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
            return {"name": name, "type": kind, "nullable": True, "metadata": metadata}

        def held(name, kind, number):
            return pa.field(name, kind, metadata={"PARQUET:field_id": str(number)})

        # The file's names mislead, and it lacks `added`.
        place = pa.struct([held("x", pa.string(), 4)])
        schema = pa.schema([held("col-2", pa.int64(), 1), held("col-1", pa.int64(), 2), held("y", place, 3)])
        inner = {"type": "struct", "fields": [field("city", "string", 4)]}
        self.delta_table(
            [field("id", "long", 1), field("price", "long", 2), field("place", inner, 3), field("added", "long", 5)],
            pa.table([[1, 2], [10, 20], [{"x": "Oslo"}, {"x": "Rome"}]], schema),
            {"minReaderVersion": 2, "minWriterVersion": 5},
            {"delta.columnMapping.mode": "id", "delta.columnMapping.maxColumnId": "5"},
        )
        self.assertEqual(
            rows(self.project, "SELECT id, price, place.city, added FROM raw.t WHERE id = 2"), ["2,20,Rome,"]
        )

    def test_a_shredded_variant_is_refused_only_when_it_is_read(self):
        parts = pa.struct(
            [pa.field("metadata", pa.binary(), False), ("value", pa.binary()), ("typed_value", pa.string())]
        )
        features = ["variantType", "variantShredding-preview"]
        self.delta_table(
            [
                {"name": name, "type": kind, "nullable": True, "metadata": {}}
                for name, kind in [("id", "long"), ("v", "variant")]
            ],
            pa.table({"id": [1], "v": pa.array([{"metadata": b"\x01\x00\x00", "typed_value": "gold"}], parts)}),
            {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features},
            {},
        )
        self.assertEqual(rows(self.project, "SELECT id FROM raw.t"), ["1"])
        self.assertIn("shredded", "".join(rows(self.project, "SELECT v FROM raw.t", code=1)))

    def test_an_overwrite_in_a_change_feed_replaces_its_rows(self):
        self.project.write("everwas.toml", '[sources."raw.t"]\nchange_feed = true')
        kind = "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got, delete_when op = 'delete', columns [city])"
        query = "SELECT id, city, _change_type AS op, _commit_timestamp AS got FROM raw.t"
        self.project.write("models/m.sql", f"MODEL (name db.m, kind {kind}); {query}")
        for table in ({"id": [1, 2, 3], "city": ["x", "y", "z"]}, {"id": [1, 2], "city": ["x", "w"]}):
            feed = {"delta.enableChangeDataFeed": "true"}
            write_deltalake(self.folder / "t", pa.table(table), mode="overwrite", configuration=feed)
            self.project.everwas("run")
        self.assertEqual(
            rows(self.project, "SELECT id, city FROM db.m WHERE valid_to IS NULL ORDER BY id"), ["1,x", "2,w"]
        )

    def test_sparks_old_calendar_is_read_as_spark_reads_it(self):
        def write(zone):
            day = pa.array([-719164], pa.int32()).cast(pa.date32())
            at = pa.array([-719164 * 86400 * 10**6]).cast(pa.timestamp("us", "UTC"))
            table = pa.table({"d": day, "s": pa.StructArray.from_arrays([at], ["at"])})
            with pq.ParquetWriter(self.folder / "t.parquet", table.schema) as writer:
                writer.write_table(table)
                marks = {"version": "4.2.0", "legacyDateTime": "", "timeZone": zone}
                writer.add_key_value_metadata({f"org.apache.spark.{name}": value for name, value in marks.items()})

        write("UTC")
        found = rows(self.project, "SELECT d, s.at FROM raw.t WHERE d = DATE '0001-01-01'")
        self.assertEqual(found, ["0001-01-01,0001-01-01 00:00:00"])
        write("Europe/Oslo")
        self.assertIn("legacy calendar", "".join(rows(self.project, "SELECT s FROM raw.t", code=1)))

    def test_nested_int96_reaches_the_year_9999(self):
        table = pa.table({"times": [[datetime.datetime(9999, 12, 31)]]})
        pq.write_table(table, self.folder / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
        self.assertEqual(rows(self.project, "SELECT times[1] FROM raw.t"), ["9999-12-31 00:00:00"])

    def test_a_uuid_is_text_and_an_interval_is_refused(self):
        text = str(uuid.UUID(int=7 << 100))
        values = f"'{text}'::UUID AS u, [u, NULL] AS many, INTERVAL 1 MONTH AS span"
        duckdb.sql(f"COPY (SELECT {values}) TO '{self.folder}/t.parquet'")
        self.assertEqual(
            rows(self.project, f"SELECT u, many[1], many[2] FROM raw.t WHERE u = '{text}'"), [f"{text},{text},"]
        )
        self.assertIn("`span`", "".join(rows(self.project, "SELECT span::STRING FROM raw.t", code=1)))

    def test_a_table_of_uuid_bytes_is_not_given_their_text(self):
        model = "MODEL (name db.u, kind INCREMENTAL_BY_UNIQUE_KEY (unique_key u)); SELECT {} FROM raw.t"
        self.project.write("models/m.sql", model.format("u"))
        for kind, code in [(pa.binary(16), 0), (pa.uuid(), 1)]:
            pq.write_table(pa.table({"u": pa.array([uuid.UUID(int=7).bytes], kind)}), self.folder / "t.parquet")
            said = self.project.everwas("run", code=code)
        self.project.write("models/m.sql", model.format(said.split("select `")[1].split("`")[0]))
        self.assertIn("1 unchanged", self.project.everwas("run"))

    def test_an_empty_list_of_row_groups_needs_no_type(self):
        path = self.folder / "t.parquet"
        pq.ParquetWriter(path, pa.schema([("id", pa.int64())])).close()
        typed = path.read_bytes()
        self.assertIn(b"\x16\x00\x19\x0c", typed)
        path.write_bytes(typed.replace(b"\x16\x00\x19\x0c", b"\x16\x00\x19\x00"))
        self.assertEqual(rows(self.project, "SELECT count(id) FROM raw.t"), ["0"])
