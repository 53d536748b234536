MODEL (
  name dock.loads,
  kind SEED (path '../seeds/loads.csv'),
  columns (id INT, port TEXT, tons INT, spare INT, day DATE)
);
