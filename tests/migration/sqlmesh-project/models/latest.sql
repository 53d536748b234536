MODEL (name dock.latest, kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id, batch_size 1));

SELECT id, tons, day FROM dock.recent
