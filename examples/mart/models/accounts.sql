-- The query reads two histories as plain tables. The result has a version whenever either changes it.
MODEL (
  name dim.accounts,
  kind SCD_TYPE_2_BY_QUERY (unique_key id)
);

SELECT c.id, c.name, c.region, r.manager
FROM dim.customers AS c
LEFT JOIN dim.regions AS r ON r.region = c.region;
