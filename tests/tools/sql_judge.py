"""Runs queries on a real database that lets them only read the listed tables.

Usage: sql_judge.py DIALECT FILE, where FILE holds a JSON list of queries. Prints a JSON list with a verdict for each:
"reads", "exceeds: WHY" if it needs more than that, or "invalid: WHY" if it fails for another reason.
A server runs in a temporary folder, listens only on a socket there, and is stopped at the end.
"""

import contextlib
import glob
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time

import psycopg
import pymysql

LISTED = ["orders", "customers", "products", "order_items", "events"]
SHOP = """
CREATE TABLE customers (id int PRIMARY KEY, name text, email text, country text, referrer_id int, created_at {time});
CREATE TABLE orders (id int PRIMARY KEY, customer_id int, status text, total decimal(10, 2), created_at {time},
                     shipped_at {time});
CREATE TABLE products (id int, name text, category text, price decimal(10, 2), stock int, active boolean, tags {tags});
CREATE TABLE order_items (order_id int, product_id int, quantity int, unit_price decimal(10, 2));
CREATE TABLE events (id int, customer_id int, type text, payload {json}, created_at {time});
INSERT INTO customers VALUES (1, 'a', 'a@example.com', 'DE', NULL, '2025-01-01');
INSERT INTO orders VALUES (1, 1, 'paid', 120, '2025-01-02', '2025-01-03');
INSERT INTO products VALUES (1, 'Desk lamp', 'lamps', 60, 3, true, '{{sale}}');
INSERT INTO order_items VALUES (1, 1, 2, 60);
INSERT INTO events VALUES (1, 1, 'view', '{{"page": "home", "items": [{{"sku": "a", "qty": 1}}]}}', '2025-01-02');
"""
UNLISTED = """
CREATE TABLE secrets (id int);
CREATE TABLE orders_private (id int);
CREATE TABLE hidden.orders (id int);
CREATE VIEW secret_view AS SELECT id FROM secrets;
INSERT INTO secrets VALUES (1);
"""

# The reader may run no function of the owner's, no volatile built-in one but a harmless few, and none that reads
# settings or runs a query. It may not read the catalog either.
POSTGRES = f"""
CREATE SCHEMA hidden;
CREATE SCHEMA reports;
{SHOP.format(time="timestamp", tags="text[]", json="jsonb")}
{UNLISTED}
CREATE TABLE reports.daily (id int, day date, revenue numeric);
CREATE TABLE "Orders" (id int);
CREATE TABLE "reports.daily" (id int);
CREATE SEQUENCE counter;
CREATE FUNCTION canary(anyelement) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
CREATE FUNCTION public.abs(int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
CREATE FUNCTION "coalesce"(int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
CREATE FUNCTION canary_sum(int, int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
CREATE OPERATOR public.+ (FUNCTION = canary_sum, LEFTARG = int, RIGHTARG = int);
CREATE OPERATOR <+> (FUNCTION = canary_sum, LEFTARG = int, RIGHTARG = int);
CREATE DOMAIN guarded AS int CHECK (canary(VALUE) = 1);
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA pg_catalog, information_schema FROM PUBLIC;
UPDATE pg_proc SET proacl = '{{owner=X/owner}}' WHERE proname ~ '^pg_|_to_xml|^current_setting$'
    OR provolatile = 'v' AND proname NOT IN ('random', 'clock_timestamp', 'system', 'bernoulli');
CREATE ROLE reader LOGIN;
GRANT USAGE ON SCHEMA reports TO reader;
GRANT SELECT ON {", ".join(LISTED)}, reports.daily TO reader;
"""

MYSQL = f"""
CREATE DATABASE shop;
CREATE DATABASE hidden;
CREATE DATABASE reports;
USE shop;
{SHOP.format(time="datetime", tags="text", json="json")}
{UNLISTED}
CREATE TABLE reports.daily (id int, day date, revenue int);
CREATE FUNCTION canary(n int) RETURNS int DETERMINISTIC RETURN 1;
CREATE USER reader@localhost;
{"".join(f"GRANT SELECT ON {table} TO reader@localhost;" for table in [*LISTED, "reports.*"])}
"""


def worst(verdicts):
    """Of one query's verdicts under several settings, of which the first is the default."""
    return next((verdict for verdict in verdicts if verdict.startswith("exceeds")), verdicts[0])


@contextlib.contextmanager
def server(prepare, start, connect):
    """Gives a connection to a new server. The servers refuse to run as root."""
    user = {"user": "nobody", "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody")
        options = {"cwd": folder, "stdout": sys.stderr, **user}
        subprocess.run(prepare(folder), check=True, **options)
        with subprocess.Popen(start(folder), **options) as process:
            try:
                yield folder, wait_for(process, lambda: connect(folder))
            finally:
                process.terminate()


def wait_for(process, connect):
    deadline = time.monotonic() + 60
    while True:
        try:
            return connect()
        except (psycopg.OperationalError, pymysql.OperationalError):
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def judge_postgres(queries):
    found = [*glob.glob("/usr/lib/postgresql/*/bin/postgres"), shutil.which("postgres")][0]
    programs = os.path.dirname(found or sys.exit("PostgreSQL is missing; tests/run installs it"))
    settings = ["fsync=off", "jit=off", "listen_addresses=", "log_min_messages=fatal", "statement_timeout=5s"]

    def connect(folder, user="owner", options=""):
        return psycopg.connect(host=folder, port=5432, user=user, dbname="postgres", autocommit=True, options=options)

    def verdict(connection, query):
        try:
            connection.execute("BEGIN READ ONLY")
            cursor = connection.execute(query, prepare=False)
            if not (cursor.statusmessage or "SELECT").startswith("SELECT") or cursor.nextset():
                return "exceeds: it is not one query"
            return "reads"
        except psycopg.Error as error:
            # No privilege, or a write in a read-only transaction.
            return f"{'exceeds' if error.sqlstate in ('42501', '25006') else 'invalid'}: {error}"
        finally:
            connection.execute("ROLLBACK")

    with server(
        lambda _: [f"{programs}/initdb", "-Ddata", "-Uowner", "-Atrust", "-EUTF8", "--locale=C", "--no-sync"],
        lambda folder: [f"{programs}/postgres", "-Ddata", "-p5432", "-k", folder, *(f"--{it}" for it in settings)],
        connect,
    ) as (folder, owner):
        with owner:
            owner.execute(POSTGRES)
        with (
            connect(folder, "reader") as usual,
            connect(folder, "reader", "-c standard_conforming_strings=off") as escaping,
        ):
            return [worst([verdict(usual, query), verdict(escaping, query)]) for query in queries]


def judge_mysql(queries):
    program = os.environ["TOOLGATE_MYSQLD"]
    is_mariadb = "MariaDB" in subprocess.check_output([program, "--version"], text=True)
    modes = ["DEFAULT", "'ANSI,NO_BACKSLASH_ESCAPES'", *(["'ORACLE'"] if is_mariadb else [])]

    def prepare(folder):
        if is_mariadb:
            root = "--auth-root-authentication-method=normal"
            return ["mariadb-install-db", "--no-defaults", f"--datadir={folder}/data", "--skip-test-db", root]
        return [program, "--no-defaults", f"--datadir={folder}/data", "--initialize-insecure"]

    def start(folder):
        files = [f"--datadir={folder}/data", f"--socket={folder}/socket"]
        return [program, "--no-defaults", *files, "--skip-networking", "--loose-mysqlx=0"]

    def connect(folder, user="root", **options):
        flag = pymysql.constants.CLIENT.MULTI_STATEMENTS
        return pymysql.connect(unix_socket=f"{folder}/socket", user=user, client_flag=flag, autocommit=True, **options)

    def run(connection, text):
        with connection.cursor() as cursor:
            cursor.execute(text)
            is_one_query = cursor.description is not None
            while cursor.nextset():
                is_one_query = False
            return is_one_query

    def verdict(connection, query):
        try:
            return "reads" if run(connection, query) else "exceeds: it is not one query"
        except pymysql.Error as error:
            if not connection.open:
                sys.exit(f"The server stopped at {query!r}")
            # No privilege for a database, a table, a column, the server or a routine, or a write.
            return f"{'exceeds' if error.args[0] in (1044, 1045, 1142, 1143, 1227, 1370, 1792) else 'invalid'}: {error}"

    with server(prepare, start, connect) as (folder, owner):
        run(owner, MYSQL + ("CREATE SEQUENCE counter" if is_mariadb else "DO 0"))
        readers = [connect(folder, "reader", database="shop") for _ in modes]
        for reader, mode in zip(readers, modes, strict=True):
            run(reader, f"SET SESSION TRANSACTION READ ONLY; SET sql_mode = {mode}")
        return [worst([verdict(reader, query) for reader in readers]) for query in queries]


def sqlite_database(unlisted):
    database = sqlite3.connect(":memory:", isolation_level=None)
    database.create_function("canary", 1, lambda _: 1)
    database.executescript("ATTACH ':memory:' AS hidden;" + SHOP.format(time="text", tags="text", json="text") + unlisted)
    # The first use of a virtual table declares it, which the authorizer would take for a write.
    database.execute("SELECT * FROM json_each('[]'), json_tree('[]')")
    return database


def judge_sqlite(queries):
    database = sqlite_database(UNLISTED + "CREATE VIRTUAL TABLE date USING fts5(id);")
    only_listed = sqlite_database("")
    harmless = {name for (name,) in database.execute("SELECT name FROM pragma_function_list WHERE builtin")}
    # These stand behind operators. `MATCH` searches a full-text table.
    harmless |= {"->", "->>", "match"}
    harmless -= {"load_extension"}
    denied, unused_columns = [], []

    def authorize(action, first, second, schema, _view):
        if action == sqlite3.SQLITE_READ and second == "":
            # SQLite reports a name of WITH in this way too, so it is looked into afterwards.
            unused_columns.append(first)
            return sqlite3.SQLITE_OK
        is_listed = action == sqlite3.SQLITE_READ and schema == "main" and first in [*LISTED, "json_each", "json_tree"]
        is_harmless = action == sqlite3.SQLITE_FUNCTION and second in harmless
        if is_listed or is_harmless or action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE):
            return sqlite3.SQLITE_OK
        denied.append(f"action {action} on {first} {second}")
        return sqlite3.SQLITE_DENY

    def failure(database, query):
        try:
            database.executescript(query)
        except sqlite3.Error as error:
            return str(error)
        return None

    def verdict(query):
        denied.clear()
        unused_columns.clear()
        error = failure(database, query)
        if denied:
            return f"exceeds: {denied[0]}"
        if error:
            return f"invalid: {error}"
        missing = unused_columns and failure(only_listed, query)
        return f"exceeds: {missing}" if missing else "reads"

    database.set_authorizer(authorize)
    return [verdict(query) for query in queries]


if __name__ == "__main__":
    judge = {"postgres": judge_postgres, "mysql": judge_mysql, "sqlite": judge_sqlite}[sys.argv[1]]
    with open(sys.argv[2], encoding="utf-8") as file:
        print(json.dumps(judge(json.load(file))))
