"""everwas on a real Spark Connect server, with Spark's own client looking on. Run it through scripts/with-spark."""

import json
import os
import subprocess
import tempfile
import unittest
import uuid
from collections import Counter
from pathlib import Path

from gateway import Gateway
from pyspark.sql import SparkSession
from pyspark.sql.connect.proto import ConfigRequest

EVERWAS = Path(os.environ.get("EVERWAS", "target/debug/everwas")).resolve()
URL = os.environ["EVERWAS_TEST_SPARK"]
HISTORY = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true"


class OnSpark(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.spark = SparkSession.builder.remote(URL).getOrCreate()

    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="a [b] é+%20 ")))
        self.environment = {"EVERWAS_ENGINE": URL}

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([EVERWAS, *arguments], cwd=self.root, env=self.environment, **pipes)

    def everwas(self, *arguments, code=0):
        child = self.start(*arguments)
        said = child.communicate()[0]
        self.assertEqual(child.returncode, code, said)
        return said

    def rows(self, sql):
        return sorted(self.everwas("query", sql, "--format", "csv", "--engine", "embedded").splitlines()[1:])

    def export(self, query):
        self.everwas("query", query, "-o", "export.parquet", "--engine", "embedded")
        self.write("everwas.toml", "[sources.'raw.s']\npath = 'export.parquet'")

    def gateway(self):
        gateway = Gateway(URL, self.root)
        self.addCleanup(gateway.server.stop, 0)
        self.environment = {"EVERWAS_ENGINE": gateway.url, "SSL_CERT_FILE": str(gateway.certificate)}
        return gateway

    def test_spark_reads_the_embedded_engines_deletion_vectors_and_optimizes_them_away(self):
        self.write("models/m.sql", f"MODEL (name db.m, kind {HISTORY})); SELECT * FROM raw.s")
        table = self.root / "warehouse/db/m"
        tag = "nullif(concat('t', value % 3), 't0') AS tag"
        for day in range(1, 13):
            self.export(f"SELECT value AS id, (value + {day}) / 100 AS v, {tag} FROM range({day}, 1000)")
            self.everwas("run", "--execution-time", f"2024-03-{day:02}", "--engine", "embedded")
        self.assertTrue(list(table.glob("deletion_vector*")) and list(table.glob("_delta_log/*.checkpoint.parquet")))
        seen = self.spark.sql(
            f"SELECT concat_ws(',', id, v, nvl(tag, ''), valid_from, nvl(string(valid_to), '')) FROM delta.`{table}`"
        )
        self.assertEqual(sorted(row[0] for row in seen.collect()), self.rows("SELECT * FROM db.m"))

        self.spark.sql(f"OPTIMIZE delta.`{table}`")
        self.export(f"SELECT value AS id, (value + 13) / 100 AS v, {tag} FROM range(13, 1000)")
        self.assertIn("10 opened, 10 closed, 1 deleted, 977 unchanged", self.everwas("run"))
        self.assertIn("ok", self.everwas("check"))

    def test_two_equal_open_versions_of_a_key_stop_a_run(self):
        self.write(
            "models/m.sql",
            "MODEL (name db.m, kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)); SELECT * FROM raw.s",
        )
        self.export("SELECT value AS id, 'a' AS v FROM range(3)")
        self.everwas("run", "--execution-time", "2024-03-01", "--engine", "embedded")
        table = self.root / "warehouse/db/m"
        # The commit claims to change no data, so the table is not checked before the run.
        copy = self.spark.sql(f"SELECT * FROM delta.`{table}` WHERE id = 2").write.format("delta")
        copy.option("dataChange", "false").mode("append").save(str(table))
        for keys in (3, 2):  # The export has that key unchanged, and then lacks it.
            self.export(f"SELECT value AS id, 'a' AS v FROM range({keys})")
            self.assertIn("two open versions of key 2", self.everwas("run", code=1))

    def test_a_value_that_differs_from_its_pages_checksum_stops_a_run(self):
        self.write("models/m.sql", f"MODEL (name db.m, kind {HISTORY})); SELECT * FROM raw.s")
        folder = self.root / "sources/raw/s"
        rows = self.spark.sql("SELECT * FROM VALUES (1, 'Alice'), (2, 'Bob'), (3, 'Carol') AS t(id, name)")
        rows.coalesce(1).write.parquet(str(folder), compression="none")
        # Hadoop's own checksums do not travel with a file.
        for checksum in folder.glob(".*.crc"):
            checksum.unlink()
        self.everwas("run")
        (file,) = folder.glob("*.parquet")
        file.write_bytes(file.read_bytes().replace(b"Bob", b"Rob"))
        for engine in (URL, "embedded"):
            self.assertIn(file.name, self.everwas("run", "--engine", engine, code=1))
        self.assertEqual(self.rows("SELECT name FROM db.m"), ["Alice", "Bob", "Carol"])

    def test_sources_and_targets_in_a_catalog(self):
        schema, sql = f"s{uuid.uuid4().hex}", self.spark.sql
        sql(f"CREATE SCHEMA {schema}")
        row = "SELECT 1 id, 'a' v, DATE '2024-03-01' got"
        sql(f"CREATE TABLE {schema}.bronze USING delta PARTITIONED BY (got) AS {row}")
        model = f"kind {HISTORY}, ingest_column got)); SELECT * FROM"
        self.write("models/m.sql", f"MODEL (name spark_catalog.{schema}.m, {model} spark_catalog.{schema}.bronze")
        self.write("models/n.sql", f"MODEL (name {schema}.n, {model} raw.by_path")
        path = sql(f"DESCRIBE DETAIL {schema}.bronze").first().location.removeprefix("file:")
        self.write("everwas.toml", f"catalog = 'spark_catalog'\n[sources.'raw.by_path']\npath = '{path}'")
        self.everwas("run")
        sql(f"INSERT INTO {schema}.bronze VALUES (1, 'b', DATE '2024-03-02')")
        self.everwas("run")
        for table in "mn":
            versions = sql(f"SELECT v, string(valid_to) FROM {schema}.{table} ORDER BY v").collect()
            self.assertEqual(list(map(tuple, versions)), [("a", "2024-03-02 00:00:00"), ("b", None)])
            self.assertEqual(sql(f"DESCRIBE HISTORY {schema}.{table}").count(), 2)
        self.assertIn(".bronze` was read before, but", self.everwas("run", "--engine", "embedded", code=1))

        self.write("models/taken.sql", f"MODEL (name {schema}.bronze, kind FULL); SELECT 1 AS id")
        self.assertIn("give the model another name", self.everwas("run", f"{schema}.bronze", code=1))

    def test_the_change_feed_has_exactly_the_rows_that_changed(self):
        feed = "physical_properties ('delta.enableChangeDataFeed' = true)"
        query = "SELECT id::INT, v::INT, _file_time AS got FROM raw.s"
        self.write("models/m.sql", f"MODEL (name db.m, kind {HISTORY}, ingest_column got), {feed}); {query}")
        self.write("models/n.sql", f"MODEL (name db.n, kind FULL, {feed}); SELECT id::INT, v::INT FROM raw.s")
        cells = {"m": "id, v, got, valid_from, valid_to", "n": "id, v"}
        held, expected = {name: Counter() for name in cells}, {name: Counter() for name in cells}
        # The last batch is late. The keyless table gets equal rows, and loses one of them with the first file.
        for version, (day, rows) in enumerate({1: "1,0 2,0 3,0", 3: "1,3 2,0 4,0", 2: "1,2 2,0 3,0"}.items()):
            self.write(f"sources/raw/s/2024-03-0{day}.csv", "\n".join(["id,v", *rows.split()]))
            if day == 2:
                (self.root / "sources/raw/s/2024-03-01.csv").unlink()
            self.everwas("run")
            for name, columns in cells.items():
                before, held[name] = held[name], Counter(self.rows(f"SELECT {columns} FROM db.{name}"))
                for came, changed in ((False, before - held[name]), (True, held[name] - before)):
                    expected[name].update((version, came, row) for row in changed.elements())
        for name, columns in cells.items():
            row = ", ".join(f"nvl(string({column}), '')" for column in columns.split(", "))
            changes = self.spark.sql(
                f"""SELECT _commit_version, _change_type IN ('insert', 'update_postimage'), concat_ws(',', {row})
                FROM table_changes('delta.`{self.root}/warehouse/db/{name}`', 0)"""
            )
            self.assertEqual(Counter(map(tuple, changes.collect())), expected[name])

    def test_databricks_headers_and_tls(self):
        gateway = self.gateway()
        self.environment["DATABRICKS_TOKEN"] = "secret-token"
        self.everwas("query", "SELECT 1", "--engine", f"{gateway.url};x-databricks-cluster-id=1225-abc")
        for headers in gateway.headers:
            self.assertEqual(headers["authorization"], "Bearer secret-token")
            self.assertEqual(headers["x-databricks-cluster-id"], "1225-abc")
            self.assertNotIn("x-databricks-session-id", headers)

        first = len(gateway.headers)
        self.everwas("query", "SELECT 1", "--engine", f"{gateway.url};serverless=true")
        session = ConfigRequest.FromString(gateway.requests[first]).session_id
        self.assertEqual({headers["x-databricks-session-id"] for headers in gateway.headers[first:]}, {session})

        self.environment["DATABRICKS_TOKEN"] = "expired-token"
        said = self.everwas("query", "SELECT 1", "--engine", f"{gateway.url};serverless=true", code=1)
        self.assertIn("refused access", said)
        self.assertNotIn("expired-token", said)

        calls = len(gateway.headers)
        del self.environment["SSL_CERT_FILE"]
        self.assertIn("certificate", self.everwas("query", "SELECT 1", code=1))
        self.assertEqual(len(gateway.headers), calls)

    def test_a_lost_answer_commits_nothing_and_no_rows_come_back(self):
        self.write("models/m.sql", f"MODEL (name db.m, kind {HISTORY})); SELECT * FROM raw.s")
        query = "SELECT value AS id, md5((value + {})::STRING) AS v FROM range(100000)"
        self.export(query.format(0))
        self.everwas("run", "--engine", "embedded")
        self.export(query.format("(value % 10 = 0)::INT"))
        gateway = self.gateway()
        self.assertIn("10000 opened, 10000 closed", self.everwas("run").replace(",0", "0"))
        # Their new values alone are 320,000 bytes.
        self.assertLess(gateway.answered_bytes, 150_000)

        plans = gateway.plans
        self.everwas("undo", "db.m", "--engine", "embedded")
        files = sorted((self.root / "warehouse").rglob("*"))
        for lost in (plans // 2, plans - 1, plans):
            gateway.cut_at = gateway.plans + lost
            self.assertIn("lost the connection", self.everwas("run", code=1))
            self.assertEqual(sorted((self.root / "warehouse").rglob("*")), files)
        gateway.cut_at = None
        self.everwas("run")
        self.assertEqual(self.rows("SELECT count(*), count(valid_to) FROM db.m"), ["110000,10000"])

    def test_a_dropped_stream_is_taken_up_where_it_ended(self):
        self.export("SELECT value FROM range(25000)")
        gateway = self.gateway()
        query = ["query", "SELECT * FROM raw.s", "--format", "csv"]
        self.everwas(*query)
        plans = gateway.plans
        gateway.drops_streams = True
        self.assertEqual(sorted(map(int, self.everwas(*query).split()[1:])), list(range(25000)))
        self.assertEqual(gateway.plans, 2 * plans)

        self.write("models/m.sql", f"MODEL (name db.m, kind {HISTORY})); SELECT * FROM raw.s")
        self.export("SELECT value AS id, 'a' AS v FROM range(1, 3)")
        self.everwas("run")
        self.assertEqual(self.rows("SELECT id, v FROM db.m"), ["1,a", "2,a"])
        self.assertIn("zero", self.everwas("query", "SELECT 1 / (id - 1)::INT FROM db.m", code=1).lower())

    def test_racing_runs_apply_a_batch_once(self):
        query = "SELECT id::INT, v::INT, _file_time AS got FROM raw.s"
        self.write("models/m.sql", f"MODEL (name db.m, kind {HISTORY}, ingest_column got)); {query}")
        for day in (1, 2):
            self.write(f"sources/raw/s/2024-03-0{day}.csv", f"id,v\n1,{day}\n2,0\n")
            racers = [self.start("run", "--json") for _ in range(2)]
            reports = [json.loads(racer.communicate()[0])["models"][0] for racer in racers]
            self.assertEqual(sorted(report["status"] for report in reports), ["changed", "unchanged"])
        self.assertEqual(self.rows("SELECT id, v FROM db.m"), ["1,1", "1,2", "2,0"])
        self.assertEqual(len(list(self.root.glob("warehouse/db/m/_delta_log/*.json"))), 2)
