MODEL (
  name dock.history,
  kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [tons], updated_at_name day, batch_size 1)
);

SELECT id, tons, day FROM dock.loads WHERE day BETWEEN @start_ds AND @end_ds
