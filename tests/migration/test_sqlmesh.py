"""Tables that SQLMesh made, on DuckDB. everwas carries them on with the same `kind`."""

import contextlib
import io

from harness import HANDOVER, OFFLINE, QUERY, Migration, load, snapshots

DELETES = "invalidate_hard_deletes true"
NAMES = "valid_from_name began, valid_to_name ended"
KINDS = {
    "by_time": "SCD_TYPE_2_BY_TIME (unique_key id)",
    "by_time_deletes": f"SCD_TYPE_2_BY_TIME (unique_key id, {DELETES}, updated_at_as_valid_from true)",
    "by_column": f"SCD_TYPE_2_BY_COLUMN (unique_key id, columns [name, price], {DELETES})",
    "renamed": f"SCD_TYPE_2_BY_COLUMN (unique_key id, columns [price], execution_time_as_valid_from true, {NAMES})",
}


def span(model):
    return "began, ended" if model == "renamed" else "valid_from, valid_to"


class Sqlmesh(Migration):
    @classmethod
    def setUpClass(cls):
        from sqlmesh import Context
        from sqlmesh.core import config

        super().setUpClass()
        # SQLMesh fills the NULLs of a version from the next one, and everwas does not.
        cls.days = snapshots(nulls=False)
        (cls.folder / "models").mkdir()
        for model, kind in KINDS.items():
            (cls.folder / f"models/{model}.sql").write_text(f"MODEL (name kept.{model}, kind {kind});\n{QUERY}")
        settings = config.Config(
            default_connection=config.DuckDBConnectionConfig(
                database=str(cls.folder / "old.duckdb"), connector_config=OFFLINE
            ),
            model_defaults=config.ModelDefaultsConfig(dialect="duckdb", start="2024-03-01"),
            disable_anonymized_analytics=True,
        )
        context = Context(paths=cls.folder, config=settings)
        cls.addClassCleanup(context.close)
        cls.cursor = context.engine_adapter.cursor
        cls.cursor.execute("CREATE SCHEMA raw")
        for number, day in enumerate(cls.days, 1):
            load(cls.cursor, "raw.items", day)
            with contextlib.redirect_stdout(io.StringIO()):
                if number == 1:
                    context.plan(execution_time=day.time, auto_apply=True, no_prompts=True)
                else:
                    assert context.run(execution_time=day.time, skip_janitor=True).is_success
            for model in KINDS if number == HANDOVER else []:
                cls.cursor.execute(f"COPY (FROM kept.{model}) TO '{cls.folder}/{model}.parquet'")

    def test_each_kind(self):
        for model, kind in KINDS.items():
            with self.subTest(model):
                # This is the default in a SQLMesh project.
                self.start(f"{kind[:-1]}, reinsert_at 'updated_at')")
                ours = self.carry_on(self.days, "--from", "sqlmesh", self.folder / f"{model}.parquet", span=span(model))
                theirs = self.cursor.execute(f"SELECT id, name, price, updated_at, {span(model)} FROM kept.{model}")
                self.assert_agree(ours, theirs.fetchall())
