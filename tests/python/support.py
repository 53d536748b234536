"""What the tests share."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

import everwas

COMMAND = Path(sys.executable).with_name("everwas")
PATIENCE = 120
"""The seconds after which a test that hangs is given up."""

PEOPLE = """MODEL (name crm.people, kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true));
SELECT * FROM raw.people"""
DATED_PEOPLE = """MODEL (name crm.people, kind SCD_TYPE_2_BY_COLUMN (
  unique_key id, columns *, invalidate_hard_deletes true, ingest_column got));
SELECT id, name, got FROM raw.people"""
DATED_ROWS = "id,name,got\n1,Ann,2024-03-01\n2,Bo,2024-03-01\n1,Anna,2024-03-02\n3,Cy,2024-03-02\n"

ENDLESS = "SELECT value AS n FROM range(1000000000000000)"
"""Eight petabytes of rows."""
FAILS_LATE = "SELECT 1 / (value - 500000) AS n FROM range(1000000)"


class Case(unittest.TestCase):
    """`root` is the project's folder and the working folder. `temporary` is the temporary folder of everwas."""

    def setUp(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.root, self.temporary = folder / "project", folder / "temporary"
        self.root.mkdir()
        self.temporary.mkdir()
        self.enterContext(contextlib.chdir(self.root))
        self.enterContext(mock.patch.object(tempfile, "tempdir", str(self.temporary)))
        self.enterContext(mock.patch.dict(os.environ, TMPDIR=str(self.temporary)))
        for variable in ("EVERWAS_ENGINE", "VIRTUAL_ENV", "CONDA_PREFIX", "ADBC_DRIVER_PATH"):
            os.environ.pop(variable, None)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def project(self, model=PEOPLE):
        self.write("models/m.sql", model)
        return everwas.Project(self.root)

    def dated_project(self):
        """On the second day, Ann becomes Anna, Bo goes and Cy comes. It has not run yet."""
        self.write("sources/raw/people.csv", DATED_ROWS)
        return self.project(DATED_PEOPLE)

    def command(self, *arguments):
        return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=False, timeout=PATIENCE)

    def python(self, program):
        """What a program prints in a process of its own. It must end well, with nothing on stderr."""
        arguments = [sys.executable, "-c", program]
        done = subprocess.run(arguments, capture_output=True, text=True, check=False, timeout=PATIENCE)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return done.stdout

    def wait_until(self, is_true, what):
        end = time.monotonic() + PATIENCE
        while not is_true():
            self.assertLess(time.monotonic(), end, f"gave up waiting until {what}")
            time.sleep(0.02)

    def temporary_files(self):
        return sorted(self.temporary.iterdir())
