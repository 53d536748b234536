"""A read that fails says why, and never looks like deleted rows."""

from databases import ALL, FILES, POSTGRES, Duckdb, Sqlite
from harness import Case, on

TABLE = ("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
# Enough for several chunks to arrive before the failure.
ROWS = 20_000
MANY = """CREATE TABLE many AS
    WITH RECURSIVE n (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < 99)
    SELECT a.id * 200 + b.id * 2 + c.id AS id FROM n a, n b, n c WHERE c.id < 2 ORDER BY 1"""


class FailedReads(Case):
    def refused(self, project, phrase):
        """Checks that a run fails and commits nothing, even with no guard to stop it."""
        log = project.root / "warehouse/history/t/_delta_log"
        commits = set(log.iterdir())
        self.assertRegex(project.fail("run", "--force"), phrase)
        self.assertEqual(set(log.iterdir()), commits)

    def track_view(self, project, db):
        db.execute(MANY, "CREATE VIEW t AS SELECT id FROM many")
        self.assert_has(project.track("t", "--key", "id")["models"][0], opened=ROWS)

    def break_view(self, db, value):
        db.execute(
            "DROP VIEW t",
            f"CREATE VIEW t AS SELECT CASE WHEN id < {ROWS - 10} THEN id ELSE {value} END AS id FROM many",
        )

    @on(*FILES)
    def test_a_file_that_is_missing_or_empty_or_not_a_database(self, project, db):
        db.execute(*TABLE)
        project.track()
        db.file.unlink()
        self.refused(project, f"`{db.file.name}` does not exist")
        self.assertFalse(db.file.exists())
        for content in (b"", b"Not a database. " * 1000):
            db.file.write_bytes(content)
            self.refused(project, "`db`")
            self.assertEqual(db.file.read_bytes(), content)

    @on(*ALL)
    def test_a_missing_table(self, project, db):
        db.execute(*TABLE)
        project.track()
        db.execute("ALTER TABLE t RENAME TO other")
        self.refused(project, r"`(db\.)?t`")
        self.assertIn("has no table `t`", project.fail("track", "--database", "db", "t"))

    @on(*ALL)
    def test_an_error_in_the_middle_of_a_query(self, project, db):
        self.track_view(project, db)
        self.break_view(db, "json('broken' || id)" if isinstance(db, Sqlite) else "CAST('broken' || id AS INT)")
        self.refused(project, "broken|malformed JSON")

    @on(Duckdb)
    def test_an_error_after_duckdb_has_begun_to_stream(self, project, db):
        db.execute(*TABLE)
        project.source("t", "SELECT if(i < 999999, i, error('broken')) AS id FROM range(1000000) r (i)")
        self.assertIn("broken", project.fail("query", "SELECT count(*) FROM db.t"))

    @on(*POSTGRES)
    def test_a_backend_that_is_terminated_in_the_middle_of_a_copy(self, project, db):
        self.track_view(project, db)
        db.execute(
            """CREATE FUNCTION held(id INT) RETURNS INT LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN id; END'"""
        )
        self.break_view(db, "held(id)")
        db.execute("SELECT pg_advisory_lock(1)")
        run = project.start("run", "--force")
        db.wait_for_blocked(1)
        db.execute(
            """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock'"""
        )
        self.assertIn("`db`", project.finish(run, 1)[1])
        self.assertEqual(project.rows("SELECT count(*), count(valid_to) FROM history.t"), [(ROWS, 0)])

    @on(*POSTGRES)
    def test_a_truncate_that_is_under_way_is_waited_for(self, project, db):
        db.execute(*TABLE)
        project.track()
        db.execute(f"ALTER DATABASE {db.database} SET default_transaction_isolation = 'repeatable read'")
        loader = db.session()
        loader.execute("BEGIN", "TRUNCATE t", TABLE[1])
        run = project.start("run", "--force")
        db.wait_for_blocked(1)
        loader.execute("COMMIT")
        project.finish(run, 0)
        self.assert_rows(project.rows("SELECT id, valid_to FROM history.t"), [(1, None), (2, None)])

    @on(*POSTGRES)
    def test_rows_that_a_policy_hides(self, project, db):
        db.execute(*TABLE, "GRANT SELECT ON t TO guest")
        project.variables[db.variable] = db.url(user="guest")
        project.track()
        db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "CREATE POLICY few ON t USING (id = 1)")
        self.refused(project, "row-level security")
        project.source("few", "SELECT * FROM t")
        self.assertEqual(project.rows("SELECT * FROM db.few"), [(1,)])

    @on(Duckdb)
    def test_a_file_that_another_program_is_writing(self, project, db):
        db.execute(*TABLE)
        project.track()
        with db.connect():
            self.refused(project, "close the other program")
        with db.connect(read_only=True):
            self.assert_has(project.report("run")["models"][0], unchanged=2)

    @on(*ALL)
    def test_a_query_cannot_write(self, project, db):
        db.execute(*TABLE)
        for name, query in [("plain", "DELETE FROM t RETURNING id"), ("second", "COMMIT; DELETE FROM t; SELECT 1 a")]:
            project.source(name, query)
            project.fail("query", f"SELECT * FROM db.{name}")
            self.assert_rows(db.rows("SELECT * FROM t"), [(1,), (2,)])
