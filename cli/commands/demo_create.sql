BEGIN;
DROP TABLE IF EXISTS orders;
DROP TABLE IF EXISTS products;
DROP TABLE IF EXISTS customers;

CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT, joined DATE);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price NUMERIC(10, 2) NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers,
    product_id INTEGER NOT NULL REFERENCES products,
    quantity INTEGER NOT NULL,
    status TEXT NOT NULL,
    placed_on DATE NOT NULL
);

WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
INSERT INTO customers
SELECT i, 'Customer ' || i, substr('BRDEINJPKEUS', 1 + i % 6 * 2, 2), date('2023-01-01', '+' || (i % 365) || ' days')
FROM n;

INSERT INTO products SELECT id, 'Product ' || id, (199 + id * 125) / 100.0 FROM customers WHERE id <= 100;

WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 50000)
INSERT INTO orders
SELECT i, 1 + i * 37 % 1000, 1 + i * 11 % 100, 1 + i % 5,
       CASE WHEN i % 250 = 0 THEN 'cancelled' WHEN i > 49000 THEN 'open' ELSE 'shipped' END,
       date('2024-01-01', '+' || (i / 150) || ' days')
FROM n;
COMMIT;
