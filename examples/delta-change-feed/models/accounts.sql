-- A history from a Delta table's change data feed. Run make_source.py first.
MODEL (
  name crm.accounts,
  kind SCD_TYPE_2_BY_EVENT (
    unique_key id,
    updated_at_name changed_at,
    delete_when change = 'delete',
    columns [company, tier],
    -- The later commit wins, and within one commit an insert wins over the delete that it replaces.
    dedupe_by commit_version * 2 + (change <> 'delete')::INT
  )
);

SELECT id, company, tier, _change_type AS change, _commit_version AS commit_version, _commit_timestamp AS changed_at
FROM bronze.accounts
WHERE _change_type <> 'update_preimage';
