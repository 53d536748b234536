"""Among random runs and repairs, each publish makes a database equal to the models, and sends little.

EVERWAS_TEST_SEEDS sets how many seeds are tried, and EVERWAS_TEST_SEED repeats one. Odd seeds have no deletion vectors.
"""

import os
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
from databases import TARGETS, Sqlite
from deltalake import DeltaTable, QueryBuilder
from harness import Case, Project

# Each model's kind and columns.
MODELS = {
    "m.history": (
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true, ingest_column got)",
        "*",
    ),
    "m.upsert": ("INCREMENTAL_BY_UNIQUE_KEY (unique_key (id, shop), ingest_column got)", "*"),
    "m.appended": ("INCREMENTAL_UNMANAGED (ingest_column got)", "* EXCEPT (id)"),
    "m.whole": ("FULL", "* EXCEPT (id, got)"),
}
KEYED = ("m.history", "m.upsert")
STEPS = ("late_batch", "restate", "undo", "undo_and_redo", "forget", "compact", "add_column", "widen")


def seeds():
    if "EVERWAS_TEST_SEED" in os.environ:
        return [int(os.environ["EVERWAS_TEST_SEED"])]
    return range(int(os.environ.get("EVERWAS_TEST_SEEDS", 2)))


def shop(key):
    return None if key is None or key % 3 == 0 else f"shop {key % 4}"


def plain(db, value):
    """A model's value as the test's client gives it."""
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return str(value) if isinstance(db, Sqlite) and isinstance(value, date) else value


class Story:
    """Changes a project's tables, a step at a time."""

    def __init__(self, project, chance):
        self.project, self.chance = project, chance
        self.amounts = {key: chance.choice([None, *range(20)]) for key in [None, *range(60)]}
        self.days, self.is_wide, self.has_note = [], False, False
        for name, (kind, columns) in MODELS.items():
            only_last = "WHERE got = (SELECT max(got) FROM raw.items)" if kind == "FULL" else ""
            project.model(name, kind, f"SELECT {columns} FROM raw.items {only_last}")
        self.batch()
        self.batch()

    def export(self, day):
        for key in self.chance.sample(range(70), 6):
            if self.chance.random() < 0.3:
                self.amounts.pop(key, None)
            else:
                self.amounts[key] = self.chance.choice([None, *range(20)])
        self.amounts[None] = self.chance.randrange(3) + (0.5 if self.is_wide else 0)
        keys = list(self.amounts)
        columns = {
            "id": keys,
            "shop": [shop(key) for key in keys],
            "amount": pa.array(self.amounts.values(), pa.float64() if self.is_wide else pa.int32()),
            "got": [day] * len(keys),
        }
        if self.has_note:
            columns["note"] = ["noted" if key in (1, 2, 3) else None for key in keys]
        self.project.export(f"items/{day}", columns)

    def run(self):
        self.project.run("run", "--force")

    def batch(self):
        self.days.append(max(self.days, default=date(2024, 3, 1)) + timedelta(2))
        self.export(self.days[-1])
        self.run()

    def late_batch(self):
        self.export(self.chance.choice(self.days) - timedelta(1))
        self.run()

    def restate(self):
        day = self.chance.choice(self.days)
        self.export(day)
        for model in MODELS:
            self.project.run("restate", model, "--from", str(day), "--allow-missing", "--force")

    def undo(self):
        self.batch()
        yield
        for model in MODELS:
            self.project.run("undo", model)

    def undo_and_redo(self):
        yield from self.undo()
        yield
        for model in MODELS:
            self.project.run("redo", model)

    def forget(self):
        key = self.chance.choice([None, *self.chance.sample(range(60), 2)])
        parts = [r"\N" if part is None else str(part) for part in (key, shop(key))]
        self.project.run("forget", "m.history", parts[0], "--yes", "--force")
        self.project.run("forget", "m.upsert", *parts, "--yes", "--force")

    def compact(self):
        self.project.run("compact")

    def add_column(self):
        self.has_note = True
        self.batch()

    def widen(self):
        self.is_wide = True
        self.batch()

    def moments(self):
        """Takes every step in a random order, and gives its name at each moment to publish."""
        yield "start"
        for step in self.chance.sample(STEPS, len(STEPS)):
            for _ in getattr(self, step)() or ():
                yield f"within {step}"
            yield step


class RandomPublishing(Case):
    def test_each_database_equals_the_models(self):
        self.side_by_side(self.play, {f"EVERWAS_TEST_SEED={seed}": seed for seed in seeds()})

    def play(self, seed):
        chance = random.Random(seed)
        with Project() as project:
            project.configure(f"deletion_vectors = {'false' if seed % 2 else 'true'}")
            databases = [project.database(kind, kind.__name__.lower()) for kind in TARGETS]
            held, missed, told = {}, {db: set() for db in databases}, []
            for moment in Story(project, chance).moments():
                tables = {model: self.stored(project, model) for model in MODELS}
                for steps in missed.values():
                    steps.add(moment)
                # A database that is left out has several versions to catch up on.
                for db in chance.sample(databases, 2):
                    told.append(f"{moment} to {db.name}")
                    before = held.get(db, {})
                    try:
                        reports = project.report("publish", "--to", db.name)["models"]
                        self.assertCountEqual([report["model"] for report in reports], MODELS)
                        for report in reports:
                            model = report["model"]
                            self.check(db, report, before.get(model), tables[model], "forget" in missed[db])
                    except AssertionError as error:
                        raise AssertionError(f"{error}\nafter: {', '.join(told)}") from error
                    held[db], missed[db] = tables, set()

    def stored(self, project, model):
        table = DeltaTable(project.root / "warehouse" / model.replace(".", "/"))
        return pa.table(QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all())

    def check(self, db, report, before, after, has_forgotten):
        def counted(table):
            return Counter(tuple(plain(db, row.get(name)) for name in after.column_names) for row in table.to_pylist())

        new = counted(after)
        found = db.published(report["model"])
        self.assert_rows([tuple(plain(db, value) for value in row) for row in found], new)

        is_new = before is None or any(field not in list(after.schema) for field in before.schema)
        self.assertEqual(report["created"], is_new, report)
        if is_new:
            self.assert_has(report, inserted=new.total(), deleted=0)
            return
        if before.schema == after.schema and not has_forgotten:
            self.assertFalse(report["compared"], report)
        old = counted(before)
        gone, came = old - new, new - old
        # With no key, the rows that equal a deleted one go with it, and are sent again.
        again = 0 if report["model"] in KEYED else sum(new[row] for row in gone)
        sent = (report["inserted"], report["deleted"])
        self.assertEqual(sent, (came.total() + again, gone.total() + again), report)
