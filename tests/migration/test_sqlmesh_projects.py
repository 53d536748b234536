"""SQLMesh and everwas run the same projects, and their tables must hold the same rows."""

import csv
import io
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

os.environ |= {"SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true", "MAX_FORK_WORKERS": "1", "TZ": "UTC"}

from sqlmesh import Context

BINARY = Path(os.environ.get("EVERWAS", Path(__file__).parents[2] / "target/debug/everwas")).resolve()


def cell(value):
    """A value in a form that does not depend on how a number is spelt."""
    text = "" if value is None else str(value)
    try:
        return str(Decimal(text).normalize())
    except ArithmeticError:
        return text


class Projects(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(folder.name)

    def everwas(self, *arguments):
        done = subprocess.run([BINARY, *arguments], capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def run_both(self, times):
        context = Context(paths=".")
        self.addCleanup(context.close)
        for number, time in enumerate(times):
            if number == 0:
                context.plan(execution_time=time, auto_apply=True, no_prompts=True, skip_tests=True)
            else:
                self.assertFalse(context.run(execution_time=time, skip_janitor=True).is_failure)
            self.everwas("run", "--execution-time", time)
            for model in context.models.values():
                if not model.kind.is_embedded:
                    with self.subTest(model=model.name, time=time):
                        self.compare(context, f"SELECT * FROM {model.name}")

    def compare(self, context, sql):
        theirs = context.engine_adapter.cursor.execute(sql)
        header, *ours = csv.reader(io.StringIO(self.everwas("query", sql, "--format", "csv")))
        self.assertEqual(header, [column[0] for column in theirs.description])
        self.assertTrue(ours)
        self.assertCountEqual(*([[cell(value) for value in row] for row in rows] for rows in (ours, theirs.fetchall())))

    def test_the_project_that_sqlmesh_init_writes(self):
        subprocess.run([Path(sys.executable).with_name("sqlmesh"), "init", "duckdb"], check=True, capture_output=True)
        self.run_both([f"{datetime.now(UTC) + timedelta(days):%Y-%m-%d %H:%M:%S}" for days in (0, 2)])

    def test_macros_and_intervals(self):
        shutil.copytree(Path(__file__).with_name("sqlmesh-project"), ".", dirs_exist_ok=True)
        self.run_both(["2024-05-03 08:00:00", "2024-05-04 06:00:00", "2024-05-08 09:30:00"])
