MODEL (name dock.relations, kind FULL);

WITH newest AS (@DEDUPLICATE(dock.loads, [id], ['day DESC'])),
both_tables AS (@UNION('DISTINCT', dock.loads, dock.latest)),
spine AS (@DATE_SPINE('month', '2024-01-31', '2024-05-30')),
pivoted AS (SELECT id, @PIVOT(port, ['north', 'south'], prefix := 'in_', then_value := tons) FROM dock.loads GROUP BY id)
SELECT
  @STAR(dock.loads, newest, exclude := [spare], suffix := '_new'),
  in_north::INT AS in_north,
  in_south::INT AS in_south,
  (SELECT COUNT(*) FROM both_tables) AS unioned,
  (SELECT MAX(date_month) FROM spine)::DATE AS last_month
FROM newest JOIN pivoted ON newest.id = pivoted.id
