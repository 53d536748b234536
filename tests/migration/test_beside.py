"""The recipes of docs/beside.md, with the page's own files and commands, and everwas inside a SQLMesh project."""

import datetime as dt
import json
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import tools
from harness import OFFLINE, Migration, connect

ROOT = Path(__file__).parents[2]
os.environ.update(CONDA_PREFIX=str(ROOT / "target/ci-tools/conda"), MAX_FORK_WORKERS="1")

EPOCH = dt.datetime(1970, 1, 1)
FIRST, SECOND, THIRD = (dt.datetime(2024, 3, day, 6) for day in (2, 3, 4))
PEOPLE = {
    FIRST: [(1, "oslo"), (2, "lima"), (3, "rome")],
    SECOND: [(1, "bern"), (2, "lima"), (3, "rome")],
    THIRD: [(1, "bern"), (3, "rome"), (4, "kyiv")],
}
FORMER_CITIES = {SECOND: [(1, "OSLO", SECOND)], THIRD: [(1, "OSLO", SECOND), (2, "LIMA", THIRD)]}
HISTORY = [
    (1, "OSLO", EPOCH, SECOND),
    (1, "BERN", SECOND, None),
    (2, "LIMA", EPOCH, THIRD),
    (3, "ROME", EPOCH, None),
    (4, "KYIV", THIRD, None),
]

TARGET = {"type": "duckdb", "path": "analytics.duckdb", "schema": "shop", "config_options": OFFLINE}
DBT = {
    "dbt_project.yml": json.dumps({"name": "shop", "profile": "shop", "flags": {"send_anonymous_usage_stats": False}}),
    "profiles.yml": json.dumps({"shop": {"target": "local", "outputs": {"local": TARGET}}}),
    "models/customers.sql": "{{ config(materialized='table') }} SELECT id, upper(city) AS city FROM raw.people",
}
SQLMESH = {
    "config.py": f"""
from sqlmesh.core.config import Config, DuckDBConnectionConfig, GatewayConfig, ModelDefaultsConfig

connection = DuckDBConnectionConfig(database="analytics.duckdb", connector_config={OFFLINE!r})
config = Config(
    gateways={{"local": GatewayConfig(connection=connection)}},
    model_defaults=ModelDefaultsConfig(dialect="duckdb", start="2024-03-01"),
    disable_anonymized_analytics=True,
)
""",
    "macros/shout.py": """
from sqlmesh import macro

@macro()
def shout(evaluator, column):
    return f"UPPER({column})"
""",
    "models/customers.sql": "MODEL (name shop.customers, kind FULL); SELECT id, @shout(city) AS city FROM raw.people",
}


def blocks(heading):
    """The code blocks under a heading of the page, each with the file that its first line names, if any."""
    section = (ROOT / "docs/beside.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for text in re.findall(r"^```\w+\n(.*?)^```", section, re.DOTALL | re.MULTILINE):
        name = re.match(r"(?:#|--) (\S+)\n", text)
        yield name and name[1], text


class Project(Migration):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.project = Path(folder.name)

    def write(self, files):
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)

    def shell(self, script, time):
        """Runs each line as if the clock showed `time`, and stops at a failure as `set -e` does."""
        for line in script.splitlines():
            match shlex.split(line, comments=True):
                case [] | ["set", "-e"]:
                    pass
                case ["everwas", "run" | "track" as command, *arguments]:
                    self.everwas(command, *arguments, "--execution-time", time.isoformat())
                case ["everwas", *arguments]:
                    self.everwas(*arguments)
                case ["dbt" | "sqlmesh", *_] as words:
                    log = self.folder / "output"
                    self.assertEqual(tools.run(words, self.project, time, log), 0, f"{line}\n{log.read_text()}")
                case _:
                    self.fail(f"unknown command: {line}")

    def sql(self, query):
        with connect(self.project / self.database) as connection:
            return connection.execute(query).fetchall()

    def load(self, time):
        rows = ", ".join(map(repr, PEOPLE[time]))
        self.sql(
            f"CREATE SCHEMA IF NOT EXISTS raw; CREATE OR REPLACE TABLE raw.people AS FROM (VALUES {rows}) t(id, city)"
        )

    def assert_rows(self, query, rows):
        self.assertCountEqual(self.sql(query), rows)


class Recipes(Project):
    database = "analytics.duckdb"

    def follow(self, heading, files, build):
        self.write(files)
        self.load(FIRST)
        self.shell(build, FIRST)
        for name, text in [*blocks("Start the history"), *blocks(heading)]:
            if name:
                self.write({name: text})
            else:
                self.shell(text, FIRST)
        for day, rows in FORMER_CITIES.items():
            self.load(day)
            self.shell((self.project / "daily.sh").read_text(), day)
            self.assert_rows("FROM shop.former_cities", rows)
        self.assert_rows("FROM history.customers", HISTORY)

    def test_dbt(self):
        self.follow("dbt", DBT, "dbt build")

    def test_sqlmesh(self):
        self.follow("SQLMesh", SQLMESH, "sqlmesh plan --auto-apply")
        self.assertRegex((self.project / "external_models.yaml").read_text(), r'(?s)"history"\."customers".*valid_to')
        self.assertIn("config.py", self.everwas("plan", code=1))

        # An edit points the view at a new table, and the history follows it.
        self.write({"models/customers.sql": SQLMESH["models/customers.sql"] + " WHERE id <> 3"})
        later = THIRD + dt.timedelta(hours=1)
        self.shell(
            "sqlmesh plan --auto-apply\neverwas run -p history\neverwas publish -p history --to analytics", later
        )
        self.assert_rows("SELECT valid_to FROM history.customers WHERE id = 3", [(later,)])


class Inside(Project):
    database = "db.db"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.example, log = cls.folder / "example", cls.folder / "output"
        cls.example.mkdir()
        assert tools.run(["sqlmesh", "init", "duckdb"], cls.example, FIRST, log) == 0, log.read_text()

    def setUp(self):
        super().setUp()
        shutil.copytree(self.example, self.project, dirs_exist_ok=True)

    def track(self, name, source):
        kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns [city], invalidate_hard_deletes true)"
        query = f"SELECT id, upper(city) AS city FROM {source}"
        self.write({f"models/{name}.sql": f"MODEL (name history.{name}, kind {kind}); {query}"})

    def test_the_gateways_file_is_a_source_and_a_database(self):
        self.track("people", "raw.people")
        self.track("in_full", "db.raw.people")
        for day in PEOPLE:
            self.load(day)
            self.shell("everwas run\neverwas publish history.people history.in_full --to duckdb", day)
        self.assert_rows("FROM history.people", HISTORY)
        self.assert_rows("FROM history.in_full", HISTORY)

    def test_a_file_under_sources_comes_before_the_gateways(self):
        self.load(FIRST)
        query = ("query", "SELECT city FROM raw.people WHERE id = 1", "--format", "csv")
        self.assertEqual(self.everwas(*query), "city\noslo\n")
        self.write({"sources/raw/people.csv": "id,city\n1,riga\n"})
        self.assertEqual(self.everwas(*query), "city\nriga\n")

    def test_the_views_of_sqlmesh_are_not_replaced(self):
        self.shell("sqlmesh plan --auto-apply\neverwas run", FIRST)
        self.assertIn("was not made by everwas", self.everwas("publish", "--to", "duckdb", code=1))
        kinds = "SELECT table_type FROM information_schema.tables WHERE table_schema = 'sqlmesh_example'"
        self.assert_rows(kinds, [("VIEW",)] * 3)

    def test_a_run_warns_of_unit_tests(self):
        # The report comes first, and then stderr.
        report, _ = json.JSONDecoder().raw_decode(self.everwas("run", "--json", "--execution-time", str(FIRST)))
        warned = {model["model"]: model["warning_codes"] for model in report["models"] if model["warning_codes"]}
        self.assertEqual(warned, {"sqlmesh_example.full_model": ["unit_tests_skipped"]})
