"""Tracking over a project's life: after edits, and as the tables change."""

from databases import PASSWORD, Postgres, Sqlite
from harness import Case, Project, names, on


def with_orders(db, *schemas):
    for schema in schemas:
        db.execute(
            f"CREATE SCHEMA IF NOT EXISTS {schema}",
            f"CREATE TABLE {schema}.orders (id INT PRIMARY KEY, place TEXT)",
            f"INSERT INTO {schema}.orders VALUES (1, '{schema}')",
        )


class Edits(Case):
    @on(Postgres)
    def test_the_history_of_a_removed_model_is_carried_on_only_for_its_own_table(self, project, db):
        with_orders(db, "us", "eu")
        project.track("--schema", "us")
        (project.root / "models/orders.sql").unlink()
        self.assertEqual(names(project.track("--schema", "eu")), ["history.eu_orders"])
        self.assertEqual(names(project.track("--schema", "us")), ["history.orders"])
        self.assertEqual(project.rows("SELECT place FROM history.orders"), [("us",)])

    @on(Postgres)
    def test_an_edited_model_or_source_stands_for_its_own_table_and_no_other(self, project, db):
        with_orders(db, "public", "eu")
        project.configure('[sources."db.*"]\ndatabase = "db"')
        project.track()
        project.source("orders", "SELECT * FROM public.orders")
        model = project.root / "models/orders.sql"
        project.export("ids", {"id": [1]})
        model.write_text(model.read_text().replace("db.orders;", "db.orders JOIN raw.ids USING (id);"))
        self.assert_has(project.track("--schema", "public"), written=[])
        self.assertEqual(names(project.track("--schema", "eu")), ["history.eu_orders"])

    def test_a_url_in_the_wrong_place_is_not_shown(self):
        url = f"postgres://owner:{PASSWORD}@127.0.0.1/db"
        with Project() as project:
            project.model("m.t", "FULL", "SELECT 1 AS id")
            self.assertIn("a URL stands", project.fail("publish", url, "--to", "db"))
            self.assertIn("no database", project.fail("publish", "--to", url))
            project.configure(f'[databases]\ndb = "{url}"')
            self.assertIn("`url_env`", project.fail("run"))


class LooseTypes(Case):
    @on(Sqlite)
    def test_a_value_does_not_change_when_another_row_does(self, project, db):
        db.execute(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, mixed NUMERIC, price NUMERIC, raw)",
            "INSERT INTO t VALUES (1, 7, 7, x'4142'), (2, 'n/a', 1.5, 'text'), (3, 1.5, 2, NULL)",
        )
        project.track()
        project.model(
            "m.half", "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)", "SELECT id, price / 2 AS half FROM db.t"
        )
        project.run("run")
        db.execute("UPDATE t SET mixed = NULL, price = 4, raw = NULL WHERE id = 2")
        project.run("run")
        for model in ("history.t", "m.half"):
            self.assertEqual(project.rows(f"SELECT id FROM {model} WHERE valid_to IS NOT NULL"), [(2,)])

    @on(Sqlite)
    def test_text_among_numbers_stops_the_run_and_force_opens_no_other_version(self, project, db):
        db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, n NUMERIC)", "INSERT INTO t VALUES (1, 7), (2, 1.5)")
        project.track()
        db.execute("UPDATE t SET n = 'n/a' WHERE id = 2")
        self.assertIn("`n`", project.fail("run"))
        project.run("run", "--force")
        project.run("run")
        self.assertEqual(project.rows("SELECT id FROM history.t WHERE valid_to IS NOT NULL"), [(2,)])
