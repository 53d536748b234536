-- The built-in audits. Their arguments are in the model's dialect, so this SQL must mean the same in every dialect.
-- `@rows`, `@outside` and `@matches` are defined in `mod.rs`.

AUDIT (name not_null);
SELECT * FROM @rows WHERE @OR(@EACH(@columns, c -> (c) IS NULL));

AUDIT (name unique_values);
@REDUCE(
  @EACH(@columns, c -> (SELECT @'@{c}' AS audited_column, CAST(c AS STRING) AS repeated_value, COUNT(*) AS times
    FROM @rows GROUP BY c HAVING COUNT(*) > 1)),
  (a, b) -> a UNION ALL b
);

AUDIT (name unique_combination_of_columns);
SELECT @EACH(@columns, c -> c), COUNT(*) AS times FROM @rows GROUP BY @EACH(@columns, c -> c) HAVING COUNT(*) > 1;

AUDIT (name accepted_values);
SELECT * FROM @rows WHERE (@column) NOT IN (@EACH(@is_in, v -> v));

AUDIT (name not_accepted_values);
SELECT * FROM @rows WHERE (@column) IN (@EACH(@is_in, v -> v));

AUDIT (name forall);
SELECT * FROM @rows WHERE @OR(@EACH(@criteria, c -> NOT (c)));

AUDIT (name number_of_rows);
SELECT COUNT(*) AS row_count FROM @rows HAVING COUNT(*) <= @threshold;

AUDIT (name not_null_proportion);
SELECT COUNT(@column) AS not_null_count, COUNT(*) AS row_count FROM @rows HAVING COUNT(@column) <= COUNT(*) * (@threshold);

AUDIT (name at_least_one);
SELECT COUNT(*) AS null_count FROM @rows HAVING COUNT(*) > 0 AND COUNT(@column) = 0;

AUDIT (name not_constant);
SELECT COUNT(DISTINCT @column) AS distinct_count FROM @rows HAVING COUNT(DISTINCT @column) < 2;

AUDIT (name not_empty_string);
SELECT * FROM @rows WHERE (@column) = '';

AUDIT (name accepted_range, defaults (min_v = NULL, max_v = NULL, inclusive = TRUE));
SELECT * FROM @rows WHERE @outside(@column);

AUDIT (name string_length_between, defaults (min_v = NULL, max_v = NULL, inclusive = TRUE));
SELECT * FROM @rows WHERE @outside(LENGTH(@column));

AUDIT (name mean_in_range, defaults (min_v = NULL, max_v = NULL, inclusive = TRUE));
SELECT AVG(@column) AS mean FROM @rows HAVING @outside(AVG(@column));

AUDIT (name stddev_in_range, defaults (min_v = NULL, max_v = NULL, inclusive = TRUE));
SELECT STDDEV(@column) AS deviation FROM @rows HAVING @outside(STDDEV(@column));

AUDIT (name string_length_equal);
SELECT * FROM @rows WHERE LENGTH(@column) <> @v;

AUDIT (name sequential_values, defaults (interval = 1));
SELECT * FROM (SELECT LAG(@column) OVER (ORDER BY @column) AS previous_value, @column AS next_value FROM @rows) AS pairs
WHERE next_value <> previous_value + (@interval);

AUDIT (name z_score);
SELECT audited.* FROM @rows
CROSS JOIN (SELECT AVG(CAST(@column AS DOUBLE)) AS _mean, STDDEV(CAST(@column AS DOUBLE)) AS _deviation FROM @rows) AS moments
WHERE ABS(CAST(@column AS DOUBLE) - _mean) / NULLIF(_deviation, 0) > @threshold;

AUDIT (name mutually_exclusive_ranges, defaults (partition_clause = ''));
SELECT * FROM (
  SELECT *, LEAD(@lower_bound_column) OVER (
    @SQL(@partition_clause) ORDER BY @lower_bound_column NULLS LAST, @upper_bound_column NULLS LAST
  ) AS next_lower_bound FROM @rows
) AS ranges
WHERE NOT COALESCE(@lower_bound_column <= @upper_bound_column, FALSE) OR @upper_bound_column > next_lower_bound;

AUDIT (name valid_uuid);
SELECT * FROM @rows WHERE NOT @matches(@column, '^(?i)[0-9a-f]{8}-[0-9a-f]{4}-[1-5][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$');

AUDIT (name valid_email);
SELECT * FROM @rows WHERE NOT @matches(@column, '^[-+._0-9A-Za-z]+[@][-0-9A-Za-z]+[.][-.0-9A-Za-z]+$');

AUDIT (name valid_url);
SELECT * FROM @rows WHERE NOT @matches(@column, '^(http|https|ftp)://[^ /$.?#][^ ]+$');

AUDIT (name valid_http_method);
SELECT * FROM @rows WHERE (@column) NOT IN ('CONNECT', 'DELETE', 'GET', 'HEAD', 'OPTIONS', 'PATCH', 'POST', 'PUT', 'TRACE');

AUDIT (name match_regex_pattern_list);
SELECT * FROM @rows WHERE NOT @OR(@EACH(@patterns, p -> @matches(@column, p)));

AUDIT (name not_match_regex_pattern_list);
SELECT * FROM @rows WHERE @OR(@EACH(@patterns, p -> @matches(@column, p)));

AUDIT (name match_like_pattern_list);
SELECT * FROM @rows WHERE NOT @OR(@EACH(@patterns, p -> (@column) LIKE p));

AUDIT (name not_match_like_pattern_list);
SELECT * FROM @rows WHERE @OR(@EACH(@patterns, p -> (@column) LIKE p));

-- Summed over the cells that have rows, the statistic is n * (sum of o^2 / (row total * column total) - 1).
AUDIT (name chi_square, defaults (dependent = TRUE));
SELECT * FROM (
  SELECT SUM(observed) * (SUM(observed * observed / (a_total * b_total)) - 1) AS statistic FROM (
    SELECT observed, SUM(observed) OVER (PARTITION BY a) AS a_total, SUM(observed) OVER (PARTITION BY b) AS b_total FROM (
      SELECT @column_a AS a, @column_b AS b, CAST(COUNT(*) AS DOUBLE) AS observed FROM @rows
      WHERE @column_a IS NOT NULL AND @column_b IS NOT NULL GROUP BY 1, 2
    ) AS cells
  ) AS totals
) AS test WHERE @IF(@dependent, statistic <= @critical_value, statistic > @critical_value);

-- A value of the source column that the target lacks makes the divergence infinite.
AUDIT (name kl_divergence);
@DEF(shares, c -> (SELECT item, n / SUM(n) OVER () AS portion FROM (
  SELECT c AS item, CAST(COUNT(*) AS DOUBLE) AS n FROM @rows WHERE c IS NOT NULL GROUP BY 1) AS counts));
SELECT * FROM (
  SELECT SUM(p.portion * LN(p.portion / q.portion)) AS divergence, COUNT(*) - COUNT(q.portion) AS values_only_in_source
  FROM @shares(@source_column) AS p LEFT JOIN @shares(@target_column) AS q ON p.item = q.item
) AS test WHERE divergence > @threshold OR values_only_in_source > 0;
