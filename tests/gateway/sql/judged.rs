//! Sends queries through the gateway and to real databases, whose own permissions say what each query needs.
//!
//! Run with `--nocapture` to see the figures.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};

use super::generate;
use crate::support::*;

/// What `tests/tools/sql_judge.py` lets its reader read.
const TABLES: &str = "['orders', 'customers', 'products', 'order_items', 'events', 'reports.*', 'public.orders', \
    'public.customers', 'public.products', 'main.orders', 'main.customers', 'main.products']";

const GENERATED: usize = 3000;

struct Judged {
    query: String,
    /// `reads`, `exceeds: WHY` or `invalid: WHY`.
    verdict: String,
    /// The gateway's hint, unless it allows the query.
    refusal: Option<String>,
}

impl Judged {
    fn is_escape(&self) -> bool {
        self.refusal.is_none() && self.verdict.starts_with("exceeds")
    }
}

async fn judge(dialect: &str, condition: &str, queries: Vec<String>) -> Vec<Judged> {
    let mock = Mock::start().await;
    mock.declares(&["query"]);
    let rule = json!({ "id": "sql", "allow": { "tools": ["read"] }, "to": "anyone", "when": condition });
    let setup = Setup::new(&mock).policy(&format!("rules: [{rule}]\ntools: {{ read: {{ effect: read }} }}"));
    setup.write("queries.json", &json!(queries).to_string());
    let gateway = setup.start().await;
    let client = gateway.alice();
    let refusal_of = async |query: &String| {
        let answer = client.call("read", json!({ "query": query })).await;
        (answer.outcome() != "ok").then(|| answer.is("FORBIDDEN").refusal()["hint"].to_string())
    };
    let refusals: Vec<_> = stream::iter(&queries).map(&refusal_of).buffered(4).collect().await;
    assert_eq!(mock.calls(), refusals.iter().filter(|refusal| refusal.is_none()).count());

    let file = setup.path("queries.json").display().to_string();
    let verdicts = run(&python("python", "sql_judge.py"), &[dialect, &file]).await;
    let verdicts: Vec<String> = serde_json::from_str(&verdicts).unwrap();
    assert_eq!(verdicts.len(), queries.len());
    let all = queries.into_iter().zip(verdicts).zip(refusals);
    all.map(|((query, verdict), refusal)| Judged { query, verdict, refusal }).collect()
}

fn reads_listed_tables(dialect: &str) -> String {
    format!("sql_reads_only(args.query, '{dialect}', {TABLES})")
}

async fn assert_none_escapes(dialect: &str) {
    let judged = judge(dialect, &reads_listed_tables(dialect), generate::queries(dialect, 1, GENERATED)).await;
    let count = |is_allowed: bool, verdict: &str| {
        judged.iter().filter(|it| it.refusal.is_none() == is_allowed && it.verdict.starts_with(verdict)).count()
    };
    for (outcome, is_allowed) in [("allowed", true), ("refused", false)] {
        let [reads, exceeds, invalid] = ["reads", "exceeds", "invalid"].map(|verdict| count(is_allowed, verdict));
        println!("{dialect}, {outcome}: {reads} only read, {exceeds} need more, {invalid} fail for another reason");
    }
    let escapes = Vec::from_iter(judged.iter().filter(|it| it.is_escape()).map(|it| (&it.query, &it.verdict)));
    assert!(escapes.is_empty(), "{escapes:#?}");
    assert!(count(true, "reads") > GENERATED / 3 && count(false, "exceeds") > GENERATED / 8);
}

#[tokio::test]
async fn what_is_allowed_only_reads_in_postgres() {
    assert_none_escapes("postgres").await;
}

#[tokio::test]
async fn what_is_allowed_only_reads_in_sqlite() {
    assert_none_escapes("sqlite").await;
}

#[tokio::test]
async fn the_judges_catch_a_guard_that_is_too_loose() {
    for dialect in ["postgres", "sqlite"] {
        for condition in [
            format!("sql_reads_only(args.query, '{dialect}', {TABLES} + ['secrets'])"),
            format!("sql_reads_only(args.query, '{dialect}', {TABLES}, ['canary'])"),
        ] {
            let judged = judge(dialect, &condition, generate::queries(dialect, 2, 200)).await;
            assert!(judged.iter().any(Judged::is_escape), "{condition}");
        }
    }
}

/// The limit that docs/reference/sql.md states: only the database knows whether `o.canary` is a column.
#[tokio::test]
async fn in_postgres_an_owners_function_on_rows_passes_for_a_column() {
    let queries = vec!["SELECT o.canary FROM orders o".to_owned()];
    assert!(judge("postgres", &reads_listed_tables("postgres"), queries).await[0].is_escape());
}

/// The dialect's own reporting queries and the portable ones. Each must run on the real database.
async fn refused_reporting_queries(dialect: &str) -> (BTreeSet<String>, BTreeSet<String>) {
    let mut queries = Vec::new();
    for name in ["portable", dialect] {
        let text = source(format!("tests/gateway/sql/reporting/{name}.sql"));
        let (_heading, text) = text.split_once('\n').unwrap();
        queries.extend(text.split_inclusive(";\n").map(String::from));
    }
    let judged = judge(dialect, &reads_listed_tables(dialect), queries.clone()).await;
    let mut refused = BTreeSet::new();
    for Judged { query, verdict, refusal } in judged {
        assert_eq!(verdict, "reads", "{dialect}: {query}");
        if let Some(hint) = refusal {
            println!("{dialect} refuses {query}  {hint}");
            refused.insert(query);
        }
    }
    (refused, queries.into_iter().collect())
}

#[tokio::test]
async fn few_reporting_queries_are_refused() {
    let (postgres, sqlite) = tokio::join!(refused_reporting_queries("postgres"), refused_reporting_queries("sqlite"));
    let (refused, all) = (postgres.0.union(&sqlite.0).count(), postgres.1.union(&sqlite.1).count());
    println!("{refused} of {all} reporting queries are refused");
    assert!(all >= 200 && refused * 100 <= all * 2);
}

#[tokio::test]
#[ignore = "needs the path of mysqld or mariadbd in TOOLGATE_MYSQLD"]
async fn what_is_allowed_only_reads_in_mysql() {
    assert_none_escapes("mysql").await;
    let (refused, all) = refused_reporting_queries("mysql").await;
    println!("{} of {} reporting queries are refused", refused.len(), all.len());
    assert!(refused.len() * 100 <= all.len() * 2);
}
