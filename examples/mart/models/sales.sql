-- Each order gets the manager of its own day. Without `end`, the model would read on to yesterday.
MODEL (
  name fact.sales,
  kind INCREMENTAL_BY_TIME_RANGE (time_column sold_on),
  start '2024-03-01',
  end '2024-03-06'
);

SELECT o.order_id::INT, o.sold_on::DATE, a.name, a.manager, o.amount::DECIMAL(8, 2)
FROM shop.orders AS o
LEFT JOIN dim.accounts AS a
  ON a.id = o.customer_id::INT
  AND a.valid_from <= o.sold_on::DATE
  AND (a.valid_to IS NULL OR o.sold_on::DATE < a.valid_to)
WHERE o.sold_on::DATE BETWEEN @start_date AND @end_date;
