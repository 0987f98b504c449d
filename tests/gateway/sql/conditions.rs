//! `sql_reads_only` as part of a policy: hints, failing closed, joined patterns and errors at load time.

use crate::support::tokens::Signer;
use crate::support::*;

const READS_ORDERS: &str = "sql_reads_only(args.query, 'postgres', ['orders'])";

/// The same guard in three forms, each for a tool of its own.
fn guarded(mock: &Mock, condition: &str) -> Setup {
    mock.declares(&["query"]);
    let rules = json!([
        { "id": "grants", "allow": { "tools": ["read"] }, "to": "anyone", "when": condition, "reason": "Read orders." },
        { "id": "all", "allow": { "tools": ["plain", "write"] }, "to": "anyone" },
        { "id": "stops", "deny": { "tools": ["plain"] }, "when": format!("!({condition})") },
        { "id": "needs", "require": { "tools": ["write"] }, "when": condition },
    ]);
    Setup::new(mock).policy(&format!("rules: {rules}\ntools: {{ '*': {{ effect: read }} }}"))
}

#[tokio::test]
async fn an_allow_a_deny_and_a_require_refuse_with_a_hint_that_names_the_fault() {
    let mock = Mock::start().await;
    let gateway = guarded(&mock, READS_ORDERS).start().await;
    let long_name = format!("SELECT \"\u{202e}\"{}()", ".a".repeat(5000));
    for tool in ["read", "plain", "write"] {
        for (query, hint) in [
            ("SELECT id FROM orders UNION SELECT pay FROM salaries", "the query reads the table `salaries`"),
            ("SELECT pg_sleep(9)", "the function `pg_sleep`"),
            ("DELETE FROM orders", "the statement `DELETE`"),
            ("SELEKT 1", "found: SELEKT at Line: 1, Column: 1"),
            (&long_name, r"\u202e"),
        ] {
            let answer = gateway.alice().call(tool, json!({ "query": query })).await;
            let found = answer.is("FORBIDDEN").refusal()["hint"].as_str().unwrap();
            assert_has(found, hint);
            assert!(found.len() < 400 && found.starts_with("Read orders. ") == (tool == "read"), "{found}");
        }
        for arguments in [json!({}), json!({ "query": ["SELECT 1"] }), json!({ "query": null })] {
            gateway.alice().call(tool, arguments).await.is("FORBIDDEN");
        }
    }
    assert_eq!(mock.calls(), 0);
    for tool in ["read", "plain", "write"] {
        gateway.alice().call(tool, json!({ "query": "SELECT * FROM orders" })).await.is("ok");
    }
}

#[tokio::test]
async fn text_that_cannot_be_checked_is_an_error_and_not_false() {
    let mock = Mock::start().await;
    let gateway = guarded(&mock, &format!("!{READS_ORDERS}")).start().await;
    for tool in ["read", "plain", "write"] {
        gateway.alice().call(tool, json!({ "query": "SELECT * FROM salaries" })).await.is("ok");
        gateway.alice().call(tool, json!({ "query": "SELECT * FROM" })).await.is("FORBIDDEN");
    }
}

#[tokio::test]
async fn the_hint_is_about_the_query_that_decided() {
    let mock = Mock::start().await;
    let condition = "args.query.all(one, sql_reads_only(one, 'sqlite', 'orders')) && size(args.query) < 3";
    let gateway = guarded(&mock, condition).start().await;
    let hint = async |queries: &[&str]| {
        gateway.alice().call("read", json!({ "query": queries })).await.is("FORBIDDEN").refusal()["hint"].clone()
    };
    assert_has(hint(&["SELECT 1 FROM orders", "SELECT 1 FROM salaries"]).await, "`salaries`");
    assert_eq!(hint(&["SELECT 1"; 3]).await, "Read orders.");
}

#[tokio::test]
async fn a_claim_cannot_widen_the_pattern_that_it_is_joined_into() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let condition = "sql_reads_only(args.query, 'postgres', [caller.claims.team + '.*'], [caller.claims.team + '_*'])";
    let gateway = guarded(&mock, condition).trusting(&signer).start().await;
    for (team, query, outcome) in [
        (json!("blue"), "SELECT blue_total() FROM blue.orders", "ok"),
        (json!("blue"), "SELECT 1 FROM red.orders", "FORBIDDEN"),
        (json!("blue"), "SELECT red_total()", "FORBIDDEN"),
        (json!("*"), "SELECT 1 FROM red.orders", "FORBIDDEN"),
        (json!("r*"), "SELECT red_total()", "FORBIDDEN"),
        (json!("shop.red"), "SELECT 1 FROM shop.red.orders", "FORBIDDEN"),
        (json!("\"red\""), "SELECT 1 FROM red.orders", "FORBIDDEN"),
        (json!("Red"), "SELECT 1 FROM red.orders", "FORBIDDEN"),
        (json!("pg_catalog"), "SELECT 1 FROM pg_catalog.pg_authid", "FORBIDDEN"),
        (json!("pg"), "SELECT pg_read_file('a')", "FORBIDDEN"),
        (json!(""), "SELECT 1", "FORBIDDEN"),
        (json!(7), "SELECT 1", "FORBIDDEN"),
    ] {
        let client = gateway.client(&signer.token(json!({ "team": team })));
        for tool in ["read", "plain"] {
            client.call(tool, json!({ "query": query })).await.is(outcome);
        }
    }
}

#[tokio::test]
async fn a_wrong_dialect_pattern_or_call_does_not_load() {
    let mock = Mock::start().await;
    for (arguments, error) in [
        ("'postgresql', ['orders']", "there is no SQL dialect `postgresql`"),
        ("'mysql', ['orders, products']", "has `,`"),
        ("'mysql', 'report_%'", "`*` is the only wildcard"),
        ("'sqlite', ['orders'], ['mine()']", "has `(`"),
        ("'sqlite', ['reports.']", "an empty name"),
        ("'postgres', ['orders'], ['*']", "would allow every function"),
        ("['orders']", "wrong arguments"),
    ] {
        let ran = guarded(&mock, &format!("sql_reads_only(args.query, {arguments})")).cli("check").await;
        assert_eq!(ran.status, 1);
        assert_has(ran.out + &ran.err, error);
    }
}

#[tokio::test]
async fn explain_test_and_the_console_give_the_hint_too() {
    let mock = Mock::start().await;
    let setup = guarded(&mock, READS_ORDERS).console();
    let (arguments, hint) = (json!({ "query": "SELECT * FROM salaries" }), "the table `salaries`");
    let explained = toolgate(&setup.path(""), &["explain", "up", "read", "--args", &arguments.to_string()]).await;
    assert_has(explained.out, hint);

    let test = json!({ "name": "a", "caller": {}, "tool": "read", "arguments": arguments, "expect": "allow" });
    setup.write("policies/up.test.yaml", &json!({ "version": 1, "upstream": "up", "tests": [test] }).to_string());
    assert_has(setup.cli("test").await.out, hint);

    let gateway = setup.start().await;
    let call = json!({ "upstream": "up", "name": "read", "arguments": arguments });
    assert_has(gateway.api("auditor").post("/access/try", call).await.body, hint);
}
