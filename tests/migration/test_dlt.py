"""Tables that dlt's scd2 strategy made, on DuckDB."""

import datetime as dt
from dataclasses import replace

from harness import HANDOVER, Migration, connect, snapshots

TABLES = {
    "plain": {},
    "renamed": {"validity_column_names": ["began", "ended"], "active_record_timestamp": "9999-12-31"},
    "hashed": {"row_version_column_name": "row_hash"},
    "merged": {},
}
KIND = "SCD_TYPE_2_BY_COLUMN (unique_key itemId, columns *, execution_time_as_valid_from true{})"
DELETES = ", invalidate_hard_deletes true"
QUERY = """SELECT id::INT AS itemId, name::STRING AS "Label (short)", price::DECIMAL(8, 2) AS cost_net,
    updated_at::TIMESTAMP AS updatedAt FROM raw.items"""
COLUMNS = 'itemId, "Label (short)", cost_net, updatedAt'


def records(table, day):
    for item in day.items:
        record = {
            "itemId": item.id,
            "Label (short)": item.name,
            "cost": {"net": item.price},
            "updatedAt": item.updated_at,
        }
        yield {**record, "row_hash": repr(item)} if table == "hashed" else record


class Dlt(Migration):
    @classmethod
    def setUpClass(cls):
        import dlt

        super().setUpClass()
        cls.connection = connect(cls.folder / "dlt.duckdb")
        cls.addClassCleanup(cls.connection.close)
        pipeline = dlt.pipeline("old", destination=dlt.destinations.duckdb(cls.connection), dataset_name="kept")
        cls.days = []
        for number, day in enumerate(snapshots(returns_unchanged=True), 1):
            resources = [
                dlt.resource(
                    records(table, day),
                    name=table,
                    write_disposition={"disposition": "merge", "strategy": "scd2", **settings},
                    merge_key="itemId" if table == "merged" else None,
                )
                for table, settings in TABLES.items()
            ]
            pipeline.run(resources)
            # dlt dates a load by the clock, so everwas is run at the same times.
            (time,) = cls.connection.execute("SELECT max(_dlt_valid_from)::TIMESTAMP FROM kept.plain").fetchone()
            cls.days.append(replace(day, time=time))
            for table in TABLES if number == HANDOVER else []:
                cls.connection.execute(f"COPY kept.{table} TO '{cls.folder}/{table}.parquet'")

    def compare(self, table, kind, *flags, span=("_dlt_valid_from", "_dlt_valid_to")):
        self.start(kind, QUERY)
        ours = self.carry_on(self.days, "--from", "dlt", self.folder / f"{table}.parquet", *flags, columns=COLUMNS)
        times = ", ".join(f"{column}::TIMESTAMP" for column in ["updated_at", *span])
        theirs = self.connection.execute(
            f"SELECT item_id, label_shortx, cost__net, {times} FROM kept.{table}"
        ).fetchall()
        self.assert_agree(ours, [(*row, None if end == dt.datetime(9999, 12, 31) else end) for *row, end in theirs])

    def test_usual_settings(self):
        self.compare("plain", KIND.format(DELETES))

    def test_renamed_columns_and_an_end_for_open_rows(self):
        flags = ["--rename=began=_dlt_valid_from", "--rename=ended=_dlt_valid_to"]
        self.compare("renamed", KIND.format(DELETES), *flags, span=("began", "ended"))

    def test_a_hash_of_the_users(self):
        self.compare("hashed", KIND.format(DELETES), "--drop=row_hash")

    def test_with_a_merge_key_absent_rows_stay_open(self):
        self.compare("merged", KIND.format(""))
