"""Finding a key or a model in the report: by search, by link, by keyboard and on a phone."""

from browser import DOWN, END, ENTER, HOME, LEFT, PHONE, TAB, UP
from report_case import ReportCase

CHOSEN_BOX = ".graph [aria-current=true]"


class Finding(ReportCase):
    def test_a_search_shows_what_matched(self):
        header = ("id", "name", "city")
        kept = [("EL", "Estée Lauder", "New York"), ("DE", "Deere", "Moline"), ("OR", "Ørsted", "Fredericia")]
        self.export("2024-03-01.csv", [header, *kept, ("FRC", "First Republic", "San Francisco")])
        self.export("2024-03-02.csv", [header, *kept, ("NEW", "Newcomer", "York")])
        self.everwas("track", "in", "--key", "id")
        page = self.report()
        page.type("input", "york  estee")
        self.assertEqual(self.found(), ["EL"])
        self.assertEqual(page.texts(".reason"), ["name: Estée Lauder", "city: New York"])
        self.assertEqual(page.texts("mark"), ["Estée", "York"])
        page.type("input", "orsted")
        self.assertEqual(page.texts("mark"), ["Ørsted"])
        page.type("input", "de")
        self.assertEqual(self.found()[0], "DE")
        page.type("input", "2024-03-02")
        self.assertEqual(page.texts(".reason"), ["deleted 2024-03-02", "new 2024-03-02"])
        page.reload()
        self.assertEqual(self.found(), ["FRC", "NEW"])

    def test_a_short_gap_can_be_seen_and_found(self):
        self.days("id", d1="1 2 3 4 5", d2="2 3 4 5", d8="1 2 3 4 5", d9="1 3 4 5", d10="1 2 3 4 5")
        self.export("2026-03-01.csv", [["id"], *"1234"])
        self.everwas("track", "in", "--key", "id")
        page = self.report()
        page.click("option[value=gaps]")
        self.assertEqual(page.texts(".reason"), ["gap of 1 day from 2024-03-09", "gap of 6 days from 2024-03-02"])
        self.assertEqual(page.texts("tr.absent td"), ["2024-03-09", "absent for 1 day, until 2024-03-10"])
        self.assertTrue(page.is_in_sight(".keys .gap"))
        self.assertGreaterEqual(page.evaluate("document.querySelector('.keys .gap').offsetWidth"), 4)
        self.assertRegex(page.text(".versions .legend"), "pale.*gap")
        page.click("option[value=deleted]")
        self.assertEqual(self.found(), ["5"])
        page.click("option[value='']")
        page.type("input", "gap")
        self.assertEqual(self.found(), ["1", "2"])

    def test_a_link_to_a_key_survives_reload_and_back(self):
        keys = [("a,b", "c"), ("a", "b,c"), ("\\N", "x"), ("", "x"), ("50% & #?=+", "茶")]
        self.export("2024-03-01.csv", [("one", "two"), *keys])
        self.everwas("track", "in", "--key", "one,two")
        page = self.report()
        labels = self.found()
        self.assertEqual(len(set(page.attributes(".keys a", "href"))), len(keys))
        for number, label in enumerate(labels, 1):
            page.click(f".keys a:nth-child({number})")
            page.reload()
            self.assertEqual(page.texts(".versions h2"), [label])
        page.back()
        self.assertEqual(page.texts(".versions h2"), [labels[-2]])
        page.go("#history.in?key=%E8%8C")
        self.assertIn("has no key", page.text(".versions"))
        page.go("#no.such?key=1")
        self.assertEqual(page.texts(".note"), ["The page has no model no.such."])

    def test_lists_are_one_tab_stop(self):
        for day in (1, 2, 3):
            self.export(f"2024-03-0{day}.csv", [("id", "value"), *((key, day) for key in range(300))])
        self.everwas("track", "in", "--key", "id")
        page = self.report()
        page.press(TAB, TAB, END, LEFT, ENTER)
        self.assertEqual(page.texts(".step h3"), ["Batch 2024-03-02"])
        page.click("input")
        page.press(TAB, TAB, DOWN, DOWN, UP, ENTER)
        self.assertEqual(page.texts(".versions h2"), ["1"])
        page.press(END, ENTER)
        self.assertEqual(page.texts(".versions h2"), ["199"])
        page.press(HOME, TAB)
        self.assertTrue(page.has_focus(".versions a"))

        page = self.reopen(fragment="#history.in?key=299", size=PHONE)
        self.assertEqual(page.texts(".keys [aria-current=true] > :first-child"), ["299"])
        self.assertTrue(page.is_in_sight(".versions h2"))

    def test_a_phone_shows_the_chosen_model(self):
        self.example("bronze-to-silver")
        self.everwas("run")
        for name in self.report().texts(".graph a title"):
            page = self.reopen(fragment=f"#{name}", size=PHONE)
            self.assertTrue(page.is_in_sight(CHOSEN_BOX), name)
            self.assertTrue(page.is_in_sight("main h2"), name)
            self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), PHONE[0], name)

    def test_two_hundred_models(self):
        self.days("id", d1="1")
        self.everwas("track", "in", "--key", "id")
        for number in range(1, 200):
            self.model(f"team_{number % 7}.orders_{number}", "VIEW", "SELECT * FROM history.in")
        page = self.report()
        self.assertEqual(len(page.texts(".names a")), 200)
        self.assertTrue(page.is_in_sight(CHOSEN_BOX))
        self.assertTrue(page.is_in_sight("#timelines h3"))
        page.press(TAB, TAB, TAB, TAB)
        self.assertTrue(page.has_focus("main a"))

        page = self.reopen(size=PHONE)
        self.assertTrue(page.is_in_sight("main h2"))
        page.type(".finder input", "150 ORDERS" + ENTER)
        page.settle()
        self.assertEqual(page.texts("main h2"), ["team_3.orders_150"])
        self.assertEqual(page.texts(".graph title"), ["history.in", "team_3.orders_150"])
        self.assertTrue(page.is_in_sight(CHOSEN_BOX))
        page.back()
        self.assertEqual(page.texts("main > .heading h2"), ["history.in"])
