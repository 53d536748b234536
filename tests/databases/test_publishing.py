"""What `publish` sends, and which tables it leaves alone."""

import shutil

from databases import POSTGRES, TARGETS, Duckdb, Postgres, Sqlite
from harness import UPSERT, Case, Project, names, on

PUBLISH = ("publish", "--to", "db")
FIRST = {"id": [1, 2, 3], "v": ["a", "b", "c"]}
ROWS = [(1, "a"), (2, "b"), (3, "c")]


class Sending(Case):
    @on(*TARGETS)
    def test_only_changes_are_sent_and_a_dropped_table_is_sent_anew(self, project, db):
        project.load(FIRST, UPSERT)
        self.assert_has(project.publish(), table=db.table("m.t"), status="changed", version=0, created=True, inserted=3)
        self.assert_has(project.publish(), status="unchanged", created=False, compared=False, inserted=0, deleted=0)
        project.load({"id": [3, 4], "v": ["x", "d"]}, UPSERT)
        self.assert_has(project.publish(), version=1, created=False, compared=False, inserted=2, deleted=1)
        db.execute(f"DROP TABLE {db.table('m.t')}")
        self.assert_has(project.publish(), created=True, inserted=4)
        self.assert_rows(db.published("m.t"), [*ROWS[:2], (3, "x"), (4, "d")])

    @on(*TARGETS)
    def test_a_model_that_is_made_again_is_not_taken_for_its_old_version(self, project, db):
        project.load(FIRST)
        project.publish()
        shutil.rmtree(project.root / "warehouse")
        project.load(FIRST | {"v": ["a", "b", "x"]})
        self.assert_has(project.publish(), version=0, compared=True, inserted=1, deleted=1)
        self.assert_rows(db.published("m.t"), [*ROWS[:2], (3, "x")])

    @on(*TARGETS)
    def test_verify_mends_edits_and_a_wrong_count_needs_no_asking(self, project, db):
        project.load(FIRST, UPSERT)
        project.publish()
        table = db.table("m.t")
        db.execute(f"UPDATE {table} SET v = NULL WHERE id = 1")
        self.assert_has(project.publish("--verify"), compared=True, inserted=1, deleted=1)
        self.assert_rows(db.published("m.t"), ROWS)
        db.execute(f"DELETE FROM {table} WHERE id = 1", f"INSERT INTO {table} VALUES (2, 'b'), (NULL, 'stray')")
        self.assert_has(project.publish(), compared=True)
        self.assert_rows(db.published("m.t"), ROWS)

    @on(*TARGETS)
    def test_a_column_is_added_in_place_and_another_type_makes_the_table_again(self, project, db):
        project.load(FIRST)
        project.publish()
        project.load({"new": [None, None, 7]} | FIRST)
        self.assert_has(project.publish(), created=False, compared=True, inserted=1, deleted=1)
        self.assert_rows(db.published("m.t"), [(1, "a", None), (2, "b", None), (3, "c", 7)])
        project.load({"id": [0.5]})
        self.assert_has(project.publish(), created=True, inserted=1)
        self.assert_rows(db.published("m.t"), [(0.5,)])

    @on(Sqlite)
    def test_views_and_models_that_have_not_run_are_passed_over(self, project, db):
        project.load(FIRST)
        project.model("m.view", "VIEW", "SELECT * FROM m.t")
        project.model("m.waiting", "FULL", "SELECT * FROM m.t")
        statuses = {it["model"]: it["status"] for it in project.report(*PUBLISH)["models"]}
        self.assertEqual(statuses, {"m.t": "changed", "m.waiting": "skipped"})
        self.assertIn("has no table", project.fail(*PUBLISH, "m.view"))
        self.assertEqual(names(project.report(*PUBLISH, "m.t")), ["m.t"])
        self.assert_rows(db.rows("SELECT name FROM sqlite_master"), [("m_t",), ("_everwas_published",)])

    @on(Sqlite)
    def test_a_forgotten_key_leaves_the_file(self, project, db):
        project.load({"id": ["kept", "erased@example.com"]}, UPSERT)
        project.publish()
        self.assertIn(b"erased@example.com", db.file.read_bytes())
        project.run("forget", "m.t", "erased@example.com", "--yes")
        self.assert_has(project.publish(), inserted=0, deleted=1)
        self.assertNotIn(b"erased@example.com", db.file.read_bytes())

    @on(Sqlite, Postgres)
    def test_the_key_has_an_index(self, project, db):
        project.load(FIRST, UPSERT)
        project.publish()
        query = {
            Sqlite: "SELECT sql FROM sqlite_master WHERE type = 'index' AND tbl_name = 'm_t'",
            Postgres: "SELECT indexdef FROM pg_indexes WHERE tablename = 't'",
        }
        [(index,)] = db.rows(query[type(db)])
        self.assertRegex(index, r'\("?id"?\)')


class OtherTables(Case):
    def refused(self, project, db, phrase):
        before = db.published("m.t")
        self.assertIn(phrase, project.fail(*PUBLISH))
        self.assert_rows(db.published("m.t"), before)

    @on(*TARGETS)
    def test_a_table_that_it_did_not_make_is_refused_and_the_others_go_on(self, project, db):
        project.load(FIRST)
        project.load(FIRST, name="u")
        if not isinstance(db, Sqlite):
            db.execute("CREATE SCHEMA m")
        db.execute(f"CREATE TABLE {db.table('m.t').upper()} AS SELECT 9 AS id, 'theirs' AS v")
        self.refused(project, db, "was not made by everwas")
        self.assert_rows(db.published("m.u"), ROWS)

    @on(*TARGETS)
    def test_a_table_that_has_changed_columns_or_replaced_its_own_is_refused(self, project, db):
        project.load(FIRST)
        project.publish()
        project.load({"id": [4], "v": ["d"]})
        table = db.table("m.t")
        db.execute(f"ALTER TABLE {table} ADD COLUMN theirs INT")
        self.refused(project, db, "columns changed")
        db.execute(f"DROP TABLE {table}", f"CREATE TABLE {table} (id BIGINT, v TEXT)")
        db.execute(f"INSERT INTO {table} VALUES {str(ROWS)[1:-1]}")
        self.refused(project, db, "was not made by everwas")

    @on(Duckdb, Postgres)
    def test_a_column_whose_type_someone_has_changed_is_refused(self, project, db):
        project.load({"id": [1], "v": [0.5]}, UPSERT)
        project.publish()
        db.execute("ALTER TABLE m.t ALTER v TYPE BIGINT")
        project.load({"id": [2], "v": [1.5]}, UPSERT)
        self.refused(project, db, "columns changed")

    @on(Postgres)
    def test_a_copy_of_its_table_and_a_table_that_it_has_replaced_are_refused(self, project, db):
        project.load(FIRST)
        project.publish()
        db.execute("ALTER TABLE m.t RENAME TO kept", "CREATE TABLE m.t (LIKE m.kept INCLUDING ALL)")
        self.refused(project, db, "was not made by everwas")
        db.execute("DROP TABLE m.t")
        project.load(FIRST | {"v": ["x", "y", "z"]})
        project.publish()
        db.execute("DROP TABLE m.t", "ALTER TABLE m.kept RENAME TO t")
        self.refused(project, db, "was not made by everwas")

    @on(Postgres)
    def test_no_delete_reaches_another_table(self, project, db):
        project.load(FIRST, UPSERT)
        project.publish()
        project.load({"id": [1], "v": ["x"]}, UPSERT)
        db.execute("CREATE UNIQUE INDEX ON m.t (id)")
        for columns in ("(id BIGINT REFERENCES m.t (id) ON DELETE CASCADE)", "() INHERITS (m.t)"):
            db.execute(f"CREATE TABLE theirs {columns}", "INSERT INTO theirs VALUES (1)")
            self.refused(project, db, "would take rows of `theirs` along")
            self.assertEqual(db.rows("SELECT id FROM theirs"), [(1,)])
            db.execute("DROP TABLE theirs")

    @on(Sqlite)
    def test_another_warehouse_needs_force_and_a_moved_one_does_not(self, project, db):
        project.load(FIRST)
        project.publish()
        project.export("t", {"id": [9], "v": ["dev"]})
        project.run("run", "--warehouse", "dev")
        self.assertIn("another project or warehouse", project.fail(*PUBLISH, "--warehouse", "dev"))
        (project.root / "warehouse").rename(project.root / "moved")
        self.assert_has(project.publish("--warehouse", "moved"), status="unchanged")
        project.publish("--warehouse", "dev", "--force")
        self.assertEqual(db.published("m.t"), [(9, "dev")])

    @on(Postgres)
    def test_a_server_that_replicates_all_tables_takes_changes(self, project, db):
        db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        for value in "ab":
            project.load({"id": [1], "v": [value]}, UPSERT)
            project.publish()
        self.assertEqual(db.published("m.t"), [(1, "b")])

    def test_a_duckdb_file_may_have_the_name_of_a_schema(self):
        with Project() as project:
            db = project.database(Duckdb, "m")
            for value in "ab":
                project.load({"id": [1], "v": [value]}, UPSERT)
                project.run("publish", "--to", "m")
            self.assertEqual(db.published("m.m.t"), [(1, "b")])
            project.configure('[sources."back.t"]\ndatabase = "m"\nschema = "m"')
            self.assertEqual(project.rows("SELECT * FROM back.t"), [(1, "b")])

    @on(Sqlite)
    def test_two_models_cannot_share_a_table(self, project, db):
        project.model("a.b_c", "FULL", "SELECT 1 AS id")
        project.model("a_b.c", "FULL", "SELECT 2 AS id")
        project.run("run")
        project.publish("a.b_c")
        self.assertIn("holds the model `a.b_c`", project.fail(*PUBLISH, "a_b.c"))
        self.assertEqual(db.published("a.b_c"), [(1,)])


class GrantsAndViews(Case):
    @on(Postgres)
    def test_they_outlast_new_rows_and_columns_and_grants_outlast_a_new_table(self, project, db):
        grants = "SELECT unnest(relacl)::text FROM pg_class WHERE oid = 'm.t'::regclass"
        project.load(FIRST)
        project.publish()
        db.execute(
            "GRANT SELECT ON m.t TO PUBLIC",
            "GRANT UPDATE ON m.t TO guest WITH GRANT OPTION",
            "CREATE VIEW ids AS SELECT id FROM m.t",
        )
        granted = db.rows(grants)
        project.load({"id": [4], "v": ["d"], "new": [1]})
        project.publish()
        self.assertEqual(db.rows("SELECT * FROM ids"), [(4,)])

        project.load({"id": ["text"]})
        self.assertIn("drop the views", project.fail(*PUBLISH))
        db.execute("DROP VIEW ids", "ALTER TABLE m.t ENABLE ROW LEVEL SECURITY")
        self.assertIn("row security", project.fail(*PUBLISH))
        self.assertEqual(db.published("m.t"), [(4, "d", 1)])

        db.execute("ALTER TABLE m.t DISABLE ROW LEVEL SECURITY")
        self.assert_has(project.publish(), created=True)
        self.assert_rows(db.rows(grants), granted)

    @on(Postgres)
    def test_a_new_table_has_just_the_grants_of_the_old(self, project, db):
        project.load(FIRST)
        db.execute("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO guest")
        project.publish()
        db.execute("REVOKE SELECT ON m.t FROM guest", "GRANT SELECT (id) ON m.t TO guest")
        project.load(FIRST | {"v": [1, 2, 3]})
        self.assert_has(project.publish(), created=True)
        may_read = ", ".join(f"has_column_privilege('guest', 'm.t', '{it}', 'SELECT') AS {it}" for it in FIRST)
        self.assertEqual(db.rows(f"SELECT {may_read}"), [(True, False)])

    @on(*POSTGRES)
    def test_rights_to_the_schema_are_enough(self, project, db):
        project.variables[db.variable] = db.url(user="guest")
        project.load(FIRST)
        self.assertRegex(project.fail(*PUBLISH), "permission denied.*\nhint: .*may make schemas")
        db.execute("CREATE SCHEMA m AUTHORIZATION guest")
        project.publish()
        self.assert_rows(db.published("m.t"), ROWS)
