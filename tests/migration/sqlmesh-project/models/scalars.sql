MODEL (name dock.scalars, kind FULL);

@DEF(factor, 3);
@DEF(scaled, x -> x * @factor);

SELECT
  @GENERATE_SURROGATE_KEY(id, port, day) AS short_key,
  @GENERATE_SURROGATE_KEY(id, spare, hash_function := 'SHA256') AS long_key,
  @EACH(@ports, p -> CASE WHEN port = p THEN tons END AS tons_@{p}),
  @IF(@wide, @scaled(tons) AS scaled),
  @IF(NOT @wide, spare),
  @REDUCE(@FILTER([1, 2, 3], n -> n > 1), (a, b) -> a + b) AS five,
  @SAFE_ADD(spare, tons) AS added,
  @SAFE_SUB(spare, spare) AS taken,
  @SAFE_DIV(id + 1, tons) AS divided,
  ROUND(@HAVERSINE_DISTANCE(id, tons, 10, 20, unit := 'km'), 6) AS km,
  @VAR('missing', 'none') AS fallback,
  @'via_@{gateway}' AS gateway
FROM dock.loads
@WHERE(@least > 0) @AND(tons >= @least OR id = 3, NULL)
