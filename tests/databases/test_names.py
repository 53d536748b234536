"""Whatever a table or a column is called, its name stays a name, in SQL and in paths."""

from databases import ALL, POSTGRES, Duckdb, Sqlite, quoted
from harness import UPSERT, Case, names, on

TABLES = [
    'a"b',
    "it's",
    "a.b",
    "a/b",
    "../../out",
    "..",
    "x; DROP TABLE bystander; --",
    "select",
    "Order Details",
    "größe 表",
    "back\\slash`",
    "*",
    "a\nb",
]
COLUMNS = ['a"b', "it's", "a.b", "x); DROP TABLE bystander; --", "select", "Mixed Case", "größe 表", "@x", "$1 ?"]


class Names(Case):
    @on(*ALL)
    def test_each_table_gets_a_plain_model_with_its_own_rows(self, project, db):
        db.execute("CREATE TABLE bystander (id INT)", "INSERT INTO bystander VALUES (1)")
        db.execute(
            *(
                f"CREATE TABLE {quoted(name)} (id INT PRIMARY KEY); INSERT INTO {quoted(name)} VALUES ({number})"
                for number, name in enumerate(TABLES)
            )
        )
        models = names(project.track())
        self.assertIn("history.order_details", models)
        for model in models:
            self.assertRegex(model, r"\Ahistory\.\w+\Z")
        union = " UNION ALL ".join(f"SELECT id FROM history.{quoted(model.split('.')[1])}" for model in models)
        self.assert_rows(project.rows(union), [(number,) for number in range(len(TABLES))])

        self.assertEqual(list(project.root.parent.iterdir()), [project.root])
        self.assertEqual({file.parent for file in project.root.rglob("*.sql")}, {project.root / "models"})
        folders = {log.parents[1] for log in project.root.rglob("_delta_log")}
        self.assertEqual(folders, {project.root / "warehouse/history"})
        self.assertEqual(db.rows("SELECT * FROM bystander"), [(1,)])
        self.assertEqual(project.track()["written"], [])

    @on(*ALL)
    def test_columns_are_tracked_and_published_under_their_names(self, project, db):
        columns = ", ".join(map(quoted, COLUMNS))
        key = ", ".join(map(quoted, COLUMNS[:-1]))
        row = tuple(range(len(COLUMNS)))
        db.execute(
            "CREATE TABLE bystander (id INT)",
            f"CREATE TABLE t ({', '.join(f'{quoted(name)} INT' for name in COLUMNS)}, PRIMARY KEY ({key}))",
            f"INSERT INTO t VALUES {row}, {tuple(range(10, 10 + len(COLUMNS)))}",
        )
        project.track()
        project.publish()
        db.execute('UPDATE t SET "$1 ?" = -1 WHERE "select" < 10', 'DELETE FROM t WHERE "select" > 10')
        project.run("run")
        self.assert_has(project.publish(), inserted=3, deleted=2)
        current = db.rows(f"SELECT {columns} FROM {db.table('history.t')} WHERE valid_to IS NULL")
        self.assertEqual(current, [(*row[:-1], -1)])
        self.assertEqual(db.rows("SELECT * FROM bystander"), [])

    @on(*POSTGRES)
    def test_tables_that_differ_in_letter_case_get_a_history_each(self, project, db):
        for name in ("items", "Items", "ITEMS"):
            db.execute(f"""CREATE TABLE "{name}" (id TEXT PRIMARY KEY); INSERT INTO "{name}" VALUES ('{name}')""")
        held = {model: project.rows(f"SELECT id FROM {model}") for model in names(project.track())}
        self.assertEqual(held["history.items"], [("items",)])
        self.assertCountEqual(held.values(), [[("items",)], [("Items",)], [("ITEMS",)]])
        self.assertIn("may be the table", project.fail("track", "--database", "db", "iTems"))

    @on(Duckdb, *POSTGRES)
    def test_a_schema_may_have_any_name(self, project, db):
        schema = """../It's "a.b"; --"""
        table = f"{quoted(schema)}.t"
        db.execute(f"CREATE SCHEMA {quoted(schema)}", f"CREATE TABLE {table} (id INT PRIMARY KEY)")
        db.execute(f"INSERT INTO {table} VALUES (1)")
        self.assertEqual(names(project.track("--schema", schema)), ["history.t"])
        self.assertEqual(project.rows("SELECT id FROM history.t"), [(1,)])

    @on(*ALL)
    def test_a_model_may_be_named_with_keywords_spaces_and_other_letters(self, project, db):
        project.model('"order"."Größe by-day"', UPSERT, "SELECT * FROM raw.t")
        for value in (1, 2):
            project.export("t", {"id": [1, 2], "v": [value, 0]})
            project.run("run")
            report = project.publish()
        table = ".".join(map(quoted, report["table"].split(".")))
        self.assert_rows(db.rows(f"SELECT * FROM {table}"), [(1, 2), (2, 0)])

    @on(Sqlite)
    def test_a_column_may_have_the_name_of_sqlites_row_number(self, project, db):
        for value in (1, 2):
            project.load({"id": [1, 2], "_rowid_": [0, 0], "rowid": [0, 0], "v": [value, 0]}, UPSERT)
            report = project.publish()
        self.assert_rows(db.published("m.t", "id, v"), [(1, 2), (2, 0)])
        self.assert_has(report, inserted=1, deleted=1, compared=False)

    @on(*POSTGRES)
    def test_a_name_that_postgres_would_cut_short_is_refused(self, project, db):
        project.load({"é" * 32: [1]})
        self.assertIn("63 bytes", project.fail("publish", "--to", "db"))
        self.assertEqual(db.rows("SELECT to_regclass('m.t')::text"), [(None,)])
