MODEL (
  name dock.days,
  kind INCREMENTAL_BY_TIME_RANGE (time_column day, batch_size 2, lookback 1),
  cron '0 7 * * *',
  audits (not_null(columns := (id, day)))
);

SELECT
  id, tons, day, @start_ds AS start_ds, @end_ts AS end_ts, @end_tstz AS end_tstz, @start_millis::BIGINT AS start_millis,
  @end_epoch::DOUBLE AS end_epoch, @execution_ts AS execution_ts, @execution_hour AS execution_hour
FROM dock.recent
