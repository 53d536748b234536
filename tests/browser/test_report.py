"""The HTML report, in a real browser.

Run with `python -m unittest discover -s tests/browser`. EVERWAS names the binary, by default the debug build.
With SCREENSHOTS set to a folder, each test leaves a picture of its last page there.
"""

import csv
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from browser import Browser

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("EVERWAS", ROOT / "target/debug/everwas")).resolve()
MARKUP = [
    "</script><script>window.ran = 1</script>",
    '"><img src=x onerror="window.ran = 1">',
    "<!--<script>",
    "/* data */ /* script */ &amp; \u2028 \\u003c 茶",
]


class Report(unittest.TestCase):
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

    def example(self, name):
        self.root = self.folder / name
        shutil.copytree(ROOT / "examples" / name, self.root, ignore=shutil.ignore_patterns("warehouse"))

    def export(self, name, rows):
        (self.root / "in").mkdir(exist_ok=True)
        with (self.root / "in" / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)

    def report(self, *model, scheme="light"):
        self.everwas("report", *model, "-o", "report.html")
        self.browser.open(self.root / "report.html", scheme)
        return self.browser

    def test_a_history(self):
        self.example("menu")
        self.everwas("run")
        page = self.report()
        self.assertEqual(page.texts(".graph title"), ["exports.menu", "shop.menu"])
        self.assertEqual(page.texts(".figures .soft"), ["4keys", "3open", "5versions", "3batches", "1run"])
        bars = page.evaluate("[...document.querySelectorAll('#batches .chart > div')].map((bar) => bar.title)")
        self.assertEqual(bars[1], "2024-03-02: 1 new, 1 changed, 0 deleted")
        self.assertEqual(page.texts("#runs td")[3:], ["4", "1", "1"])
        self.assertEqual(page.texts("#columns .ranks span"), ["price", "1"])
        self.assertEqual(page.texts("td.differs"), ["19.50"])
        page.type("input", "PANCAKE")
        self.assertEqual(page.texts(".versions h2"), ["2"])
        self.assertEqual(page.texts("tr.gap td"), ["2024-03-03", "deleted"])
        page.type("input", "s and more")
        self.assertEqual(page.texts(".versions"), ["No key matches."])
        self.report().click(".keys button:nth-child(4)")
        self.assertIn("Tea egg", page.texts(".versions td"))

    def test_windows_in_the_dark(self):
        self.example("bronze-to-silver")
        self.everwas("run")
        background = "getComputedStyle(document.body).backgroundColor"
        light = self.report().evaluate(background)
        page = self.report(scheme="dark")
        self.assertNotEqual(page.evaluate(background), light)
        for name in page.texts(".graph a title"):
            page.click(f"a[href='#{name}']")
            self.assertEqual(page.texts("main > .heading h2"), [name])
        page.click("a[href='#silver.by_period']")
        self.assertEqual(page.texts("#owners td:nth-child(2)"), ["2024-03-03 onwards", "2024-03-02", "2024-03-01"])

    def test_overwritten_values_and_scopes(self):
        for day, phone in [(1, "111"), (2, "112"), (3, "113")]:
            self.export(f"2024-03-0{day}.csv", [("id", "tier", "phone"), (1, "gold", phone)])
        self.everwas("track", "in", "--key", "id", "--overwrite", "phone")
        page = self.report()
        bars = page.evaluate("[...document.querySelectorAll('#batches .chart > div')].map((bar) => bar.title)")
        self.assertEqual(bars[1], "2024-03-02: 0 new, 0 changed, 0 deleted, 1 updated")
        earlier = [text for text in page.texts("tr.overwritten td") if text]
        self.assertEqual(earlier, ["overwritten 2024-03-02", "111", "overwritten 2024-03-03", "112"])

        self.example("stores")
        self.everwas("run")
        page = self.report("retail.sales")
        self.assertEqual(page.texts("#owners option"), ["'harbour'", "'market'"])
        self.assertEqual(page.texts("#owners td")[1::3], ["2024-03-02 onwards", "2024-03-01"])
        page.type("select", "'m")
        self.assertEqual(page.texts("#owners td")[1::3], ["2024-03-01 onwards"])

    def test_what_a_late_export_changed_is_marked(self):
        for day, tier in [(1, "bronze"), (3, "gold")]:
            self.export(f"2024-03-0{day}.csv", [("id", "tier"), (1, tier)])
        self.everwas("track", "in", "--key", "id")
        self.assertEqual(self.report().texts("td.repaired, #repairs"), [])

        self.export("2024-03-02.csv", [("id", "tier"), (1, "silver")])
        self.everwas("run")
        page = self.report()
        self.assertEqual(page.texts("td.repaired"), ["changed by run 2"] * 2 + ["taken back by run 2"])
        self.assertEqual(page.texts("tr.taken-back td")[1:3], ["2024-03-03", "bronze"])
        self.assertEqual(page.texts("#repairs td")[2:], ["late delivery", "2024-03-02"])

    def test_markup_stays_text(self):
        header = ["<i>key", "<img src=x>"]
        self.export("<u>2024-03-01.csv", [header, *([text, "plain"] for text in MARKUP)])
        self.export("<u>2024-03-02.csv", [header, *([text, text] for text in MARKUP)])
        self.everwas("track", "in", "--key", header[0])
        page = self.report()
        self.assertEqual(page.texts("h1"), ["<b>project"])
        self.assertEqual(page.texts("#columns .ranks span")[0], header[1])
        self.assertIn("<u>2024-03-01.csv", page.texts("#batches td"))
        for number, text in enumerate(sorted(MARKUP), 1):
            page.click(f".keys button:nth-child({number})")
            self.assertEqual(page.texts(".versions h2") + page.texts("td.differs"), [text, text])
        self.assertEqual(page.texts("img, u, script"), [])
        self.assertIsNone(page.evaluate("window.ran"))

    def test_a_big_history_is_a_stated_sample_of_whole_keys(self):
        for day in (1, 2):
            self.export(f"2024-03-0{day}.csv", [["id", "value"], *([key, day] for key in range(15_000))])
        self.everwas("track", "in", "--key", "id")
        page = self.report("history.in")
        self.assertIn("sample: 10,000 keys, with 20,000 of the 30,000 versions", page.texts("#timelines")[0])
        self.assertEqual(page.texts(".figures .soft")[:2], ["15,000open", "30,000versions"])
        self.assertEqual(page.texts("#columns .soft"), ["in the sample", "10,000"])

    def test_models_that_are_broken_empty_or_not_run(self):
        self.export("a.csv", [["id"]])
        self.everwas("track", "in/a.csv", "--key", "id")
        (self.root / "models/b.sql").write_text("MODEL (name db.broken, kind FULLY); SELECT 1")
        (self.root / "models/c.sql").write_text("MODEL (name db.new, kind FULL); SELECT * FROM history.a")
        page = self.report()
        self.assertEqual(page.texts("[role=status]"), ["0 of 0 keys"])
        for name, said in {"db.broken": "is not a kind", "db.new": "has not run yet"}.items():
            page.click(f"a[href='#{name}']")
            self.assertIn(said, page.texts("main")[0])
