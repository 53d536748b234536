-- Each store sends its whole price list when it likes, and all the files land in one folder.
MODEL (
  name retail.prices,
  kind SCD_TYPE_2_BY_COLUMN (
    unique_key [store, sku],
    ingest_column got,
    columns [price],
    -- A new label is a correction, so the open version takes it in place.
    overwrite_columns [label],
    -- An item that a list lacks is closed, but only in the store that sent the list.
    invalidate_hard_deletes true,
    scope_by [store]
  )
);

SELECT store::STRING, sku::STRING, label::STRING, price::DECIMAL(8, 2), _file_time AS got FROM tills.prices;
