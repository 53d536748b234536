-- Append: every row of every batch, once.
MODEL (
  name silver.appended,
  kind INCREMENTAL_UNMANAGED (ingest_column got)
);

SELECT * FROM staging.orders;
