MODEL (name dock.recent, kind EMBEDDED);

SELECT id, port, tons, day FROM dock.loads WHERE day BETWEEN @start_date AND @end_date
