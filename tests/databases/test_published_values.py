"""Each value arrives as it is, or its table is refused."""

import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
from databases import TARGETS, Duckdb, Postgres, Sqlite
from harness import UPSERT, Case, on

INFINITY = float("inf")
TIMES = [
    datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
    datetime(2024, 3, 10, 2, 30, tzinfo=UTC),
    datetime(9999, 12, 31, 23, 59, 59, 1, UTC),
]
COLUMNS = {
    "flag": pa.array([True, False, True, None]),
    "i8": pa.array([-128, 127, 0, None], pa.int8()),
    "i16": pa.array([-(2**15), 2**15 - 1, 0, None], pa.int16()),
    "i32": pa.array([-(2**31), 2**31 - 1, 0, None], pa.int32()),
    "i64": pa.array([-(2**63), 2**63 - 1, 0, None]),
    "f32": pa.array([0.1, -INFINITY, 3e38, None], pa.float32()),
    "f64": pa.array([0.1 + 0.2, INFINITY, 5e-324, None]),
    "words": pa.array(["", "é😀'\"\\\t\n\\N", "007", None]),
    "bytes": pa.array([b"", b"\0\xff", b"text", None]),
    "whole": pa.array([Decimal(10**18 - 1), Decimal(-1), Decimal(0), None], pa.decimal128(18, 0)),
    "price": pa.array([Decimal("-0.01"), Decimal("12345678.90"), Decimal(0), None], pa.decimal128(10, 2)),
    "day": pa.array([date(1, 1, 1), date(1969, 12, 31), date(9999, 12, 31), None]),
    "moment": pa.array([*TIMES, None]),
    "items": pa.array([[1, None], [], [2**63 - 1], None]),
    "record": pa.array([{"a b": '"é', "c": [1.5]}, {"a b": None, "c": None}, {"a b": "", "c": []}, None]),
    "pairs": pa.array([[("k", 1), ("l", None)], [], [("", 0)], None], pa.map_(pa.string(), pa.int64())),
}


def expected(db, name, value):
    """A value as the test's client gives it, with JSON parsed."""
    match db, value:
        case _, None:
            return None
        case Duckdb(), datetime():
            return value.replace(tzinfo=None)
        case Sqlite() | Postgres(), list() if name == "pairs":
            return dict(value)
        case Sqlite(), date():
            return str(value).removesuffix("+00:00")
        case Sqlite(), Decimal():
            return int(value) if name == "whole" else float(value)
        case Postgres(), Decimal():
            return str(value)
    return value


class Values(Case):
    @on(*TARGETS)
    def test_each_type_arrives_and_is_found_again(self, project, db):
        table = pa.table({"id": range(4)} | COLUMNS)
        # With no key, a row to delete is found by all its values.
        for rows, deleted in [(table, 0), (table.take([0, 2]), 2)]:
            project.load(rows)
            self.assert_has(project.publish(), deleted=deleted, compared=False)
            found = zip(*sorted(db.published("m.t")), strict=True)
            for name, values in zip(rows.column_names, found, strict=True):
                if pa.types.is_nested(rows[name].type) and not isinstance(db, Duckdb):
                    values = [value and json.loads(value) for value in values]
                self.assertEqual(list(values), [expected(db, name, it) for it in rows[name].to_pylist()], name)
            self.assert_has(project.publish("--verify"), status="unchanged", compared=True)

    @on(Duckdb, Postgres)
    def test_decimals_of_every_scale_and_sign(self, project, db):
        chance = random.Random(0)
        numbers = [0, 10**38 - 1, *(10**n for n in range(38)), *(chance.randrange(10**n) for n in range(1, 39))]
        numbers += [-number for number in numbers if number]
        columns = {scale: [Decimal(f"{number}e-{scale}") for number in numbers] for scale in range(39)}
        arrays = {f"s{scale}": pa.array(values, pa.decimal128(38, scale)) for scale, values in columns.items()}
        project.load({"id": range(len(numbers))} | arrays)
        project.publish()
        texts = ", ".join(f"{name}::text AS {name}" for name in arrays)
        found = zip(*db.rows(f"SELECT {texts} FROM m.t ORDER BY id"), strict=True)
        for (scale, wanted), values in zip(columns.items(), found, strict=True):
            wrong = [(it, text) for it, text in zip(wanted, values, strict=True) if Decimal(text) != it]
            self.assertEqual(wrong[:3], [], f"scale {scale}")
        self.assert_has(project.publish("--verify"), status="unchanged")

    @on(Duckdb, Postgres)
    def test_a_row_with_nan_can_be_deleted(self, project, db):
        for values in ([float("nan"), 1.0, None], [1.0]):
            project.load({"v": values})
            project.publish()
            self.assert_rows(map(repr, db.published("m.t")), [repr((value,)) for value in values])

    @on(*TARGETS)
    def test_rows_that_differ_only_in_a_nested_value(self, project, db):
        for values in ([1, 2, 2], [2, 3]):
            project.load({"id": [0] * len(values), "v": [[value] for value in values]})
            project.publish()
            self.assert_rows([str(v) for _, v in db.published("m.t")], [f"[{value}]" for value in values])

    @on(Sqlite, Postgres)
    def test_json_does_not_turn_infinity_into_null(self, project, db):
        project.load({"v": [[INFINITY]]})
        process = project.start("publish", "--to", "db")
        _, errors = project.finish(process, 0, 1)
        if process.returncode:
            self.assertIn("`v` holds", errors)
        else:
            self.assertNotIn("null", db.published("m.t")[0][0])


class RefusedValues(Case):
    def refused(self, project, db, good, bad, phrase, kind=None):
        project.load({"id": [1], "v": pa.array([good], kind)}, UPSERT)
        project.publish()
        before = db.published("m.t")
        project.load({"id": [1, 2], "v": pa.array([None, bad], kind)}, UPSERT)
        self.assertIn(f"`v` holds {phrase}", project.fail("publish", "--to", "db"))
        self.assertEqual(db.published("m.t"), before)

    @on(Sqlite)
    def test_nan(self, project, db):
        self.refused(project, db, 0.5, float("nan"), "NaN")

    @on(Sqlite)
    def test_a_decimal_that_a_float_cannot_hold(self, project, db):
        self.refused(project, db, Decimal("0.1"), Decimal("1234567890123456789.1"), "a number", pa.decimal128(38, 1))

    @on(Sqlite)
    def test_a_decimal_that_an_integer_cannot_hold(self, project, db):
        self.refused(project, db, Decimal(1), Decimal(2**63), "a number", pa.decimal128(38, 0))

    @on(Postgres)
    def test_nul(self, project, db):
        self.refused(project, db, "a", "a\0b", "the character NUL")
