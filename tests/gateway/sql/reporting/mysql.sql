-- Reporting queries for MySQL, written by a model. A semicolon at the end of a line ends each.
SELECT DATE_FORMAT(created_at, '%Y-%m') AS month, SUM(total) FROM orders GROUP BY month;
SELECT * FROM orders WHERE created_at >= DATE_SUB(NOW(), INTERVAL 30 DAY);
SELECT * FROM orders WHERE created_at >= CURDATE() - INTERVAL 1 MONTH;
SELECT YEAR(created_at), QUARTER(created_at), MONTHNAME(created_at), DAYOFWEEK(created_at) FROM orders;
SELECT AVG(DATEDIFF(shipped_at, created_at)), AVG(TIMESTAMPDIFF(HOUR, created_at, shipped_at)) FROM orders;
SELECT category, GROUP_CONCAT(DISTINCT name ORDER BY name SEPARATOR ', ') FROM products GROUP BY category;
SELECT status, SUM(total) FROM orders GROUP BY status WITH ROLLUP;
SELECT IF(total > 100, 'large', 'small'), IFNULL(shipped_at, 'not yet') FROM orders;
SELECT `name`, `price` FROM `products` ORDER BY `price` DESC LIMIT 5, 10;
SELECT CONCAT(name, ' <', email, '>'), SUBSTRING_INDEX(email, '@', -1) FROM customers;
SELECT * FROM customers WHERE email REGEXP '^[a-z]+\\.[a-z]+@' AND country = "DE";
SELECT JSON_UNQUOTE(JSON_EXTRACT(payload, '$.page')), JSON_LENGTH(payload) FROM events;
SELECT j.sku FROM events, JSON_TABLE(payload, '$.items[*]' COLUMNS (sku VARCHAR(20) PATH '$.sku')) AS j;
SELECT JSON_ARRAYAGG(JSON_OBJECT('id', id, 'total', total)) FROM orders;
SELECT CAST(total AS UNSIGNED), CONVERT(total, CHAR), CONVERT(status USING utf8mb4) FROM orders;
SELECT total DIV 100 AS hundreds, FORMAT(total, 2), TRUNCATE(total, 0) FROM orders;
SELECT * FROM orders ORDER BY FIELD(status, 'paid', 'shipped'), RAND();
SELECT * FROM orders USE INDEX (PRIMARY) WHERE shipped_at <=> NULL # not shipped
LIMIT 5;
SELECT EXTRACT(YEAR_MONTH FROM created_at), LAST_DAY(created_at), YEARWEEK(created_at, 1) FROM orders;
SELECT STR_TO_DATE('01.03.2025', '%d.%m.%Y'), FROM_UNIXTIME(1700000000) FROM DUAL;
SELECT day, revenue FROM reports.daily ORDER BY day DESC;
SELECT STDDEV_POP(total), VAR_SAMP(total), GREATEST(MAX(total), 0) FROM orders;
SELECT * FROM customers WHERE BINARY name = 'Ada' OR LEFT(name, 1) = 'B';
SELECT c.name FROM customers c STRAIGHT_JOIN orders o ON o.customer_id = c.id;
SELECT id FROM orders WHERE id MOD 2 = 0;
