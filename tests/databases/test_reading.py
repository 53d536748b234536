"""The values and the types that a source of a database gives."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
from databases import ALL, POSTGRES, Duckdb, Postgres, Sqlite
from harness import Case, on

READ = "SELECT * FROM db.t"


class Sources(Case):
    @on(*ALL)
    def test_a_source_is_a_table_in_any_letter_case_or_a_query(self, project, db):
        row = (-(2**63), 0.1, "é'\"\n", "", None)
        db.execute(
            'CREATE TABLE "Items" (a BIGINT, b DOUBLE PRECISION, c TEXT, d TEXT, e TEXT)',
            f"""INSERT INTO "Items" VALUES ({row[0]}, 0.1, 'é''"\n', '', NULL)""",
        )
        project.source("items")
        project.source("ended", 'SELECT * FROM "Items";\n')
        project.configure('[sources."db.named"]\ndatabase = "db"\ntable = "Items"')
        union = " UNION ALL ".join(f"SELECT * FROM db.{name}" for name in ("items", "ended", "named"))
        self.assertEqual(project.rows(union), [row] * 3)

    @on(*ALL)
    def test_a_query_may_end_in_a_comment(self, project, db):
        db.execute("CREATE TABLE t AS SELECT 1 AS id")
        project.source("t", "SELECT * FROM t -- all of them")
        self.assertEqual(project.rows(READ), [(1,)])

    @on(Duckdb, *POSTGRES)
    def test_only_times_with_no_offset_are_in_the_zone_of_the_source(self, project, db):
        db.execute("CREATE TABLE t AS SELECT TIMESTAMP '2024-03-01 06:00' a, TIMESTAMPTZ '2024-03-01 06:00:00+00' b")
        project.source("t")
        project.configure('time_zone = "Europe/Paris"')
        self.assertEqual(project.rows(READ), [tuple(datetime(2024, 3, 1, hour, tzinfo=UTC) for hour in (5, 6))])

    def refuses_infinity(self, project, db, *values):
        db.execute("CREATE TABLE t (id INT)")
        for number, value in enumerate(values):
            project.source(f"t{number}", f"SELECT {value} AS until")
            self.assertRegex(project.fail("query", f"SELECT * FROM db.t{number}"), "infinity|overflow")

    @on(Duckdb, *POSTGRES)
    def test_an_infinite_date_is_refused(self, project, db):
        self.refuses_infinity(project, db, "DATE 'infinity'", "DATE '-infinity'")

    @on(Duckdb, *POSTGRES)
    def test_an_infinite_time_is_refused(self, project, db):
        self.refuses_infinity(project, db, "TIMESTAMP 'infinity'", "TIMESTAMPTZ '-infinity'")

    @on(Duckdb, *POSTGRES)
    def test_infinity_in_an_array_is_refused(self, project, db):
        self.refuses_infinity(project, db, "ARRAY[DATE 'infinity']")

    @on(Postgres)
    def test_the_types_of_postgres(self, project, _):
        project.source(
            "t",
            """SELECT true a, 'x'::char(3) b, (-1.50)::numeric(5, 2) c, 1.50::numeric d, '{"a":1}'::jsonb e,
            ARRAY[1, NULL] f, '\\xff'::bytea g, DATE '1969-12-31' h""",
        )
        row = (True, "x", Decimal("-1.50"), "1.50", '{"a": 1}', [1, None], b"\xff", date(1969, 12, 31))
        self.assertEqual(project.rows(READ), [row])


class SqliteTypes(Case):
    def column(self, project, db, *values):
        db.execute("CREATE TABLE t (v)", *(f"INSERT INTO t VALUES ({value})" for value in values))
        project.source("t")
        return [value for (value,) in project.rows(READ)]

    @on(Sqlite)
    def test_integers_with_floats_are_floats(self, project, db):
        self.assertEqual(repr(self.column(project, db, 1, 2.5, "NULL", 2**53)), repr([1.0, 2.5, None, 2.0**53]))

    @on(Sqlite)
    def test_huge_integers_with_floats_lose_no_digit(self, project, db):
        huge, fraction = self.column(project, db, 2**53 + 1, "0.1 + 0.2")
        self.assertEqual((huge, float(fraction)), (str(2**53 + 1), 0.1 + 0.2))

    @on(Sqlite)
    def test_mixed_values_are_text(self, project, db):
        self.assertEqual(self.column(project, db, 1, "'a'", 2.5, "NULL", "x'ff'"), ["1", "a", "2.5", None, "X'FF'"])

    @on(Sqlite)
    def test_bytes_need_not_be_utf8(self, project, db):
        self.assertEqual(self.column(project, db, "x'ff00'", "x''", "NULL"), [b"\xff\0", b"", None])

    @on(Sqlite)
    def test_text_that_is_not_utf8_is_refused(self, project, db):
        db.execute("CREATE TABLE t (v TEXT)", "INSERT INTO t VALUES ('a'), (CAST(x'ff' AS TEXT))")
        project.source("t")
        self.assertIn("`v` holds text that is not UTF-8", project.fail("query", READ))

    @on(Sqlite)
    def test_the_last_of_thousands_of_rows_decides_a_type(self, project, db):
        db.execute(
            "CREATE TABLE t (a INT, b INT, c INT, d INT, e INT)",
            "WITH n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 5000) INSERT INTO t (e) SELECT i FROM n",
            "INSERT INTO t VALUES (7, 0.5, 'text', x'ff', 'last')",
        )
        project.source("t")
        empty = [(None, None, None, None, str(n)) for n in range(1, 5001)]
        self.assert_rows(project.rows(READ), [*empty, (7, 0.5, "text", b"\xff", "last")])

    @on(Sqlite)
    def test_text_in_a_column_of_numbers_stops_the_run(self, project, db):
        db.execute("CREATE TABLE t (id INT PRIMARY KEY, amount INT)", "INSERT INTO t VALUES (1, 1), (2, 2)")
        project.track()
        db.execute("UPDATE t SET amount = 'many' WHERE id = 2")
        self.assertIn("`amount`", project.fail("run"))
        self.assert_rows(project.rows("SELECT amount, valid_to FROM history.t"), [(1, None), (2, None)])


class DuckdbTypes(Case):
    @on(Duckdb)
    def test_each_type_is_kept_in_a_history_and_opens_no_false_version(self, project, db):
        uuid = "00000000-0000-0000-0000-0000000000ff"
        values = {
            "'sad'::mood": "sad",
            "['ok'::mood, NULL]": ["ok", None],
            f"'{uuid}'::UUID": uuid,
            "18446744073709551615::UBIGINT": 2**64 - 1,
            f"{10**37}::HUGEINT": 10**37,
            "-1.25::DECIMAL(4, 2)": Decimal("-1.25"),
            "TIME '06:30:00'": "06:30:00",
            "'-infinity'::DOUBLE": float("-inf"),
            "[1, 2]::INT[2]": [1, 2],
            "{'a': [{'b': 1}, NULL], 'c': NULL::TEXT}": {"a": [{"b": 1}, None], "c": None},
            "MAP {'k': [1]}": [("k", [1])],
        }
        columns = ", ".join(f"{value} AS c{at}" for at, value in enumerate(values))
        db.execute("CREATE TYPE mood AS ENUM ('ok', 'sad')", f"CREATE TABLE t AS SELECT 1 AS id, {columns}")
        project.track("t", "--key", "id")
        self.assert_has(project.report("run")["models"][0], opened=0, unchanged=1)
        [row] = project.rows("SELECT * EXCEPT (id, valid_from, valid_to) FROM history.t")
        self.assertEqual(dict(zip(values, row, strict=True)), values)

    @on(Duckdb)
    def test_intervals_are_text_that_tells_them_apart(self, project, db):
        db.execute("CREATE TABLE t AS SELECT unnest(['1 month', '30 days', '720 hours', '1 us']::INTERVAL[]) AS v")
        project.source("t")
        column = project.query(READ)["v"]
        self.assertIn(column.type, [pa.string(), pa.string_view()])
        self.assertEqual(len(set(column.to_pylist()) - {None}), 4)

    @on(Duckdb)
    def test_times_of_each_precision_are_times(self, project, db):
        columns = ", ".join(f"'2024-03-01 06:30:00'::TIMESTAMP_{unit} AS {unit}" for unit in ("S", "MS", "NS"))
        db.execute(f"CREATE TABLE t AS SELECT {columns}")
        project.source("t")
        self.assertEqual(project.rows(READ), [(datetime(2024, 3, 1, 6, 30, tzinfo=UTC),) * 3])

    def keeps_or_refuses(self, project, db, number, kind):
        db.execute(f"CREATE TABLE t AS SELECT '{number}'::{kind} AS v")
        project.source("t")
        process = project.start("query", READ, "--format", "csv")
        output, errors = project.finish(process, 0, 1)
        self.assertIn("`v`" if process.returncode else str(number), errors + output.decode())

    @on(Duckdb)
    def test_the_greatest_hugeint_is_kept_or_refused(self, project, db):
        self.keeps_or_refuses(project, db, 2**127 - 1, "HUGEINT")

    @on(Duckdb)
    def test_the_greatest_uhugeint_is_kept_or_refused(self, project, db):
        self.keeps_or_refuses(project, db, 2**128 - 1, "UHUGEINT")
