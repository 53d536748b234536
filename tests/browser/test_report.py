"""What the report shows of a model."""

from report_case import ReportCase

MARKUP = [
    "</script><script>window.ran = 1</script>",
    '"><img src=x onerror="window.ran = 1">',
    "<!--<script>",
    "/* data */ /* script */ &amp; \u2028 \\u003c 茶",
]


class Report(ReportCase):
    def test_a_history(self):
        self.example("menu")
        self.everwas("run")
        page = self.report()
        self.assertEqual(page.texts(".graph title"), ["exports.menu", "shop.menu"])
        self.assertEqual(page.texts(".figures .soft"), ["4keys", "3open", "5versions", "3batches", "1run"])
        bars = page.attributes("#batches .chart a", "title")
        self.assertEqual(bars[1], "2024-03-02: 1 new, 1 changed, 0 deleted")
        self.assertEqual(page.texts("#runs td")[3:], ["4", "1", "1"])
        self.assertEqual(page.texts("#columns .ranks span"), ["price", "1"])
        self.assertEqual(page.texts("td.differs"), ["19.50"])
        page.type("input", "PANCAKE")
        self.assertEqual(page.texts(".versions h2"), ["2"])
        self.assertEqual(page.texts("tr.absent td"), ["2024-03-03", "deleted"])
        page.type("input", "pancakes and more")
        self.assertEqual(page.texts(".versions"), ["No key matches."])
        self.report().click(".keys a:nth-child(4)")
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
        self.assertEqual(page.texts("#owners .ticks span")[-1], page.texts("#owners td")[0])
        page.click("#batches .chart a")
        self.assertIn("keeps no history", page.text(".step"))

    def test_overwritten_values_and_scopes(self):
        for day, phone in [(1, "111"), (2, "112"), (3, "113")]:
            self.export(f"2024-03-0{day}.csv", [("id", "tier", "phone"), (1, "gold", phone)])
        self.everwas("track", "in", "--key", "id", "--overwrite", "phone")
        page = self.report()
        bars = page.attributes("#batches .chart a", "title")
        self.assertEqual(bars[1], "2024-03-02: 0 new, 0 changed, 0 deleted, 1 updated")
        earlier = [text for text in page.texts("tr.overwritten td") if text]
        self.assertEqual(earlier, ["overwritten 2024-03-02", "111", "overwritten 2024-03-03", "112"])
        page.click("#batches .chart a:nth-child(2)")
        self.assertEqual(self.listed(), {"updated": ["1"]})
        page.type("input", "111")
        self.assertEqual(page.texts(".reason"), ["phone: 111"])

        self.example("stores")
        self.everwas("run")
        page = self.report("retail.sales")
        self.assertEqual(page.texts("#owners option"), ["'harbour'", "'market'"])
        self.assertEqual(page.texts("#owners td")[1::3], ["2024-03-02 onwards", "2024-03-01"])
        page.type("select", "'m")
        self.assertEqual(page.texts("#owners td")[1::3], ["2024-03-01 onwards"])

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
            page.click(f".keys a:nth-child({number})")
            self.assertEqual(page.texts(".versions h2") + page.texts("td.differs"), [text, text])
        page.click("#batches .chart a:nth-child(2)")
        self.assertCountEqual(self.listed()["changed"], MARKUP)
        page.type("input", "<img")
        self.assertEqual(page.texts("mark"), ["<img"])
        page.go("#history.in?batch=<img src=x>&key=<u>")
        self.assertEqual(page.texts(".note"), ["The page has no batch <img src=x>.", "This history has no key <u>."])
        self.assertEqual(page.texts("img, u, script"), [])
        self.assertIsNone(page.evaluate("window.ran"))

    def test_an_unknown_start_is_no_date_and_the_axis_has_only_dates_of_the_data(self):
        self.days("id,tier", d1="1,a", d20="1,b")
        self.everwas("track", "in", "--key", "id")
        page = self.report()
        self.assertEqual(page.texts(".versions td:first-child"), ["in the first export", "2024-03-20"])
        self.assertEqual(page.texts(".ticks span"), ["2024-03-01", "2024-03-20"])
        self.assertNotIn("1970", page.text("main"))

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
