-- The history of sources/exports/menu.csv. Edit that file and run again to see versions close and open.
MODEL (
  name shop.menu,
  kind SCD_TYPE_2_BY_COLUMN (
    unique_key id,
    columns [name, price],
    invalidate_hard_deletes true
  )
);

SELECT id::INT, name::STRING, price::DECIMAL(8, 2)
FROM exports.menu;
