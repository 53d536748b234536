-- Partition overwrite: each region as the newest batch that has it gave it.
MODEL (
  name silver.by_region,
  kind INCREMENTAL_BY_PARTITION (ingest_column got),
  partitioned_by region
);

SELECT * FROM staging.orders;
