-- The typed rows that all six patterns load. A view stores nothing.
MODEL (name staging.orders, kind VIEW);

SELECT order_id::INT, region::STRING, ordered_on::DATE, amount::INT, _file_time::DATE AS got
FROM bronze.orders;
