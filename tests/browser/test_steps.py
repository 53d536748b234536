"""The keys that the report lists for a batch or a run, and what it says where it cannot be sure of them."""

from report_case import ReportCase

SOURCE = "SELECT id, tier, seen::TIMESTAMP AS updated_at"


class Steps(ReportCase):
    def assert_exact(self, fragment, keys):
        self.browser.go(fragment)
        self.assertEqual(self.listed(), keys)
        self.assertEqual(self.browser.texts(".step .note"), [])

    def snapshot(self, day, header, rows):
        """Replaces the one export, and returns the flag that runs it on that day of March 2024."""
        self.export("now.csv", [line.split(",") for line in [header, *rows.split()]])
        return f"--execution-time=2024-03-0{day}"

    def test_a_bar_and_a_row_lead_to_their_keys(self):
        self.days("id,tier", d1="1,a 2,a 3,a", d2="1,b 3,a 4,a", d3="1,b 2,a 3,a 4,a", d4="1,b 2,a 3,a 4,a")
        self.everwas("track", "in", "--key", "id")
        page = self.report()
        page.click("#batches .chart a:nth-child(2)")
        self.assertEqual(self.listed(), {"new": ["4"], "changed": ["1"], "deleted": ["2"]})
        self.assertEqual(page.texts(".chips .soft, .note"), ["tier"])
        page.click(".group.removed a")
        self.assertEqual(page.texts(".versions h2"), ["2"])
        self.assertTrue(page.is_in_sight(".versions h2"))

        page.click(".versions tr:last-child a")
        self.assertEqual(page.texts(".step h3, .chips a"), ["Batch 2024-03-03", "2back"])
        page.click("a[rel=next]")
        self.assertIn("It changed no key.", page.text(".step"))
        page.click("#batches summary")
        page.click("#batches tbody tr:last-child td:nth-child(2)")
        self.assertEqual(self.listed(), {"new": ["1", "2", "3"]})
        self.assert_exact("#history.in?run=1", {"new": ["1", "2", "3", "4"], "changed": ["1"], "deleted": ["2"]})

    def test_runs_without_batches_and_undo(self):
        self.everwas("track", "in/now.csv", "--key", "id", self.snapshot(1, "id,tier", "1,a 2,a 3,a"))
        self.everwas("run", self.snapshot(2, "id,tier", "1,b 2,a 4,a"))
        self.everwas("run", self.snapshot(3, "id,tier", "1,b 2,c 4,a"))
        self.everwas("undo", "history.now", "--execution-time=2024-03-04")
        page = self.report()
        self.assert_exact("#history.now?run=1", {"new": ["1", "2", "3"]})
        self.assert_exact("#history.now?run=2", {"new": ["4"], "changed": ["1"], "deleted": ["3"]})
        page.go("#history.now?run=3")
        self.assertEqual(self.listed(), {})
        self.assertIn("was undone", page.text(".step .note"))
        page.click("#repairs a")
        self.assertEqual(self.listed(), {"put in or ended": ["2"], "taken back": ["2"]})
        page.click(".group.removed a")
        self.assertEqual(page.texts("td.repaired"), ["changed by undo 4"] + ["taken back by undo 4"] * 2)

    def test_a_late_batch_and_a_restate(self):
        self.days("id,tier", d1="1,bronze 2,a", d3="1,gold 2,a")
        self.everwas("track", "in", "--key", "id")
        self.assertEqual(self.report().texts("td.repaired, #repairs"), [])

        self.days("id,tier", d2="1,silver 2,a")
        self.everwas("run")
        page = self.report()
        self.assertEqual(page.texts("td.repaired"), ["changed by run 2"] * 2 + ["taken back by run 2"])
        self.assertEqual(page.texts("tr.taken-back td")[:3], ["in the first export", "2024-03-03", "bronze"])
        self.assertEqual(page.texts("#repairs td")[2:], ["late delivery", "2024-03-02"])
        self.assert_exact("#history.in?batch=2024-03-02", {"changed": ["1"]})
        page.go("#history.in?run=1")
        self.assertIn("run 2 has changed it since", page.text(".step .note"))
        page.go("#history.in?run=2")
        self.assertEqual(self.listed(), {"put in or ended": ["1"], "taken back": ["1"]})
        self.assertEqual(self.run_named_diff(), [("changed", "1")])

        self.days("id,tier", d3="1,silver 2,b")
        self.everwas("restate", "history.in", "--from", "2024-03-03")
        page = self.report()
        self.assert_exact("#history.in?batch=2024-03-03", {"changed": ["2"]})
        page.click("#repairs a")
        self.assertEqual(page.texts(".step h3"), ["Run 3 (restate)"])
        self.assertEqual(self.listed(), {"put in or ended": ["1", "2"], "taken back": ["1"]})
        page.type("input", "gold")
        self.assertEqual(self.found(), ["1"])

    def test_batches_of_a_model_by_time(self):
        self.days("id,tier,seen", d1="1,a,2024-01-01", d5="1,a,2024-01-01", d9="1,b,2024-03-02 2,a,2024-03-02")
        self.everwas("track", "in", "--key", "id")
        query = f"{SOURCE}, _file_time AS got FROM exports.in"
        self.model("db.timed", "SCD_TYPE_2_BY_TIME (unique_key id, ingest_column got)", query)
        self.everwas("run")
        page = self.report()
        self.assert_exact("#db.timed?batch=2024-03-05", {})
        self.assert_exact("#db.timed?batch=2024-03-09", {"new": ["2"], "changed": ["1"]})
        page.click(".group.added a")
        self.assertEqual(page.texts(".versions td:first-child"), ["unknown, first seen 2024-03-09"])

    def test_runs_that_date_changes_by_the_rows_own_times_say_so(self):
        header = "id,tier,seen"
        self.everwas("track", "in/now.csv", "--key", "id", self.snapshot(1, header, "1,a,2024-01-01 2,a,2024-01-01"))
        query = f"{SOURCE} FROM exports.now"
        self.model("db.timed", "SCD_TYPE_2_BY_TIME (unique_key id)", query)
        self.model("db.own", "SCD_TYPE_2_BY_COLUMN (unique_key id, columns [tier], updated_at_name updated_at)", query)
        self.everwas("run", "--execution-time=2024-03-01")
        # Each change arrives a run late, so the counts of run 2 fit the change that run 3 brought.
        self.everwas("run", self.snapshot(3, header, "1,b,2024-03-01 2,a,2024-01-01"))
        self.everwas("run", self.snapshot(4, header, "1,b,2024-03-01 2,b,2024-03-03"))
        page = self.report()
        for name in ("db.timed", "db.own"):
            page.go(f"#{name}?run=2")
            self.assertIn("the row's own time", page.text(".step .note"), name)
            self.assertEqual(self.run_named_diff(), [("changed", "2")])
        page.go("#db.timed?run=1")
        self.assertIn("New keys with an unknown start are in no list.", page.text(".step .note"))
        self.assertEqual(page.texts(".versions td:first-child")[0], "start unknown")

    def test_a_big_history_is_a_stated_sample_of_whole_keys(self):
        for day in (1, 2):
            self.export(f"2024-03-0{day}.csv", [["id", "value"], *([key, day] for key in range(15_000))])
        self.everwas("track", "in", "--key", "id")
        page = self.report("history.in", fragment="#history.in?batch=2024-03-02")
        self.assertIn("sample: 10,000 keys, with 20,000 of the 30,000 versions", page.text("#timelines .note"))
        self.assertEqual(page.texts(".figures .soft")[:2], ["15,000open", "30,000versions"])
        self.assertEqual(page.texts("#columns .soft"), ["in the sample", "10,000"])
        self.assertIn("Only the keys of the page's sample", page.text(".step .note"))
        self.assertEqual(len(self.run_named_diff()), 15_000)
        page.click(".group button")
        self.assertEqual(len(self.listed()["changed"]), 10_000)

    def test_what_the_page_has_no_room_for(self):
        self.days("id,tier", d1="1,a 2,a", d2="1,b 2,a")
        self.everwas("track", "in", "--key", "id")
        self.days("id,tier", d3="1,c 2,b", d4="1,d 2,b")
        self.model("db.other", "VIEW", "SELECT 1 AS one")
        self.everwas("run")
        self.report()
        with self.page_data() as data:
            (table,) = (model["table"] for model in data["models"] if model["table"])
            table.update(runs=table["runs"][1:], earlier_runs=1, batches=table["batches"][2:], earlier_batches=2)
            (first,) = (key for key in table["history"]["keys"] if key["key"] == ["1"])
            del first["versions"][:2]
        page = self.reopen(fragment="#history.in?batch=2024-03-03")
        room = "everwas report history.in -o report.html has more room."
        self.assertEqual(page.texts("#batches > .note"), [f"The page leaves out 2 older batches. {room}"])
        self.assertEqual(page.texts("#runs > .note"), [f"The page leaves out 1 older run. {room}"])
        self.assertEqual(page.texts(".figures .soft")[-2:], ["4batches", "2runs"])
        self.assertEqual(self.listed(), {"changed": ["2"]})
        self.assertIn("only the newest versions", page.text(".step .note"))
        self.assertEqual(self.run_named_diff(), [("changed", "1"), ("changed", "2")])
        self.assert_exact("#history.in?batch=2024-03-04", {"changed": ["1"]})

        with self.page_data() as data:
            (table,) = (model["table"] for model in data["models"] if model["table"])
            table["history"].update(keys=[], sampled=True)
        page = self.reopen(fragment="#history.in?run=2&key=1")
        self.assertIn(room, page.text("#timelines > .note"))
        self.assertIn(room, page.text(".step .note"))
        self.assertIn("not in the sample", page.text(".versions"))
        self.assertNotRegex(page.text("main"), "NaN|undefined")
