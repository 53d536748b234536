"""Runs the model of examples/debezium on what Debezium captures, and compares its open rows with the table."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import unittest
from decimal import Decimal
from pathlib import Path

from servers import EXAMPLE, Debezium, Postgres

BINARY = Path(os.environ.get("EVERWAS", Path(__file__).parents[2] / "target/debug/everwas")).resolve()
PLACEHOLDER = "__debezium_unavailable_value"
# Too long to stay in its row, even when compressed.
LONG = "(SELECT string_agg(md5(n::TEXT), '') FROM generate_series(1, 200) n)"
ROW = "concat_ws('|', id, company, coalesce(balance::TEXT, 'none'), coalesce(md5(notes), 'none'))"


class Project:
    def __init__(self, folder):
        self.folder, self.files = folder, 0
        self.source = folder / "sources/cdc/accounts"
        self.source.mkdir(parents=True)
        shutil.copytree(EXAMPLE / "models", folder / "models")

    def everwas(self, *arguments):
        done = subprocess.run([BINARY, *arguments], cwd=self.folder, capture_output=True, encoding="utf-8", check=False)
        if done.returncode:
            raise AssertionError(done.stderr)
        return done.stdout

    def apply(self, lines):
        """Runs on these events alone, as if the source had dropped all earlier ones."""
        for file in self.source.iterdir():
            file.unlink()
        self.files += 1
        (self.source / f"part-{self.files}.jsonl").write_text("".join(lines), encoding="utf-8")
        self.everwas("run")

    def select(self, value, where="true"):
        rows = self.everwas("query", f"SELECT {value} AS v FROM crm.accounts WHERE {where}", "--format", "csv")
        return sorted(rows.splitlines()[1:])

    def history(self):
        return self.select(f"concat_ws('|', {ROW}, valid_from, valid_to)")


class Feed(unittest.TestCase):
    """One story, since each step builds on the table that the last one left."""

    maxDiff = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.project = Project(self.folder / "in-order")
        self.postgres = self.enterContext(Postgres())
        self.postgres.start()
        self.sql, self.lines = self.postgres.sql, []
        self.debezium = self.enterContext(Debezium())

    def capture(self):
        lines = self.debezium.events()
        self.lines += lines
        self.project.apply(lines)
        return [json.loads(line) for line in lines]

    def agree(self):
        """Applies the new events, compares the rows, and returns those events."""
        events = self.capture()
        self.assertEqual(self.project.select(ROW, "valid_to IS NULL"), sorted(self.sql(f"SELECT {ROW} FROM accounts")))
        return events

    def assert_ops(self, events, expected):
        """A tombstone is `-`."""
        self.assertEqual("".join(event["op"] if event else "-" for event in events), expected)

    def test_the_open_rows_are_the_table(self):
        self.snapshot_of_a_busy_table()
        self.long_values()
        self.decimals()
        self.deletes()
        self.overlapping_transactions()
        self.changes_of_key()
        self.truncates()
        self.project.everwas("check")
        self.any_order()
        self.second_snapshot()

    def snapshot_of_a_busy_table(self):
        """Postgres makes a slot after two waits for open transactions. One that begins in the second is not awaited."""
        self.sql(
            "CREATE TABLE accounts (id INT PRIMARY KEY, company TEXT NOT NULL, balance NUMERIC(12, 2), notes TEXT)"
        )
        self.sql(
            f"INSERT INTO accounts VALUES (1, 'Coral', 12.5, {LONG}), (2, 'Polär', NULL, NULL), (3, 'Dune', 0, '')"
        )
        first, second, third = (self.postgres.connect() for _ in range(3))
        awaited = "SELECT 1 FROM pg_locks WHERE NOT granted AND transactionid::TEXT = '{}'"
        (transaction,) = first("BEGIN; SELECT txid_current()")
        self.debezium.start(self.postgres)
        self.postgres.wait_until(awaited.format(transaction))
        (transaction,) = second("BEGIN; SELECT txid_current()")
        first("COMMIT")
        self.postgres.wait_until(awaited.format(transaction))
        third("BEGIN; UPDATE accounts SET company = 'Dune Haulage' WHERE id = 3")
        second("COMMIT")
        snapshot = self.agree()
        self.assert_ops(snapshot, "rrr")
        third("COMMIT")
        (update,) = self.agree()
        self.assertLess(update["source"]["lsn"], snapshot[0]["source"]["lsn"])

    def long_values(self):
        self.sql("UPDATE accounts SET balance = -310.75 WHERE id = 1")
        self.assertEqual(self.agree()[0]["after"]["notes"], PLACEHOLDER)
        self.sql(f"INSERT INTO accounts VALUES (4, 'Fjord', 1, {LONG}), (5, 'Gale', 1, {LONG} || 'x')")
        self.sql("BEGIN; UPDATE accounts SET notes = notes || 'y' WHERE id = 4; UPDATE accounts SET balance = 2; END")
        self.sql("UPDATE accounts SET notes = NULL WHERE id = 5")
        self.agree()
        versions = self.project.history()
        self.sql("UPDATE accounts SET company = company")
        self.assert_ops(self.agree(), "uuuuu")
        self.assertEqual(self.project.history(), versions)

    def decimals(self):
        """Both sides of each point at which the number takes another byte."""
        edges = [0, 10**12 - 2, *(2**bits for bits in (7, 8, 15, 16, 23, 24, 31, 32, 39))]
        cents = sorted({sign * edge + step for edge in edges for sign in (1, -1) for step in (-1, 0, 1)})
        rows = ", ".join(f"({100 + key}, 'Edge', {Decimal(value) / 100})" for key, value in enumerate(cents))
        self.sql(f"INSERT INTO accounts VALUES {rows}")
        self.agree()

    def deletes(self):
        self.sql("DELETE FROM accounts WHERE id = 5")
        self.assert_ops(self.agree(), "d-")
        self.sql(
            "BEGIN; DELETE FROM accounts WHERE id = 4; INSERT INTO accounts VALUES (4, 'Fjord', 3), (5, 'Gale', 3)"
        )
        self.sql("DELETE FROM accounts WHERE id = 5; COMMIT")
        self.assert_ops(self.agree(), "d-ccd-")

    def overlapping_transactions(self):
        other = self.postgres.connect()
        other("BEGIN; UPDATE accounts SET balance = -1 WHERE id = 1")
        self.sql("UPDATE accounts SET balance = -2 WHERE id = 2")
        (committed_first,) = self.agree()
        other("UPDATE accounts SET balance = -3 WHERE id = 2; COMMIT")
        other("BEGIN; DELETE FROM accounts; ROLLBACK")
        written_first, _ = self.agree()
        self.assertLess(written_first["source"]["lsn"], committed_first["source"]["lsn"])

    def changes_of_key(self):
        self.sql("UPDATE accounts SET id = 20 WHERE id = 2")
        self.assert_ops(self.agree(), "d-c")
        # The limit that the model's comment names: the new key has no earlier value to take.
        self.sql("UPDATE accounts SET id = 10 WHERE id = 1")
        self.assertEqual(self.capture()[-1]["after"]["notes"], PLACEHOLDER)
        self.assertEqual(self.project.select("id", "id = 10 AND notes IS NULL"), ["10"])
        self.sql("ALTER TABLE accounts REPLICA IDENTITY FULL; UPDATE accounts SET id = 11 WHERE id = 10")
        self.assert_ops(self.agree(), "d-c")

    def truncates(self):
        self.sql("BEGIN; INSERT INTO accounts VALUES (6, 'Heath', 6); TRUNCATE accounts")
        self.sql("INSERT INTO accounts VALUES (3, 'Dune', 7), (7, 'Isle', -7); COMMIT")
        self.assert_ops(self.agree(), "ctcc")
        self.sql("TRUNCATE accounts")
        self.assert_ops(self.agree(), "t")
        self.sql("INSERT INTO accounts VALUES (3, 'Dune', 7)")
        self.agree()

    def any_order(self):
        """The same history comes of all the events at once, and of them shuffled and repeated over several runs."""
        at_once = Project(self.folder / "at-once")
        at_once.apply(self.lines)
        self.assertEqual(at_once.history(), self.project.history())
        dice, shuffled = random.Random(1), Project(self.folder / "shuffled")
        lines = self.lines + dice.sample(self.lines, 30)
        dice.shuffle(lines)
        for part in range(4):
            shuffled.apply(lines[part::4])
        self.assertEqual(shuffled.history(), self.project.history())

    def second_snapshot(self):
        """It is made of the first, a day later."""
        history, events = self.project.history(), [json.loads(line) for line in self.lines[:3]]
        for event in events:
            event["source"]["lsn"] += 10**9
            event["source"]["ts_us"] += 86_400 * 10**6
        with self.assertRaisesRegex(AssertionError, "forall"):
            self.project.apply(json.dumps(event) + "\n" for event in events)
        self.assertEqual(self.project.history(), history)
