-- A history from Debezium's change events, which may come in any order and more than once.
MODEL (
  name crm.accounts,
  kind SCD_TYPE_2_BY_EVENT (
    unique_key id,
    updated_at_name changed_at,
    delete_when op = 'd',
    columns [company, tier],
    -- Two changes in one millisecond are settled by their place in the database's log.
    dedupe_by lsn
  )
);

SELECT
  coalesce(after.id, before.id)::INT AS id,
  after.company,
  after.tier,
  op,
  source.lsn,
  to_timestamp_millis(source.ts_ms) AS changed_at
FROM cdc.accounts;
