BEGIN;
UPDATE orders SET status = 'shipped' WHERE status = 'open';
INSERT INTO orders SELECT 50000 + id, id, 1 + id % 100, 1, 'open', '2024-12-01' FROM customers WHERE id <= 500;
DELETE FROM orders WHERE status = 'cancelled';
COMMIT;
