"""Each report has the fields and the values of the JSON that the command line prints for a twin of its project."""

import dataclasses
import json
import shutil
import sqlite3
import warnings
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import everwas
from everwas._reports import load
from support import DATED_ROWS, Case

SALES = """MODEL (name shop.sales,
  kind INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1, scope_by [store]));
SELECT s.store, s.day::DATE, s.got::DATE, p.name FROM raw.sales s JOIN crm.people p ON p.id = 1 AND p.valid_to IS NULL
"""
DAYS = """MODEL (name shop.days, kind INCREMENTAL_BY_TIME_RANGE (time_column day), start '2024-03-01');
SELECT day::DATE FROM raw.sales WHERE day::DATE BETWEEN @start_date AND @end_date"""
NOW = "2024-03-05T06:00:00.25Z"
AT = ("--execution-time", NOW)


class Reports(Case):
    maxDiff = None

    def setUp(self):
        super().setUp()
        self.enterContext(warnings.catch_warnings(action="ignore", category=everwas.EverwasWarning))
        self.twin = self.root.with_name("twin")
        self.twin.mkdir()
        self.filled = set()

    def write(self, name, text):
        super().write(name, text)
        (self.twin / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.root / name, self.twin / name)

    def printed(self, *arguments):
        done = self.command("-p", self.twin, *arguments)
        self.assertTrue(done.stdout, done.stderr)
        return json.loads(done.stdout)

    def same(self, report, *arguments):
        self.compare(report, self.printed(*arguments, "--json"), arguments[0])

    def compare(self, ours, theirs, place):
        if isinstance(ours, everwas.EverwasError):
            self.assertEqual(type(ours).__name__, f"{theirs['kind'].title()}Error", place)
            for key in theirs.keys() - {"kind"}:
                self.compare(getattr(ours, key), theirs[key], f"{place}.{key}")
        elif dataclasses.is_dataclass(ours):
            names = {field.metadata.get("json", field.name): field.name for field in dataclasses.fields(ours)}
            self.assertEqual(theirs.keys() - names.keys(), set(), f"{type(ours).__name__} lacks fields of {place}")
            for key, name in names.items():
                value = getattr(ours, name)
                if value:
                    self.filled.add(name)
                if key not in theirs:
                    self.assertFalse(value, f"{place}.{key}")
                elif key in ("duration_seconds", "deleted_bytes"):
                    self.assertIs(type(value), type(theirs[key]))
                else:
                    self.compare(value, theirs[key], f"{place}.{key}")
        elif isinstance(theirs, list):
            if isinstance(ours, dict):
                self.assertEqual(list(ours), [it["model"] for it in theirs], place)
                ours = list(ours.values())
            self.assertEqual(len(ours), len(theirs), place)
            for item, printed in zip(ours, theirs, strict=True):
                self.compare(item, printed, f"{place}[]")
        elif isinstance(ours, datetime):
            self.assertEqual(ours, datetime.fromisoformat(theirs), place)
        else:
            self.assertEqual(str(ours) if isinstance(ours, Path) else ours, theirs, place)

    def assert_filled(self, *names):
        """Fields that are empty, or that the JSON leaves out, would prove nothing."""
        self.assertEqual(set(names) - self.filled, set())

    def test_runs_plans_and_repairs(self):
        project = self.dated_project()
        self.write("models/sales.sql", SALES)
        self.write("models/days.sql", DAYS)
        self.write("sources/raw/sales.csv", "store,day,got\na,2024-03-02,2024-03-03\n")
        self.same(project.run(execution_time=NOW), "run", *AT)

        self.write("sources/raw/people.csv", DATED_ROWS.replace("Anna", "Anne"))
        restate, start = ("restate", "crm.people", "--from", "2024-03-02", *AT), ("crm.people", "2024-03-02")
        self.same(project.plan_restate(*start, execution_time=NOW), *restate, "--dry-run")
        self.same(project.restate(*start, execution_time=NOW), *restate)
        self.compare(project.ls(), self.printed("ls", "--json")["models"], "ls")
        self.write("models/days.sql", DAYS.replace("WHERE", "WHERE store <> 'z' AND"))
        self.same(project.plan(execution_time=NOW), "plan", *AT)
        self.same(
            project.run("shop.sales", accept_stale=True, execution_time=NOW), "run", "shop.sales", "--accept-stale", *AT
        )
        self.assertFalse(project.ls("shop.sales")[0].stale)
        self.same(project.restate(*start, downstream=True, execution_time=NOW), *restate, "--downstream")
        self.assert_filled(
            "scopes", "supplied", "intervals", "columns", "samples", "edit", "ranges", "stale", "stale_from", "last_run"
        )

    def test_the_log_and_upkeep(self):
        project = self.dated_project()
        self.same(project.run(execution_time=NOW), "run", *AT)
        self.same(project.undo("crm.people", execution_time=NOW), "undo", "crm.people", *AT)
        self.same(project.redo("crm.people", execution_time=NOW), "redo", "crm.people", *AT)
        self.same(project.forget("crm.people", 2, execution_time=NOW), "forget", "crm.people", "2", "--yes", *AT)
        columns = self.printed("log", "crm.people", "--format", "json")[0].keys()
        self.assertEqual(columns - vars(project.log("crm.people")[0]).keys(), set())
        for method in (project.check, project.compact):
            report, printed = method(), self.printed(method.__name__, "--json")
            self.compare(report, printed | {"execution_time": report.execution_time.isoformat()}, method.__name__)
        self.assert_filled("undone", "redone", "compaction")

    def test_guards_and_errors(self):
        self.write("sources/raw/people.csv", "id,name,got\n1,Ann,2999-01-01\n")
        project = self.project("MODEL (name a.b, kind FULL (ingest_column got)); SELECT * FROM raw.people")
        self.same(project.plan(execution_time=NOW), "plan", *AT)
        self.write("models/m.sql", "MODEL (name a.b, kind FULL); SELECT nothing FROM raw.people")
        with self.assertRaises(everwas.ProjectError) as caught:
            project.run(execution_time=NOW)
        self.same(caught.exception.report, "run", *AT)
        self.assert_filled("forced", "error", "line")

    def test_an_import(self):
        self.write("sources/raw/people.csv", "id,name\n1,Anna\n")
        rows = "1,Ann,2024-03-01,2024-03-03\n1,Anna,2024-03-02,\n"
        self.write("old.csv", "id,name,dbt_valid_from,dbt_valid_to\n" + rows)
        report = self.project().import_history("crm.people", "old.csv", tool="dbt", repair=True, execution_time=NOW)
        self.same(report, "import", "crm.people", "old.csv", "--from", "dbt", "--repair", *AT)
        self.assert_filled("repairs", "before", "after")

    def test_tracking_and_publishing(self):
        self.write("everwas.toml", '[databases.crm]\npath = "crm.sqlite"\n[databases.bi]\npath = "bi.sqlite"\n')
        for folder in (self.root, self.twin):
            with closing(sqlite3.connect(folder / "crm.sqlite")) as database:
                database.executescript(
                    "CREATE TABLE a (id INT PRIMARY KEY, v); INSERT INTO a VALUES (1, 2); CREATE TABLE b (v)"
                )
        project = everwas.Project()
        self.same(project.track_database("crm", execution_time=NOW), "track", "--database", "crm", *AT)
        self.same(project.publish(to="bi"), "publish", "--to", "bi")
        self.assert_filled("written", "without_key", "inserted")

    def test_a_time_that_python_lacks_becomes_the_nearest(self):
        times = load(everwas.TimeRange, {"from": "0000-12-31T00:00:00Z", "to": "@253402300800000000"})
        self.assertEqual((times.start, times.end), (datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)))
