MODEL (name gold.totals, kind FULL);

SELECT manager, sum(amount) AS amount FROM fact.sales GROUP BY manager;
