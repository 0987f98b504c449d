//! What the real databases of `tests/gateway/sql` cannot judge: messages, patterns and bounds.

use super::Dialect::{MySql, Postgres, Sqlite};
use super::*;

fn check(dialect: Dialect, tables: &[&str], functions: &[&str], query: &str) -> Result<(), Fault> {
    let parse = |patterns: &[&str]| patterns.iter().map(|pattern| NamePattern::parse(pattern).unwrap()).collect();
    check_reads_only(query, &Allowed { dialect, tables: parse(tables), functions: parse(functions) })
}

/// Each case is a query over `orders`, and part of its fault. That is empty if it must be allowed.
fn assert_faults(dialect: Dialect, cases: &[(&str, &str)]) {
    for (query, expected) in cases {
        let fault = check(dialect, &["orders"], &[], query).err().map(|fault| fault.to_string()).unwrap_or_default();
        assert!(fault.contains(expected) && fault.is_empty() == expected.is_empty(), "{query:.200}: {fault:?}");
    }
}

#[test]
fn a_fault_names_its_cause() {
    for dialect in [Postgres, MySql, Sqlite] {
        let cases = [
            ("SELECT 1 FROM orders; -- done", ""),
            ("SELECT 1 FROM orders UNION SELECT pay FROM salaries", "the table `salaries`"),
            ("SELECT sleep(1)", "the function `sleep`"),
            ("drop table orders", "the statement `DROP`"),
            ("WITH a AS (DELETE FROM orders RETURNING id) SELECT 1", "the statement `DELETE`"),
            ("SELECT 1 INTO a", "`INTO`"),
            ("SELECT 1 FROM orders FOR UPDATE", "`FOR UPDATE`"),
            ("SELECT 1; SELECT 2", "more than one statement"),
            ("SELECT 1\nFROM orders WHERE )", "found: ) at Line: 2, Column: 19"),
            ("SELECT 1 AS a END", "cannot be checked"),
            ("SELECT 1 FROM orders WHERE 1 = from", "`from` stands in place of a name"),
            (" ; -- nothing", "empty"),
            ("SELECT 1 -- \0", "NUL"),
            ("SELECT 'a", "not closed"),
            ("SELECT 1 /* a", "not closed"),
            ("SELECT 1from orders", "a number runs into"),
            ("SELECT /*+ Set(work_mem 1) */ 1", "hints"),
        ];
        assert_faults(dialect, &cases);
    }
}

#[test]
fn each_dialect_has_its_own_traps() {
    let long_name = format!("SELECT 1 FROM orders{}", "s".repeat(58));
    let postgres = [
        ("SELECT $1, $a$ ' $a$, E'\\'', '\\d', 1*-2", ""),
        ("TABLE orders", ""),
        ("SELECT ('/etc/hostname'::text).pg_read_file", "the function `pg_read_file`"),
        ("SELECT t.pg_sleep FROM generate_series(1, 2) t", "`t.pg_sleep` may call a function"),
        ("SELECT t.n FROM generate_series(1, 2) t(n)", ""),
        ("WITH months AS (SELECT m AS month FROM generate_series(1, 12) m) SELECT m.month FROM months m", ""),
        ("SELECT (SELECT t.pg_sleep) FROM generate_series(1, 2) t", "`t.pg_sleep` may call a function"),
        ("((SELECT 1 FROM generate_series(1, 2) t)) ORDER BY t.pg_sleep", "`t.pg_sleep` may call a function"),
        ("SELECT 'salaries'::regclass", "the type `REGCLASS`"),
        ("SELECT regrole 'admin'", "the type `regrole`"),
        ("SELECT NULL::salaries[]", "the type `salaries`"),
        ("SELECT other.lower('A')", "the function `other.lower`"),
        ("SELECT 1 FROM orders ORDER BY 1 USING <", "USING"),
        ("SELECT 1 FROM Ärzte", "needs double quotes"),
        (&long_name, "longer than 63 bytes"),
    ];
    assert_faults(Postgres, &postgres);
    let mysql = [
        ("SELECT ? FROM DUAL # note", ""),
        ("SELECT count (1)", "write `count(` with no space"),
        ("SELECT CAST/**/(1 AS CHAR)", "write `CAST(` with no space"),
        ("SELECT IF (1 IN (1), count(1), 0)", ""),
        ("SELECT @a := 1", "variables"),
        ("SELECT @@datadir", "variables"),
        ("SELECT 1 FROM `dual`", "the table `dual`"),
        ("SELECT 1 FROM \"orders\"", "a string stands in place of a name"),
        ("SELECT 1 FROM orders INTO OUTFILE 'a'", "cannot be checked"),
        ("SELECT counter.NEXTVAL", "the function `counter.NEXTVAL`"),
        ("WITH a AS (SELECT 1) SELECT 1 FROM (WITH b AS (SELECT 1 FROM a) SELECT 1 FROM b) c", "the table `a`"),
    ];
    assert_faults(MySql, &mysql);
    let sqlite = [
        ("SELECT ?1 IN orders, '\\'", ""),
        ("SELECT 1 IN salaries", "the table `salaries`"),
        ("SELECT $a(') FROM salaries --')", "`$` is not supported"),
        ("SELECT 1 FROM date('a')", "the function `date`"),
    ];
    assert_faults(Sqlite, &sqlite);
}

#[test]
fn a_pattern_is_folded_like_a_name_and_its_wildcard_spares_the_catalog() {
    for (dialect, pattern, name, expected) in [
        (Postgres, "Orders", "ORDERS", true),
        (Postgres, "orders", "\"Orders\"", false),
        (Postgres, "public.\"Order Items\"", "PUBLIC.\"Order Items\"", true),
        (Postgres, "orders", "public.orders", false),
        (Postgres, "public.orders", "orders", false),
        (Postgres, "reports.*", "\"reports.a\"", false),
        (Postgres, "reports.*", "reports.a.b", false),
        (Postgres, "\"a*\"", "ab", false),
        (Postgres, "a*b*ba", "abba", true),
        (Postgres, "ab*ba", "aba", false),
        (Postgres, "*", "pg_shadow", false),
        (Postgres, "p*", "pg_stats", false),
        (Postgres, "*.*", "pg_catalog.pg_authid", false),
        (Postgres, "information_schema.*", "information_schema.tables", true),
        (Postgres, "pg_stat_*", "pg_stat_activity", true),
        (MySql, "orders", "Orders", false),
        (MySql, "Orders", "`Orders`", true),
        (MySql, "*.*", "mysql.user", false),
        (MySql, "*.*", "system.user", true),
        (Sqlite, "orders", "[ORDERS]", true),
        (Sqlite, "ärzte", "Ärzte", false),
        (Sqlite, "*", "pragma_optimize", false),
        (Sqlite, "main.*", "main.SQLITE_MASTER", false),
    ] {
        let found = check(dialect, &[pattern], &[], &format!("SELECT 1 FROM {name}"));
        assert_eq!(found.is_ok(), expected, "{dialect:?} {pattern} {name}: {found:?}");
    }
    for pattern in ["", "a.", ".a", "a%", "a b", "a,b", "\"a", "\"a\"b", "a.b.c.d", "`a`"] {
        assert!(NamePattern::parse(pattern).is_err(), "{pattern}");
    }
}

#[test]
fn a_value_is_joined_into_a_pattern_only_where_it_names_what_is_its_own() {
    for (before, value, after, expected) in [
        ("", "acme_2", ".*", true),
        ("", "system", ".*", true),
        ("", "Acme", ".*", false),
        ("\"", "Acme-EU", "\".*", true),
        ("\"a\".", "a-b", "", false),
        ("", "mysql", ".*", false),
        ("\"", "PG_CATALOG", "\".*", false),
        ("main.", "sqlite", "_*", false),
        ("tenant_", "mysql", ".*", true),
        ("pg_stat_", "activity", "", true),
    ] {
        assert_eq!(NamePattern::can_join(before, value, after), expected, "{before}{value}{after}");
    }
}

#[test]
fn the_fourth_argument_lists_functions_types_and_fields() {
    let query = "SELECT geo.distance(1), 'a'::mood, (address).city FROM orders, top_sellers(3) t(id)";
    let listed = ["geo.*", "mood", "city", "top_sellers"];
    assert_eq!(check(Postgres, &["orders"], &listed, query), Ok(()));
    for left_out in listed {
        let others = Vec::from_iter(listed.into_iter().filter(|name| *name != left_out));
        assert!(check(Postgres, &["orders"], &others, query).is_err(), "{left_out}");
    }
}

/// A query that met no bound would overflow the stack, or not end.
#[test]
fn long_and_deep_queries_meet_a_bound() {
    let nest = |before: &str, inner: &str, after: &str, depth| before.repeat(depth) + inner + &after.repeat(depth);
    let joins = |count| format!("orders{}", " JOIN orders".repeat(count));
    let cases = [
        (format!("SELECT 1{}", " + 1".repeat(2000)), ""),
        (format!("SELECT 1{}", " + 1".repeat(2001)), "too complex"),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(500)), ""),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(501)), "more than 500"),
        (format!("SELECT 1 FROM {}", nest("(", &joins(64), ")", 45)), ""),
        (format!("SELECT 1 FROM {}", joins(65)), "more than 64 joins"),
        (format!("SELECT {}", nest("(", "1", ")", 5000)), "nested too deeply"),
        (format!("SELECT {}", nest("- ", "1", "", 5000)), "nested too deeply"),
        (format!("SELECT {}", nest("position(", &format!("f(1{})", ", 1".repeat(2000)), ", 1)", 40)), "too complex"),
        (format!("SELECT 1 IN (1{})", ", 1".repeat(9000)), ""),
        (format!("SELECT 1 IN (1{})", ", 1".repeat(10_000)), "more than 20000"),
        (format!("SELECT '{}'", "a".repeat(128 * 1024)), "longer than 128 KiB"),
    ];
    for dialect in [Postgres, MySql, Sqlite] {
        assert_faults(dialect, &cases.each_ref().map(|(query, expected)| (query.as_str(), *expected)));
    }
}
