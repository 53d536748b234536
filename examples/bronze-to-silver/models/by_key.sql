-- Upsert: each order as the newest batch that has it gave it.
MODEL (
  name silver.by_key,
  kind INCREMENTAL_BY_UNIQUE_KEY (ingest_column got, unique_key order_id)
);

SELECT * FROM staging.orders;
