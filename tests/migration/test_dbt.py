"""Snapshots that dbt made, on DuckDB."""

import json

from harness import HANDOVER, OFFLINE, Migration, connect, holding, load, snapshots, turns

CHECK = {"strategy": "check", "check_cols": ["name", "price"]}
TIMESTAMP = {"strategy": "timestamp", "updated_at": "updated_at"}
RENAMED = {
    "dbt_valid_from": "began",
    "dbt_valid_to": "ended",
    "dbt_scd_id": "row_id",
    "dbt_updated_at": "stamped",
    "dbt_is_deleted": "is_deleted",
}
SNAPSHOTS = {
    "check_ignore": CHECK,
    "check_invalidate": {**CHECK, "hard_deletes": "invalidate", "unique_key": ["id"]},
    "check_markers": {**CHECK, "hard_deletes": "new_record", "dbt_valid_to_current": "'9999-12-31'::TIMESTAMP"},
    "time_invalidate": {**TIMESTAMP, "hard_deletes": "invalidate"},
    "time_renamed": {**TIMESTAMP, "hard_deletes": "new_record", "snapshot_meta_column_names": RENAMED},
    "returns_invalidate": {**TIMESTAMP, "hard_deletes": "invalidate"},
    "returns_markers": {**TIMESTAMP, "hard_deletes": "new_record"},
}
BY_COLUMN = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns [name, price], execution_time_as_valid_from true{})"
BY_TIME = "SCD_TYPE_2_BY_TIME (unique_key id, updated_at_as_valid_from true, reinsert_at 'updated_at'{})"
DELETES = ", invalidate_hard_deletes true"
# dbt takes the database's clock, and this macro is how an adapter names it.
CLOCK = "{% macro duckdb__snapshot_get_time() %} 'NOW'::TIMESTAMP {% endmacro %}"


class Dbt(Migration):
    @classmethod
    def setUpClass(cls):
        from dbt.cli.main import dbtRunner

        super().setUpClass()
        cls.days, cls.unchanged_returns = snapshots(), snapshots(returns_unchanged=True)
        root, cls.database = cls.folder, cls.folder / "dbt.duckdb"
        target = {"type": "duckdb", "path": str(cls.database), "config_options": OFFLINE}
        flags = {"send_anonymous_usage_stats": False}
        files = {
            "dbt_project.yml": json.dumps({"name": "old", "profile": "old", "flags": flags}),
            "profiles.yml": json.dumps({"old": {"target": "local", "outputs": {"local": target}}}),
        }
        for name, settings in SNAPSHOTS.items():
            config = f"{{{{ config({ {'unique_key': 'id', **settings}!r}) }}}}"
            query = f"SELECT * FROM {'returning_items' if name.startswith('returns') else 'items'}"
            files[f"snapshots/{name}.sql"] = f"{{% snapshot {name} %}} {config} {query} {{% endsnapshot %}}"
        (root / "snapshots").mkdir()
        (root / "macros").mkdir()
        for name, text in files.items():
            (root / name).write_text(text)

        for number, (day, other) in enumerate(zip(cls.days, cls.unchanged_returns, strict=True), 1):
            with connect(cls.database) as connection:
                load(connection, "items", day)
                load(connection, "returning_items", other)
            (root / "macros/clock.sql").write_text(CLOCK.replace("NOW", str(day.time)))
            done = dbtRunner().invoke(["snapshot", "--quiet", "--project-dir", str(root), "--profiles-dir", str(root)])
            assert done.success, done.exception
            with connect(cls.database) as connection:
                for name in SNAPSHOTS if number == HANDOVER else []:
                    connection.execute(f"COPY {name} TO '{root}/{name}.parquet'; COPY {name} TO '{root}/{name}.csv'")

    def theirs(self, table, span="dbt_valid_from, dbt_valid_to", where="true"):
        with connect(self.database) as connection:
            return connection.execute(
                f"SELECT id, name, price, updated_at, {span} FROM {table} WHERE {where}"
            ).fetchall()

    def migrate(self, kind, export, *flags):
        self.start(kind)
        return self.carry_on(self.days, "--from", "dbt", self.folder / export, *flags)

    def test_deletes_are_ignored(self):
        self.assert_agree(self.migrate(BY_COLUMN.format(""), "check_ignore.parquet"), self.theirs("check_ignore"))

    def test_deletes_close_versions(self):
        ours = self.migrate(BY_COLUMN.format(DELETES), "check_invalidate.csv")
        self.assert_agree(ours, self.theirs("check_invalidate"))

    def test_deletes_are_rows_and_open_rows_have_an_end(self):
        span = "dbt_valid_from, nullif(dbt_valid_to, '9999-12-31')"
        self.assertTrue(self.theirs("check_markers", span, "dbt_is_deleted = 'True'"))
        for export in ["check_markers.parquet", "check_markers.csv"]:
            ours = self.migrate(BY_COLUMN.format(DELETES), export)
            self.assert_agree(ours, self.theirs("check_markers", span, "dbt_is_deleted = 'False'"))

    def test_by_timestamp(self):
        ours = self.migrate(BY_TIME.format(DELETES), "time_invalidate.parquet")
        self.assert_agree(ours, self.theirs("time_invalidate"))

    def test_renamed_columns(self):
        flags = [f"--rename={new}={usual}" for usual, new in RENAMED.items()]
        ours = self.migrate(BY_TIME.format(DELETES), "time_renamed.parquet", *flags)
        self.assert_agree(ours, self.theirs("time_renamed", "began, ended", "is_deleted = 'False'"))

    def test_a_key_that_returns_with_its_old_timestamp_needs_a_repair(self):
        """dbt opens it at that timestamp again, so that two of its rows hold at once."""
        for table, where in [("returns_invalidate", "true"), ("returns_markers", "dbt_is_deleted = 'False'")]:
            self.start(BY_TIME.format(DELETES))
            self.offer(self.days[0])
            arguments = ["--from", "dbt", self.folder / f"{table}.parquet"]
            self.assertIn("overlaps another", self.everwas("import", "db.items", *arguments, code=1))
            ours = self.carry_on(self.unchanged_returns, *arguments, "--repair")
            theirs = self.theirs(table, where=where)
            for time in turns(ours + theirs):
                self.assertCountEqual(holding(ours, time).elements(), set(holding(theirs, time)), f"{table} at {time}")
