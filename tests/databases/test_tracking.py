"""`track --database`: which tables get a history, and by which key."""

from databases import ALL, POSTGRES, Duckdb, Postgres, Sqlite
from harness import Case, names, on

PEOPLE = ("CREATE TABLE people (id INT PRIMARY KEY, name TEXT)", "INSERT INTO people VALUES (1, 'Ann'), (2, 'Bo')")
NOTES = ("CREATE TABLE notes (id INT, note TEXT)", "INSERT INTO notes VALUES (1, 'x')")
VIEW = "CREATE VIEW first_people AS SELECT * FROM people WHERE id = 1"
PETS = ("CREATE TABLE pets (id INT PRIMARY KEY, seen INT)", "INSERT INTO pets VALUES (7, 0)")
TRACK = ("track", "--database", "db")


def versions(project, model):
    """Its rows, with whether each is open in place of its times."""
    return project.rows(f"SELECT * EXCEPT (valid_from, valid_to), valid_to IS NULL AS open FROM {model}")


class Tracking(Case):
    @on(*ALL)
    def test_each_table_with_a_primary_key_gets_a_history(self, project, db):
        db.execute(*PEOPLE, *PETS, *NOTES, VIEW, "CREATE INDEX by_note ON notes (note)")
        report = project.track()
        self.assertEqual(names(report), ["history.people", "history.pets"])
        self.assertEqual(report["without_key"], ["notes"])

        db.execute(
            "UPDATE people SET name = NULL WHERE id = 1",
            "DELETE FROM people WHERE id = 2",
            "INSERT INTO people VALUES (3, 'Cy')",
        )
        project.run("run")
        self.assert_rows(
            versions(project, "history.people"),
            [(1, "Ann", False), (1, None, True), (2, "Bo", False), (3, "Cy", True)],
        )

    @on(*ALL)
    def test_tracking_again_adds_only_the_new_tables(self, project, db):
        db.execute(*PEOPLE, *PETS)
        self.assertEqual(names(project.track("PEOPLE")), ["history.people"])
        model = project.root / "models/people.sql"
        model.write_text(edited := model.read_text() + "-- Edited.\n")
        settings = (project.root / "everwas.toml").read_text()

        report = project.track()
        self.assertEqual(report["written"], ["models/pets.sql"])
        self.assertEqual(
            {it["model"]: it["status"] for it in report["models"]},
            {"history.people": "unchanged", "history.pets": "changed"},
        )
        self.assertEqual(model.read_text(), edited)
        self.assertEqual((project.root / "everwas.toml").read_text(), settings)

    @on(*ALL)
    def test_a_view_and_a_table_with_no_primary_key_need_a_key(self, project, db):
        db.execute(*PEOPLE, *NOTES, VIEW)
        self.assertIn("`--key`", project.fail(*TRACK, "people", "notes"))
        self.assertIn("no column `nope`", project.fail(*TRACK, "notes", "--key", "nope"))
        self.assertEqual(list(project.root.rglob("*.sql")), [])

        self.assertEqual(names(project.track("notes", "--key", "id,note")), ["history.notes"])
        project.track("first_people", "--key", "ID", "--name", "crm.first")
        self.assert_rows(versions(project, "crm.first"), [(1, "Ann", True)])

    @on(*ALL)
    def test_a_composite_key_is_taken_whole(self, project, db):
        db.execute(
            "CREATE TABLE stock (amount INT, sku INT, store INT, code INT UNIQUE, PRIMARY KEY (store, sku))",
            "INSERT INTO stock VALUES (5, 1, 1, 1), (5, 1, 2, 2), (5, 2, 1, 3)",
        )
        project.track()
        self.assertIn("unique_key (store, sku)", (project.root / "models/stock.sql").read_text())
        db.execute("UPDATE stock SET amount = 6 WHERE store = 2")
        self.assert_has(project.report("run")["models"][0], opened=1, closed=1, deleted=0, unchanged=2)

    @on(Duckdb, *POSTGRES)
    def test_a_second_schema_has_histories_of_its_own(self, project, db):
        db.execute(
            *PEOPLE,
            "CREATE SCHEMA sales",
            "CREATE TABLE sales.people (code TEXT PRIMARY KEY)",
            "INSERT INTO sales.people VALUES ('s')",
        )
        project.track()
        self.assertEqual(names(project.track("--schema", "sales")), ["history.sales_people"])
        self.assert_rows(versions(project, "history.sales_people"), [("s", True)])
        again = project.track()
        self.assertEqual((again["written"], names(again)), ([], ["history.people"]))
        self.assert_has(again["models"][0], status="unchanged", unchanged=2)

    @on(*ALL)
    def test_except_applies_to_the_tables_that_have_the_column(self, project, db):
        db.execute(*PEOPLE, *PETS)
        self.assertIn("no column `nope`", project.fail(*TRACK, "--except", "nope"))
        project.track("--except", "seen")
        db.execute("UPDATE pets SET seen = 1", "UPDATE people SET name = 'Al' WHERE id = 1")
        opened = {it["model"]: it["opened"] for it in project.report("run")["models"]}
        self.assertEqual(opened, {"history.people": 1, "history.pets": 0})

    @on(Sqlite)
    def test_overwrite_changes_the_open_version(self, project, db):
        db.execute(*PEOPLE, *PETS)
        project.track("--overwrite", "seen")
        db.execute("UPDATE pets SET seen = 1")
        project.run("run")
        self.assert_rows(versions(project, "history.pets"), [(7, 1, True)])

    @on(*POSTGRES)
    def test_partitions_are_left_to_their_parent(self, project, db):
        db.execute(
            "CREATE TABLE events (id INT PRIMARY KEY) PARTITION BY RANGE (id)",
            "CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (10)",
            "CREATE TABLE high PARTITION OF events DEFAULT",
            "INSERT INTO events VALUES (1), (11)",
        )
        self.assertEqual(names(project.track()), ["history.events"])
        self.assert_rows(versions(project, "history.events"), [(1, True), (11, True)])

    @on(*ALL)
    def test_an_empty_table_can_fill_and_empty_again(self, project, db):
        db.execute(PEOPLE[0])
        self.assertEqual(names(project.track()), ["history.people"])
        db.execute(PEOPLE[1])
        project.run("run")
        db.execute("DELETE FROM people")
        project.run("run")
        self.assert_rows(versions(project, "history.people"), [(1, "Ann", False), (2, "Bo", False)])

    @on(Duckdb, Postgres)
    def test_a_table_that_fails_keeps_its_model_and_stops_no_other(self, project, db):
        db.execute(*PETS, "CREATE TABLE days (id INT PRIMARY KEY, d DATE)", "INSERT INTO days VALUES (1, 'infinity')")
        self.assertIn("infinity", project.fail(*TRACK))
        db.execute("UPDATE days SET d = '2024-03-01'")
        statuses = {it["model"]: it["status"] for it in project.report("run")["models"]}
        self.assertEqual(statuses, {"history.days": "changed", "history.pets": "unchanged"})

    @on(*ALL)
    def test_a_history_is_published_back_to_the_database_that_it_reads(self, project, db):
        db.execute(*PEOPLE)
        project.track()
        project.publish()
        self.assert_rows(db.published("history.people", "id, name"), [(1, "Ann"), (2, "Bo")])
        self.assert_has(project.track(), written=[])

    @on(Postgres)
    def test_two_blocks_and_two_commands_publish_the_histories_of_a_large_schema(self, project, db):
        numbers = range(200)
        db.execute(
            *(f"CREATE TABLE t{n} (id INT PRIMARY KEY, n INT); INSERT INTO t{n} VALUES (1, {n})" for n in numbers)
        )
        bi = project.database(Postgres, "bi")
        project.run(*TRACK)
        project.run("publish", "--to", "bi")
        union = " UNION ALL ".join(f"SELECT {n} AS place, id, n, valid_to FROM history.t{n}" for n in numbers)
        self.assert_rows(bi.rows(union), [(n, 1, n, None) for n in numbers])
