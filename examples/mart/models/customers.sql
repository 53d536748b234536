-- Each dated file under sources/crm/customers is one full export. docs/mart.md walks through this project.
MODEL (
  name dim.customers,
  kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [name, region], ingest_column exported_at)
);

SELECT id::INT, name::STRING, region::STRING, _file_time AS exported_at FROM crm.customers;
