-- A model can read a model. This one is a view, so it stores nothing.
MODEL (name shop.menu_today, kind VIEW);

SELECT id, name, price
FROM shop.menu
WHERE valid_to IS NULL;
