-- Each dated file under sources/exports/menu is one day's full export. Add a file and run again.
MODEL (
  name shop.menu,
  kind SCD_TYPE_2_BY_COLUMN (
    unique_key id,
    columns [name, price],
    invalidate_hard_deletes true,
    ingest_column exported_at
  )
);

SELECT id::INT, name::STRING, price::DECIMAL(8, 2), _file_time AS exported_at
FROM exports.menu;
