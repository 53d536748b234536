-- Full overwrite: the newest batch is the table.
MODEL (
  name silver.latest,
  kind FULL (ingest_column got)
);

SELECT * FROM staging.orders;
