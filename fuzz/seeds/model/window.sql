MODEL (name db.days, kind INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 7,
  time_zone 'Europe/Berlin', first_batch_is_full true), enabled true);
SELECT * FROM raw.s;
