MODEL (name "db".events, depends_on (a.b), kind SCD_TYPE_2_BY_EVENT (unique_key [id, lower(part)], updated_at_name at,
  delete_when op = 'D', dedupe_by seq, valid_to_current '9999-12-31', time_data_type DATE));
WITH c AS (SELECT CASE WHEN a THEN 1 END::INT FROM raw.s) SELECT * FROM c JOIN d.e USING (id)
