"""What the report's tests share: a browser, and a project to make a report of.

Run them with `python -m unittest discover -s tests/browser`. EVERWAS names the binary, by default the debug build.
With SCREENSHOTS set to a folder, each test leaves a picture of its last page there.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from contextlib import contextmanager
from pathlib import Path

from browser import Browser

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("EVERWAS", ROOT / "target/debug/everwas")).resolve()


class ReportCase(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser(cls.addClassCleanup)

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.root = self.folder / "<b>project"
        self.root.mkdir()

    def tearDown(self):
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder, f"{self._testMethodName}.png").write_bytes(self.browser.screenshot())
        self.assertEqual(self.browser.complaints(), [])
        self.assertEqual(self.browser.evaluate("performance.getEntriesByType('resource').length"), 0)

    def everwas(self, *arguments):
        done = subprocess.run([BINARY, *arguments], cwd=self.root, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def example(self, name):
        self.root = self.folder / name
        shutil.copytree(ROOT / "examples" / name, self.root, ignore=shutil.ignore_patterns("warehouse"))

    def export(self, name, rows):
        (self.root / "in").mkdir(exist_ok=True)
        with (self.root / "in" / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)

    def days(self, header, **days):
        """Writes an export for days of March 2024. `d2="1,a 2,b"` is two rows on the 2nd."""
        for day, rows in days.items():
            lines = [header, *rows.split()]
            self.export(f"2024-03-{int(day[1:]):02}.csv", [line.split(",") for line in lines])

    def model(self, name, kind, query):
        (self.root / "models" / f"{name}.sql").write_text(f"MODEL (name {name}, kind {kind}); {query}")

    def report(self, *model, **view):
        self.everwas("report", *model, "-o", "report.html")
        return self.reopen(**view)

    def reopen(self, **view):
        self.browser.open(self.root / "report.html", **view)
        return self.browser

    @contextmanager
    def page_data(self):
        """Lets a test change the written page's data, to a shape that only a far bigger project would give."""
        file = self.root / "report.html"
        page = file.read_text(encoding="utf-8")
        start, end = re.search(r'application/json">(.*?)</script>', page, re.DOTALL).span(1)
        data = json.loads(page[start:end])
        yield data
        file.write_text(page[:start] + json.dumps(data).replace("<", r"\u003c") + page[end:], encoding="utf-8")

    def listed(self):
        """The keys of the chosen batch or run, by the name of their group."""
        names = self.browser.attributes(".chips", "aria-label")
        return {name: self.browser.texts(f".chips[aria-label='{name}'] b") for name in names}

    def found(self):
        return self.browser.texts(".keys a > :first-child")

    def run_named_diff(self):
        """Runs the diff that the chosen step's note names, and returns each change and key."""
        words = shlex.split(self.browser.texts(".step code")[0])
        self.assertEqual(words[:2], ["everwas", "diff"])
        rows = csv.reader(self.everwas(*words[1:], "--format", "csv").splitlines()[1:])
        return sorted({(change, key) for change, key, *_ in rows})
