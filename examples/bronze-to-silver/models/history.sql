-- History: every version of every order.
MODEL (
  name silver.history,
  kind SCD_TYPE_2_BY_COLUMN (ingest_column got, unique_key order_id, columns *)
);

SELECT * FROM staging.orders;
