-- At closing time, each store sends that day's sales and the day before's again.
MODEL (
  name retail.sales,
  kind INCREMENTAL_BY_INGEST_WINDOW (
    ingest_column got,
    time_column sold_on,
    period_days 1,
    -- A file replaces those days for its own store, and leaves the others' rows.
    scope_by [store]
  )
);

SELECT store::STRING, sold_on::DATE, sku::STRING, quantity::INT, _file_time AS got FROM tills.sales;
