"""Each method of `Project` does its command's work, and each argument arrives."""

import inspect
import re
import warnings
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import everwas
import numpy
import pyarrow
from support import DATED_ROWS, Case


def day(number):
    return datetime(2024, 3, number, tzinfo=UTC)


def names(table):
    return table["name"].to_pylist()


class Methods(Case):
    def test_every_command_has_a_method_and_every_flag_an_argument(self):
        reference = (Path(__file__).parents[2] / "docs/reference.md").read_text()
        methods = {"import": ["import_history"], "track": ["track", "track_database"]}
        renamed = {"except": "except_", "from": "start", ("import", "from"): "tool"}
        of_the_project = {"project", "engine", "warehouse"}
        only_for_a_terminal = {"help", "verbose", "json", "yes"}
        # A dry run is `plan_restate`, and a log is a list.
        otherwise = {("restate", "dry_run"), ("log", "format"), ("log", "output")}
        sections = dict(re.findall(r"^## (\S+)\n\n```text\n(.*?)```", reference, re.MULTILINE | re.DOTALL))
        del sections["completions"], sections["windows"]
        for command, text in sections.items():
            functions = [getattr(everwas.Project, name) for name in methods.get(command, [command.replace("-", "_")])]
            arguments = {name for function in functions for name in inspect.signature(function).parameters}
            flags = {flag.replace("-", "_") for flag in re.findall(r"^  (?:-\w,|   ) --([\w-]+)", text, re.MULTILINE)}
            self.assertIn("help", flags)
            for flag in flags - of_the_project - only_for_a_terminal:
                if (command, flag) not in otherwise:
                    self.assertIn(renamed.get((command, flag), renamed.get(flag, flag)), arguments, command)

    def test_the_warehouse_and_the_engine_override_the_settings(self):
        everwas.Project.init("demo")
        project = everwas.Project("demo", warehouse="tables", engine="embedded")
        project.run()
        self.assertTrue((self.root / "tables/shop/menu").is_dir())
        self.assertIsNone(everwas.Project("demo").ls("shop.menu")[0].last_run)
        with self.assertRaises(everwas.ProjectError):
            everwas.Project("demo", engine="nonsense")
        with self.assertRaisesRegex(everwas.ProjectError, "no project folder"):
            everwas.Project("missing")

    def test_track_writes_a_model_with_its_options(self):
        export = self.root / "in.csv"
        export.write_bytes("id,store,town,seen,phone\n1,a,Köln,1,5\n".encode("windows-1252"))
        project = everwas.Project()
        with self.assertRaisesRegex(everwas.EverwasError, "id"):
            project.track(export, encoding="windows-1252")
        options = {"key": "id", "name": "a.b", "except_": "seen", "overwrite": ["phone"], "scope": "store"}
        tracked = project.track(export, **options, encoding="windows-1252", execution_time=day(1))
        self.assertTrue(all((self.root / file).is_file() for file in tracked.written))
        export.write_bytes("id,store,city,seen,phone\n1,a,Köln,2,6\n".encode("windows-1252"))
        with warnings.catch_warnings(action="ignore"):
            report = project.track("in.csv", **options, rename={"town": "city"}, execution_time=day(2)).models["a.b"]
        self.assertEqual((report.opened, report.updated), (0, 1))
        self.assertEqual(project.query("SELECT city, phone FROM a.b").to_pylist(), [{"city": "Köln", "phone": 6}])

    def test_a_plan_holds_a_guard_that_a_run_raises(self):
        project = self.project()
        people = pyarrow.table({"id": range(20)})
        project.run(sources={"raw.people": people}, execution_time=day(1), jobs=numpy.int64(1), memory_limit="1GB")
        nobody = {"raw.people": people.slice(0, 0)}
        plan = project.plan(sources=nobody).models["crm.people"]
        self.assertIsInstance(plan.error, everwas.RefusedError)
        self.assertEqual(plan.forced.deleted, 20)
        with self.assertRaises(everwas.RefusedError):
            project.run(sources=nobody)
        with warnings.catch_warnings(action="ignore"):
            self.assertEqual(project.run(sources=nobody, force=True).models["crm.people"].deleted, 20)
        with self.assertRaises(everwas.InputError) as caught:
            project.plan(sources={"raw.people": pyarrow.table({"id": [1, 1], "v": [1, 2]})})
        self.assertIsInstance(caught.exception.report, everwas.Plan)
        self.assertEqual(self.temporary_files(), [])

    def test_models_are_chosen_and_an_empty_choice_is_not_all(self):
        project = everwas.Project.init()
        self.assertEqual([it.model for it in project.ls("+shop.menu_today")], ["shop.menu", "shop.menu_today"])
        self.assertEqual(list(project.run(iter(["shop.menu"])).models), ["shop.menu"])
        for method in (project.run, project.plan, project.ls, project.check, project.compact):
            self.assertRaisesRegex(ValueError, "`models` is empty", method, [])
        self.assertRaisesRegex(ValueError, "`jobs`", project.run, jobs=0)

    def test_render_gives_the_sql_that_the_command_prints(self):
        project = everwas.Project.init()
        rendered = self.command("render", "shop.menu", "--execution-time", "2024-03-07").stdout
        self.assertEqual(project.render("shop.menu", execution_time=day(7)).strip(), rendered.strip())

    def test_questions_about_a_history(self):
        project = self.dated_project()
        self.write("sources/raw/people.csv", DATED_ROWS.partition("1,Anna")[0])
        project.run(execution_time=day(5))
        self.write("sources/raw/people.csv", DATED_ROWS)
        project.run(execution_time=day(7))
        self.assertEqual(names(project.as_of("crm.people", date(2024, 3, 2))), ["Anna", "Cy"])
        self.assertEqual(names(project.as_of("crm.people", day(2), known_at=day(6))), ["Ann", "Bo"])
        self.assertEqual(names(project.history("crm.people", 1)), ["Ann", "Anna"])
        self.assertEqual(names(project.history("crm.people", [1], known_at=day(6), stream=True).read_all()), ["Ann"])
        self.assertEqual(names(project.history("crm.people", 9)), [])
        changes = project.diff("crm.people", day(1), "2024-03-02")["change"].to_pylist()
        self.assertEqual(changes, ["changed", "removed", "added"])
        self.assertEqual(project.query('SELECT "a" AS name', dialect="spark").to_pylist(), [{"name": "a"}])

    def test_a_key_is_given_as_the_values_that_a_query_returns(self):
        key = {"a": True, "b": b"ab", "c": Decimal("0.00000001"), "d": date(2024, 1, 1), "e": day(1), "f": "\\N"}
        project = self.project(
            "MODEL (name a.b, kind SCD_TYPE_2_BY_COLUMN (unique_key (a, b, c, d, e, f), columns *)); SELECT * FROM r.s"
        )
        project.run(sources={"r.s": pyarrow.Table.from_pylist([key | {"name": "Ann"}])})
        [stored] = project.query("SELECT a, b, c, d, e, f FROM a.b").to_pylist()
        self.assertEqual(names(project.history("a.b", tuple(stored.values()))), ["Ann"])

    def test_a_restatement_is_planned_and_done_and_may_lack_batches(self):
        project = self.dated_project()
        project.run()
        self.write("sources/raw/people.csv", DATED_ROWS.replace("Anna", "Anne"))
        self.assertEqual(project.plan_restate("crm.people", day(2)).models["crm.people"].status, "changed")
        self.assertEqual(names(project.history("crm.people", 1)), ["Ann", "Anna"])
        self.assertIsInstance(project.restate("crm.people", day(2)), everwas.ModelReport)
        self.assertEqual(names(project.history("crm.people", 1)), ["Ann", "Anne"])
        first = {"raw.people": pyarrow.table({"id": [1, 2], "name": ["Ann", "Bo"], "got": [date(2024, 3, 1)] * 2})}
        with self.assertRaises(everwas.EverwasError):
            project.restate("crm.people", day(2), sources=first)
        with warnings.catch_warnings(action="ignore"):
            project.restate("crm.people", day(2), sources=first, allow_missing=True)
        self.assertEqual(names(project.history("crm.people", 1)), ["Ann"])

    def test_a_history_is_imported_with_its_options(self):
        self.write("sources/raw/people.csv", "id,name\n1,Anna\n")
        rows = "1,Ann,x,2024-02-29,2024-03-01\n1,Anna,x,2024-03-01,2049-12-31\n"
        self.write("old.csv", "id,label,junk,dbt_valid_from,dbt_valid_to\n" + rows)
        project = self.project()
        report = project.import_history(
            "crm.people",
            Path("old.csv"),
            tool="dbt",
            rename={"label": "name"},
            drop="junk",
            to_time="CAST(value AS TIMESTAMP) + INTERVAL '1' DAY",
            valid_to_current="2050-01-01",
            last_run=day(4),
        )
        self.assertEqual((report.opened, report.until), (2, day(4)))
        versions = project.history("crm.people", 1)
        self.assertEqual((names(versions), versions["valid_to"].to_pylist()), (["Ann", "Anna"], [day(2), None]))
        self.assertNotIn("junk", versions.column_names)

    def test_check_raises_for_a_damaged_table(self):
        project = self.dated_project()
        project.run()
        for file in (self.root / "warehouse/crm/people").glob("*.parquet"):
            file.write_bytes(b"damaged")
        with self.assertRaises(everwas.TableError) as caught:
            project.check()
        self.assertEqual(caught.exception.report.models["crm.people"].status, "failed")

    def test_a_warning_points_at_the_caller(self):
        with self.assertWarns(everwas.EverwasWarning) as caught:
            self.project().run(sources={"raw.people": pyarrow.table({"id": [None, 1]})})
        self.assertEqual(caught.filename, __file__)
