-- A history from the files that AWS DMS writes to S3: a full load, and then its changes.
--
-- The S3 endpoint has AddColumnName, IncludeOpForFullLoad and UseTaskStartTimeForFullLoadTimestamp set to true, and
-- TimestampColumnName set to committed_at. A transformation rule adds the column change_seq, a string, from $AR_H_CHANGE_SEQ.
MODEL (
  name history.customers,
  kind SCD_TYPE_2_BY_EVENT (
    unique_key id,
    updated_at_name committed_at,
    -- The changes of one transaction have one time, so only the sequence orders them.
    sequence_by change_seq,
    delete_when op = 'D'
  )
);

SELECT
  id::INT,
  name::STRING,
  city::STRING,
  Op::STRING AS op,
  committed_at::TIMESTAMP,
  -- It has 35 digits, which sort as text. The full load has none, and comes first.
  coalesce(change_seq::STRING, '') AS change_seq
FROM shop.customers;
