MODEL (
  name dim.regions,
  kind SCD_TYPE_2_BY_COLUMN (unique_key region, columns [manager], ingest_column exported_at)
);

SELECT region::STRING, manager::STRING, _file_time AS exported_at FROM crm.regions;
