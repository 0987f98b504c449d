-- Reporting queries that every dialect runs, written by a model. A semicolon at the end of a line ends each.
SELECT * FROM orders;
SELECT count(*) FROM customers;
select id, name, email from customers where country = 'DE' order by name limit 20;
SELECT status, COUNT(*) AS n FROM orders GROUP BY status ORDER BY n DESC;
SELECT DISTINCT country FROM customers ORDER BY 1;
SELECT COUNT(DISTINCT customer_id) AS buyers FROM orders WHERE status <> 'cancelled';
SELECT MIN(total), MAX(total), AVG(total), SUM(total) FROM orders;
SELECT c.name, SUM(o.total) AS revenue FROM customers c JOIN orders o ON o.customer_id = c.id GROUP BY c.name ORDER BY revenue DESC LIMIT 10;
SELECT c.id, c.name FROM customers AS c LEFT JOIN orders AS o ON o.customer_id = c.id WHERE o.id IS NULL;
SELECT p.category, SUM(i.quantity * i.unit_price) AS sales
FROM order_items i
INNER JOIN products p ON p.id = i.product_id
GROUP BY p.category
HAVING SUM(i.quantity * i.unit_price) > 100;
SELECT * FROM orders WHERE created_at BETWEEN '2025-01-01' AND '2025-03-31';
SELECT * FROM products WHERE name LIKE '%lamp%' AND price < 50 OR stock = 0;
SELECT * FROM orders WHERE status IN ('paid', 'shipped') AND total >= 100.50;
SELECT name FROM customers WHERE id NOT IN (SELECT customer_id FROM orders WHERE customer_id IS NOT NULL);
SELECT name FROM customers c WHERE EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.id AND o.total > 500);
SELECT p.name FROM products p WHERE NOT EXISTS (SELECT * FROM order_items i WHERE i.product_id = p.id);
SELECT id, total FROM orders WHERE total > (SELECT AVG(total) FROM orders);
SELECT c.name, (SELECT MAX(o.created_at) FROM orders o WHERE o.customer_id = c.id) AS last_order FROM customers c;
SELECT CASE WHEN total < 50 THEN 'small' WHEN total < 500 THEN 'medium' ELSE 'large' END AS size, COUNT(*) FROM orders GROUP BY 1;
SELECT SUM(CASE status WHEN 'refunded' THEN 1 ELSE 0 END) * 100.0 / COUNT(*) AS refund_rate FROM orders;
SELECT COALESCE(country, 'unknown') AS country, COUNT(*) FROM customers GROUP BY COALESCE(country, 'unknown');
SELECT ROUND(SUM(total) / NULLIF(COUNT(*), 0), 2) AS average_order FROM orders;
SELECT UPPER(name), LOWER(email), LENGTH(name) FROM customers;
SELECT TRIM(name), REPLACE(email, '@', ' at '), SUBSTR(name, 1, 3) FROM customers;
SELECT id, ABS(total - 100) AS distance FROM orders ORDER BY distance LIMIT 5 OFFSET 5;
SELECT name FROM customers UNION SELECT name FROM products ORDER BY name;
SELECT 'orders' AS kind, COUNT(*) AS n FROM orders UNION ALL SELECT 'customers', COUNT(*) FROM customers UNION ALL SELECT 'products', COUNT(*) FROM products;
SELECT id FROM customers EXCEPT SELECT customer_id FROM orders;
SELECT customer_id FROM orders WHERE status = 'paid' INTERSECT SELECT customer_id FROM orders WHERE status = 'refunded';
WITH spend AS (SELECT customer_id, SUM(total) AS amount FROM orders GROUP BY customer_id)
SELECT c.name, s.amount FROM spend s JOIN customers c ON c.id = s.customer_id WHERE s.amount > 100;
WITH paid AS (SELECT * FROM orders WHERE status = 'paid'), by_customer AS (SELECT customer_id, COUNT(*) n FROM paid GROUP BY customer_id)
SELECT n, COUNT(*) FROM by_customer GROUP BY n ORDER BY n;
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 12) SELECT n FROM numbers;
WITH RECURSIVE chain AS (
  SELECT id, referrer_id, 0 AS depth FROM customers WHERE referrer_id IS NULL
  UNION ALL
  SELECT c.id, c.referrer_id, chain.depth + 1 FROM customers c JOIN chain ON c.referrer_id = chain.id
)
SELECT depth, COUNT(*) FROM chain GROUP BY depth;
SELECT id, ROW_NUMBER() OVER (PARTITION BY customer_id ORDER BY created_at) AS nth FROM orders;
SELECT * FROM (SELECT p.*, RANK() OVER (PARTITION BY category ORDER BY price DESC) AS place FROM products p) ranked WHERE place <= 3;
SELECT created_at, SUM(total) OVER (ORDER BY created_at ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS running FROM orders;
SELECT id, AVG(total) OVER (ORDER BY created_at ROWS 6 PRECEDING) AS moving_average FROM orders;
SELECT id, total - LAG(total, 1) OVER (PARTITION BY customer_id ORDER BY id) AS growth FROM orders;
SELECT id, LEAD(created_at) OVER w AS next_at, FIRST_VALUE(total) OVER w AS first_total FROM orders WINDOW w AS (PARTITION BY customer_id ORDER BY created_at);
SELECT customer_id, NTILE(4) OVER (ORDER BY SUM(total) DESC) AS quartile FROM orders GROUP BY customer_id;
SELECT category, 100.0 * SUM(stock) / SUM(SUM(stock)) OVER () AS share FROM products GROUP BY category;
SELECT name, DENSE_RANK() OVER (ORDER BY price), PERCENT_RANK() OVER (ORDER BY price), CUME_DIST() OVER (ORDER BY price) FROM products;
SELECT a.product_id, b.product_id, COUNT(*) AS together FROM order_items a JOIN order_items b ON a.order_id = b.order_id AND a.product_id < b.product_id GROUP BY a.product_id, b.product_id;
SELECT c.name, r.name AS referrer FROM customers c LEFT OUTER JOIN customers r ON r.id = c.referrer_id;
SELECT c.name, o.id FROM customers c, orders o WHERE c.id = o.customer_id AND o.status != 'cancelled';
SELECT k.category, s.status FROM (SELECT DISTINCT category FROM products) k CROSS JOIN (SELECT DISTINCT status FROM orders) s;
SELECT customer_id, COUNT(*) FROM orders JOIN events USING (customer_id) GROUP BY customer_id;
SELECT email, COUNT(*) FROM customers GROUP BY email HAVING COUNT(*) > 1;
SELECT CAST(total AS DECIMAL(10, 2)) AS amount, CAST(id AS CHAR(10)) FROM orders;
-- Revenue by country
SELECT c.country, -- where the customer lives
       SUM(o.total) AS revenue
FROM orders o /* all statuses */ JOIN customers c ON c.id = o.customer_id
GROUP BY c.country;
SELECT * FROM customers WHERE name = 'O''Brien' OR name = 'Müller; Söhne';
SELECT * FROM events WHERE type = 'delete' OR type LIKE 'drop table%';
SELECT id, -total AS credit, total * 1.19 AS gross, id % 2 AS bucket FROM orders WHERE NOT (total <= 0);
SELECT * FROM order_items WHERE (order_id, product_id) IN (SELECT order_id, MAX(product_id) FROM order_items GROUP BY order_id);
SELECT o.*, c.email FROM orders o RIGHT JOIN customers c ON c.id = o.customer_id;
SELECT AVG(n) FROM (SELECT order_id, SUM(quantity) AS n FROM order_items GROUP BY order_id) AS baskets;
SELECT name AS "Product name", price AS "Price (EUR)" FROM products WHERE active = TRUE;
SELECT CURRENT_DATE, CURRENT_TIMESTAMP;
SELECT DATE(created_at) AS day, COUNT(*) FROM orders GROUP BY DATE(created_at) ORDER BY day;
SELECT FLOOR(total / 50) * 50 AS bucket, COUNT(*) FROM orders GROUP BY 1 ORDER BY 1;
SELECT CEIL(price), SQRT(stock), POWER(price, 2), LN(price + 1) FROM products;
SELECT name FROM products WHERE name NOT LIKE '%!%%' ESCAPE '!' AND price NOT BETWEEN 10 AND 20;
SELECT type, COUNT(*) AS count, MIN(created_at) AS first, MAX(created_at) AS last FROM events GROUP BY type;
SELECT c.name, p.name, i.quantity FROM ((order_items i JOIN orders o ON o.id = i.order_id) JOIN customers c ON c.id = o.customer_id) JOIN products p ON p.id = i.product_id;
SELECT (SELECT COUNT(*) FROM orders) AS orders, (SELECT COUNT(*) FROM customers) AS customers;
WITH orders_2025 AS (SELECT * FROM orders WHERE created_at >= '2025-01-01') SELECT * FROM orders_2025 WHERE total = (SELECT MAX(total) FROM orders_2025);
SELECT status FROM orders GROUP BY status ORDER BY CASE status WHEN 'paid' THEN 0 ELSE 1 END, COUNT(*) DESC;
SELECT orders.id, orders.total FROM orders WHERE orders.shipped_at IS NULL AND orders.status = 'paid';
SELECT COUNT(DISTINCT CASE WHEN type = 'view' THEN customer_id END) AS viewed, COUNT(DISTINCT CASE WHEN type = 'buy' THEN customer_id END) AS bought FROM events;
SELECT o.id FROM orders o JOIN order_items i ON i.order_id = o.id GROUP BY o.id, o.total HAVING ABS(o.total - SUM(i.quantity * i.unit_price)) > .01;
