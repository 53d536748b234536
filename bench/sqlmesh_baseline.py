"""usage: sqlmesh_baseline.py TIME. Runs the project in the working folder on SQLMesh, with DuckDB as its engine."""

import sys
from pathlib import Path

from sqlmesh import Context
from sqlmesh.core import config


def main(now: str) -> None:
    database = Path("warehouse.duckdb")
    is_first = not database.exists()
    connection = config.DuckDBConnectionConfig(
        database=str(database),
        connector_config={"preserve_insertion_order": False, "autoinstall_known_extensions": False},
    )
    defaults = config.ModelDefaultsConfig(dialect="duckdb", start="2024-01-01")
    settings = config.Config(default_connection=connection, model_defaults=defaults, disable_anonymized_analytics=True)
    context = Context(paths=".", config=settings)
    if is_first:
        files = "accounts/*.parquet" if Path("sources/raw/accounts").is_dir() else "accounts.parquet"
        context.engine_adapter.cursor.execute(
            f"CREATE SCHEMA raw; CREATE VIEW raw.accounts AS FROM 'sources/raw/{files}'"
        )
        context.plan(execution_time=now, auto_apply=True, no_prompts=True)
    elif not context.run(execution_time=now, skip_janitor=True).is_success:
        sys.exit("the run did not succeed")
    context.close()


if __name__ == "__main__":
    main(sys.argv[1])
