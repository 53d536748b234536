"""Drivers that pip installed beside the package are found, with no environment active.

A process loads a driver once, so each case that looks for one has a process of its own.
"""

import sqlite3
from contextlib import closing

import duckdb
import everwas
from support import Case

CONNECT = {"sqlite": lambda file: sqlite3.connect(file, isolation_level=None), "duckdb": duckdb.connect}
PUBLISHED = {"sqlite": "history_people", "duckdb": "history.people"}
TRACK = "import everwas; everwas.Project().track_database('crm')"
PUBLISH = "import everwas; everwas.Project().publish(to='bi')"


class Databases(Case):
    def execute(self, file, sql):
        with closing(CONNECT[self.kind](f"{file}.{self.kind}")) as database:
            return database.execute(sql).fetchall()

    def prepare(self, kind):
        self.kind = kind
        self.write("everwas.toml", f'[databases.crm]\npath = "crm.{kind}"\n[databases.bi]\npath = "bi.{kind}"\n')
        self.execute("crm", "CREATE TABLE people (id INT PRIMARY KEY, name TEXT)")
        self.execute("crm", "INSERT INTO people VALUES (1, 'Ann')")

    def assert_published(self):
        self.assertEqual(self.execute("bi", f"SELECT id, name FROM {PUBLISHED[self.kind]}"), [(1, "Ann")])

    def from_the_api(self, kind, before="", after=""):
        self.prepare(kind)
        for program in (TRACK, PUBLISH):
            self.python(f"{before}\n{program}\n{after}")
        self.assert_published()

    def from_the_command(self, kind):
        self.prepare(kind)
        for arguments in (["track", "--database", "crm"], ["publish", "--to", "bi"]):
            done = self.command(*arguments)
            self.assertEqual(done.returncode, 0, done.stderr)
        self.assert_published()

    def test_sqlite_from_the_api(self):
        self.from_the_api("sqlite")

    def test_sqlite_from_the_command(self):
        self.from_the_command("sqlite")

    def test_duckdb_from_the_api_before_it_is_imported(self):
        self.from_the_api("duckdb", after="import duckdb; assert duckdb.sql('SELECT 1').fetchall() == [(1,)]")

    def test_duckdb_from_the_api_after_it_is_imported(self):
        self.from_the_api("duckdb", before="import duckdb; duckdb.sql('SELECT 1').fetchall()")

    def test_duckdb_from_the_command(self):
        self.from_the_command("duckdb")

    def test_the_options_of_tracking_and_publishing(self):
        self.prepare("duckdb")
        self.execute("crm", "CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS id, 'a' AS v, 1 AS seen, 5 AS phone")
        project = everwas.Project()
        project.track_database("crm", "t", schema="s", key="id", name="a.b", except_="seen", overwrite="phone")
        self.execute("crm", "UPDATE s.t SET seen = 2, phone = 6")
        report = project.run().models["a.b"]
        self.assertEqual((report.opened, report.updated), (0, 1))
        project.publish("a.*", to="bi")
        self.execute("bi", "UPDATE a.b SET v = 'edited'")
        self.assertTrue(project.publish(to="bi", verify=True).models["a.b"].compared)
        self.assertEqual(self.execute("bi", "SELECT v FROM a.b"), [("a",)])
        self.assertRaisesRegex(ValueError, "`tables` is empty", project.track_database, "crm", [])

    def test_a_table_that_cannot_be_published_raises_with_the_report(self):
        self.prepare("sqlite")
        self.execute("bi", "CREATE TABLE history_people (mine TEXT)")
        everwas.Project().track_database("crm")
        with self.assertRaises(everwas.EverwasError) as caught:
            everwas.Project().publish(to="bi")
        self.assertEqual(caught.exception.report.models["history.people"].status, "failed")
