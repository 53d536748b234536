"""The installed package, from outside the checkout. Run with `python -m unittest discover -s tests/python`."""

import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import everwas
import pandas
import polars
import pyarrow
from support import PEOPLE, Case


class Package(Case):
    def test_a_run_is_undone_and_redone_and_a_key_is_forgotten(self):
        project = self.project()
        for day, name in enumerate("ab", 1):
            people = pyarrow.table({"id": [1], "name": [name]})
            project.run(sources={"raw.people": people}, execution_time=date(2024, 3, day))
        self.assertEqual(project.undo("crm.people", run=2).undone.run, 2)
        self.assertEqual(project.undo("crm.people", run=2).status, "unchanged")
        self.assertEqual(project.redo("crm.people").redone.closed, 1)
        self.assertEqual([entry.operation for entry in project.log("crm.people")], ["run", "run", "undo", "redo"])
        with self.assertRaises(everwas.RefusedError):
            project.forget("crm.people", 2)
        with self.assertWarns(everwas.EverwasWarning):
            project.forget("crm.people", 2, force=True)
        self.assertEqual(project.forget("crm.people", (1,)).removed, 2)

    def test_the_command_starts_and_runs_a_project(self):
        self.assertEqual(self.command("init").returncode, 0)
        self.assertIn("3 opened", self.command("run").stdout)
        self.assertEqual(self.command("run", "no.model").returncode, 1)
        self.assertEqual(self.command("--nonsense").returncode, 2)
        self.assertEqual(self.command("--version").stdout, f"everwas {everwas.__version__}\n")

    def test_a_corrected_table_is_not_appended_beside_the_old_rows(self):
        project = self.project("MODEL (name db.m, kind INCREMENTAL_UNMANAGED (ingest_column got)); SELECT * FROM raw.s")
        days = [date(2024, 3, 1), date(2024, 3, 2)]
        project.run(sources={"raw.s": pyarrow.table({"v": [1, 2], "got": days})})
        with self.assertWarnsRegex(everwas.EverwasWarning, "other values"):
            project.run(sources={"raw.s": pyarrow.table({"v": [7, 2], "got": days})})
        self.assertEqual(project.query("SELECT v FROM db.m ORDER BY v")["v"].to_pylist(), [1, 2])

    def test_a_warning_comes_with_its_code(self):
        rows = pyarrow.table({"id": [1, None], "name": ["Ann", "Bo"]})
        with self.assertWarnsRegex(everwas.EverwasWarning, "with NULL in the `unique_key`"):
            report = self.project().run(sources={"raw.people": rows}).models["crm.people"]
        self.assertEqual((len(report.warnings), report.warning_codes), (1, ["null_key"]))

    def test_the_same_rows_from_any_library_make_no_new_version(self):
        project = self.project()
        rows = {"id": [1, 2], "name": ["Ann", None], "score": [0.5, None], "seen": [datetime(2024, 1, 1, 6), None]}
        shuffled = pandas.DataFrame(rows).iloc[[1, 0]].set_axis([7, 3]).astype({"name": "category"})
        tables = [pyarrow.table(rows), polars.DataFrame(rows), pandas.DataFrame(rows), shuffled]
        tables += [tables[1].cast({"name": polars.Categorical}), tables[2].set_index("id")]
        reports = [
            project.run(sources={"raw.people": table}, execution_time=date(2024, 3, day)).models["crm.people"]
            for day, table in enumerate(tables, 1)
        ]
        self.assertEqual([(report.opened, report.unchanged) for report in reports], [(2, 0)] + [(0, 2)] * 5)

        noon = datetime(2024, 3, 9, 21, tzinfo=timezone(timedelta(hours=9)))
        report = project.run("crm.people", sources={"raw.people": tables[1].head(1)}, execution_time=noon)
        self.assertEqual((report.execution_time, report.models["crm.people"].deleted), (noon, 1))
        gone = project.query("SELECT id, name, valid_to FROM crm.people WHERE valid_to IS NOT NULL")
        self.assertEqual(gone.to_pylist(), [{"id": 2, "name": None, "valid_to": datetime(2024, 3, 9, 12, tzinfo=UTC)}])
        then = project.query("SELECT name FROM as_of('crm.people', '2024-03-05') ORDER BY id")
        self.assertEqual(polars.from_arrow(then)["name"].to_list(), ["Ann", None])
        self.assertEqual(then.to_pandas()["name"][0], "Ann")
        self.assertEqual(then.sort_by("name").filter([True, False]).num_rows, 1)

    def test_errors_have_a_type_and_a_next_step(self):
        project = self.project()
        with self.assertRaises(everwas.InputError) as caught:
            project.run(sources={"raw.people": pyarrow.table({"id": [1, 1], "name": ["a", "b"]})})
        error = pickle.loads(pickle.dumps(caught.exception))
        self.assertIn("dedupe_by", error.hint)
        self.assertEqual(error.report.models[error.model].status, "failed")
        with self.assertRaisesRegex(everwas.ProjectError, "did you mean `raw.people`"):
            project.run(sources={"raw.peple": pyarrow.table({"id": [1]})})
        with self.assertRaisesRegex(everwas.InputError, "`raw.people`: it has two columns named `id`"):
            project.run(sources={"raw.people": pyarrow.table({"id": [1], "ID": [2]})}, memory_limit=10**9)
        with self.assertRaises(TypeError):
            project.run(sources={"raw.people": [{"id": 1}]})
        with self.assertRaises(ValueError):
            project.run(execution_time="yesterday")
        with self.assertWarnsRegex(everwas.EverwasWarning, "NULL"):
            project.run(sources={"raw.people": pyarrow.table({"id": [1, None]})})
        (self.root / "models/m.sql").write_text(PEOPLE.replace("unique_key", "unique_kye"))
        with self.assertRaises(everwas.ProjectError) as caught:
            project.run()
        self.assertEqual(caught.exception.location, everwas.Location(Path("models/m.sql"), 1, 52))

    def test_the_newest_batch_supplies_all_that_it_has(self):
        batches = [("2024-01-02", date(2023, 12, 31), "2024-01-02"), (datetime(2024, 1, 3), "2024-01-01", "2024-01-03")]
        windows = [(str(window.min.date()), str(window.max.date())) for window in everwas.plan_windows(batches, 2)]
        self.assertEqual(windows, [("2024-01-01", "2024-01-03"), ("2023-12-31", "2023-12-31")])
        with self.assertRaisesRegex(ValueError, "whole"):
            everwas.plan_windows(batches, 2, step=timedelta(hours=1))
        early = [("2024-01-03T07:00:00+09:00", "2024-01-01", "2024-01-03")]
        self.assertEqual(str(everwas.plan_windows(early, 2, time_zone="Asia/Tokyo")[0].min.date()), "2024-01-01")
