-- Period overwrite: each batch delivers its own day and the two before it again.
MODEL (
  name silver.by_period,
  kind INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column ordered_on, period_days 2)
);

SELECT * FROM staging.orders;
