"""What the migration tests share: a changing source, and the comparison of two histories of it."""

import datetime as dt
import os
import random
import subprocess
import tempfile
import unittest
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

# The tools read these when they are imported, so each test file imports this one first.
HOME = tempfile.TemporaryDirectory()
os.environ.update(
    DO_NOT_TRACK="1",
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    RUNTIME__DLTHUB_TELEMETRY="false",
    DLT_DATA_DIR=HOME.name,
    SQLMESH__DISABLE_ANONYMIZED_ANALYTICS="true",
    SQLMESH_HOME=HOME.name,
    TZ="UTC",
)

BINARY = Path(os.environ.get("EVERWAS", Path(__file__).parents[2] / "target/debug/everwas")).resolve()
OFFLINE = {"autoinstall_known_extensions": False}
COLUMNS = "id INT, name TEXT, price DECIMAL(8, 2), updated_at TIMESTAMP"
QUERY = "SELECT id::INT, name::STRING, price::DECIMAL(8, 2), updated_at::TIMESTAMP FROM raw.items"
# The old tool runs on all days. everwas takes over a copy of its table after this many.
DAYS, HANDOVER = 7, 4


@dataclass(frozen=True)
class Item:
    id: int
    name: str | None
    price: Decimal
    updated_at: dt.datetime


@dataclass(frozen=True)
class Snapshot:
    time: dt.datetime
    items: list[Item]

    def rows(self):
        return [(item.id, item.name, item.price, item.updated_at) for item in self.items]


def snapshots(*, nulls=True, returns_unchanged=False):
    """Each day some keys change, go, come back and are new."""
    dice, present, gone, made = random.Random(5), {}, {}, []
    names = ["tea", "Tea", "0.10", 'thé, "vert"', *([None] if nulls else [])]
    for day in range(DAYS):
        time = dt.datetime(2024, 3, 2 + day, 6)
        for key in range(30 + 3 * day):
            edited = time - dt.timedelta(seconds=dice.randrange(1, 80_000), microseconds=dice.randrange(10**6))
            fresh, luck = Item(key, dice.choice(names), Decimal(dice.randrange(2000)) / 100, edited), dice.random()
            if key in gone:
                if luck < 0.5:
                    old = gone.pop(key)
                    present[key] = old if returns_unchanged else replace(old, updated_at=edited)
            elif key not in present or luck < 0.2:
                present[key] = fresh
            elif luck < 0.3:
                present[key] = replace(present[key], name=fresh.name, updated_at=edited)
            elif luck < 0.45:
                gone[key] = present.pop(key)
        made.append(Snapshot(time, list(present.values())))
    return made


def load(connection, table, snapshot):
    connection.execute(f"CREATE OR REPLACE TABLE {table} ({COLUMNS})")
    connection.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", snapshot.rows())


def connect(path=":memory:"):
    import duckdb

    return duckdb.connect(str(path), config=OFFLINE)


def turns(versions):
    """All starts and ends. Nothing changes between two of them, so to agree at each is to agree at all times."""
    return sorted({time for version in versions for time in version[-2:] if time})


def holding(versions, time):
    """The values of the versions that hold at a time. A version is its values, its start and its end."""
    return Counter(tuple(values) for *values, start, end in versions if start <= time and (end is None or time < end))


class Migration(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)

    def start(self, kind, query=QUERY):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.project = Path(folder.name)
        (self.project / "sources/raw").mkdir(parents=True)
        (self.project / "models").mkdir()
        (self.project / "models/items.sql").write_text(f"MODEL (name db.items, kind {kind});\n{query}")

    def everwas(self, *arguments, code=0):
        done = subprocess.run([BINARY, *arguments], cwd=self.project, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, code, done.stderr)
        return done.stdout + done.stderr

    def offer(self, snapshot):
        with connect() as connection:
            load(connection, "items", snapshot)
            connection.execute(f"COPY items TO '{self.project}/sources/raw/items.csv'")

    def versions(self, columns="id, name, price, updated_at", span="valid_from, valid_to"):
        rows = self.everwas("query", f"SELECT {columns}, {span} FROM db.items", "--format", "csv")
        (self.project / "rows.csv").write_text(rows)
        types = ["INT", "TEXT", "DECIMAL(8, 2)", "TIMESTAMP", "TIMESTAMP", "TIMESTAMP"]
        with connect() as connection:
            return connection.read_csv(str(self.project / "rows.csv"), header=True, dtype=types).fetchall()

    def carry_on(self, days, *arguments, **names):
        """Imports, checks that a run on the same rows changes nothing, and applies the days after the handover."""
        self.offer(days[HANDOVER - 1])
        self.everwas("import", "db.items", *arguments)
        imported = self.versions(**names)
        self.everwas("run", "--execution-time", str(days[HANDOVER - 1].time + dt.timedelta(microseconds=1)))
        self.assertCountEqual(self.versions(**names), imported)
        for day in days[HANDOVER:]:
            self.offer(day)
            self.everwas("run", "--execution-time", str(day.time))
        self.everwas("check")
        ours = self.versions(**names)
        self.assertGreater(len(ours), len(imported))
        return ours

    def assert_agree(self, ours, theirs):
        for time in turns(ours + theirs):
            self.assertEqual(holding(ours, time), holding(theirs, time), f"at {time}")
        self.assertCountEqual(ours, theirs)
