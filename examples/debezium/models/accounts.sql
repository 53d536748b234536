-- A history from Debezium's events for this Postgres table. They may come in any order, and more than once.
--
--   CREATE TABLE accounts (id INT PRIMARY KEY, company TEXT NOT NULL, balance NUMERIC(12, 2), notes TEXT);
--
-- A tombstone is a line `null`, which is no row. A change of key is a delete and an insert. Give a table whose keys change
-- REPLICA IDENTITY FULL, or that insert lacks the row's long values, and they are NULL here.
MODEL (
  name crm.accounts,
  kind SCD_TYPE_2_BY_EVENT (
    unique_key id,
    updated_at_name changed_at,
    -- The snapshot, then the log's order. A change that commits after the snapshot may lie before it in the log.
    sequence_by [op <> 'r', lsn],
    delete_when op = 'd',
    truncate_when op = 't',
    -- Postgres does not log a long (TOASTed) value that an update leaves as it was.
    unchanged_value '__debezium_unavailable_value'
  ),
  -- A second snapshot would also come first, and push earlier changes forward to its time. This refuses it.
  audits (forall(criteria := (valid_from < changed_at + INTERVAL '10 minutes')))
);

-- A NUMERIC comes without its point, as big-endian two's complement in base64. This reads one of up to 18 digits.
-- With decimal.handling.mode=string, a cast is enough.
@DEF(as_hex, encoded -> encode(decode(encoded, 'base64'), 'hex'));
@DEF(padded, hex -> lpad(hex, 16, CASE WHEN hex >= '8' THEN 'f' ELSE '0' END));
@DEF(unscaled, hex -> @REDUCE(
  [CASE WHEN hex >= '8' THEN -1 ELSE 0 END, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16],
  (total, place) -> (total * 16 + strpos('123456789abcdef', substr(@padded(hex), place, 1)))
));

SELECT
  coalesce(after.id, before.id)::INT AS id,
  after.company::STRING,
  (@unscaled(@as_hex(after.balance::STRING))::DECIMAL(12, 0) * 0.01::DECIMAL(2, 2))::DECIMAL(12, 2) AS balance,
  after.notes::STRING,
  op::STRING,
  source.lsn::BIGINT,
  to_timestamp_micros(source.ts_us) AS changed_at
FROM cdc.accounts;
