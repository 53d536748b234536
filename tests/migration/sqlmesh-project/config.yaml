gateways:
  local:
    connection: {type: duckdb, database: db.db}
    variables: {least: 2}
default_gateway: local
disable_anonymized_analytics: true
model_defaults: {dialect: duckdb, start: 2024-05-01}
variables:
  least: 0
  ports: [north, south]
  wide: true
