//! What conditions make of paths, URLs, joined patterns and numbers.

use crate::support::tokens::Signer;
use crate::support::*;

/// What a condition gives. An allow and a deny that have it tell the three apart.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    True,
    False,
    /// It cannot be evaluated, so the allow does not grant and the deny applies.
    Closed,
}

use Verdict::{Closed, False, True};

/// Each case is a value, which is sent both as the argument `value` and as the claim `team`.
async fn assert_verdicts<V: Into<Value> + Clone>(condition: &str, cases: &[(V, Verdict)]) {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    mock.declares(&["value"]);
    let rules = json!([
        { "id": "grants", "allow": { "tools": ["read"] }, "to": "anyone", "when": condition },
        { "id": "all", "allow": { "tools": ["plain"] }, "to": "anyone" },
        { "id": "stops", "deny": { "tools": ["plain"] }, "when": condition },
    ]);
    let gateway = Setup::new(&mock).trusting(&signer).policy(&format!("rules: {rules}")).start().await;
    for (value, expected) in cases {
        let value: Value = value.clone().into();
        let client = gateway.client(&signer.token(json!({ "team": value })));
        let passes = async |tool| client.call(tool, json!({ "value": value })).await.outcome() == "ok";
        let verdict = match (passes("read").await, passes("plain").await) {
            (true, false) => True,
            (false, true) => False,
            (false, false) => Closed,
            (true, true) => panic!("{condition} is both true and false for {value}"),
        };
        assert_eq!(verdict, *expected, "{condition} for {value}");
    }
}

#[tokio::test]
async fn a_path_that_a_server_may_read_in_two_ways_fails_closed() {
    let cases = [
        ("/data/Gehälter/a", True),
        ("/data/Geha\u{308}lter/a", Closed),
        ("/data/Gehälter./a", Closed),
        ("/data/Gehälter ", Closed),
        ("/data/Geh\u{200d}älter/a", Closed),
        ("/data/GEHÄLTER/a", False),
        ("/data/Bu\u{308}ro/a", False),
    ];
    assert_verdicts("path_matches(args.value, ['/data/Gehälter/**'])", &cases).await;
    let cases = [("/DATA/GEHÄLTER/a", True), ("/data/GEHA\u{308}LTER/a", Closed), ("/data/other", False)];
    assert_verdicts("path_matches_ignoring_case(args.value, ['/data/Gehälter/**'])", &cases).await;
}

#[tokio::test]
async fn a_url_that_parsers_read_differently_fails_closed() {
    let cases = [
        ("https://api.example.com/", True),
        ("https://other.test/", False),
        ("https://other.test;.example.com/", Closed),
        ("https://other.test'.example.com/", Closed),
        ("https://other.test%2e.example.com/", Closed),
        ("https://a@other.test@api.example.com/", Closed),
        ("https://api。example.com/", Closed),
    ];
    assert_verdicts("url_matches(args.value, ['https://*.example.com'])", &cases).await;
    let cases = [
        ("https://example.com/admin/y", True),
        ("https://example.com/admin;x/y", Closed),
        ("https://example.com/%2561dmin/y", Closed),
        ("https://example.com/ADMIN/y", False),
    ];
    assert_verdicts("url_matches(args.value, ['https://example.com/admin/**'])", &cases).await;
    let condition = "url_matches_ignoring_case(args.value, ['https://example.com/admin/**'])";
    assert_verdicts(condition, &[("https://example.com/ADMIN/y", True)]).await;
    let condition = "url_matches(args.value, ['https://example.com/Shared%20Documents/**'])";
    assert_verdicts(condition, &[("https://example.com/Shared%20Documents/a", Closed)]).await;
}

#[tokio::test]
async fn a_value_that_is_joined_into_a_pattern_cannot_widen_it() {
    let cases = [
        ("blue", True),
        ("red", False),
        ("", Closed),
        ("*", Closed),
        ("**", Closed),
        ("..", Closed),
        ("red/..", Closed),
    ];
    for condition in [
        "path_matches('/files/blue/a', ['/files/' + caller.claims.team + '/**'])",
        "path_matches('/files/blue/a', '/files/' + args.value + '/**')",
        "[caller.claims.team].exists(team, path_matches('/files/blue/a', ['/files/' + team + '/**']))",
        "path_matches('/files/blue/a', [caller.claims.team].map(team, '/files/' + team + '/**'))",
        "url_matches('https://example.com/blue/a', ['https://example.com/' + caller.claims.team + '/**'])",
        "url_matches('https://blue.example.com/', ['https://' + caller.claims.team + '.example.com'])",
    ] {
        assert_verdicts(condition, &cases).await;
    }
    let cases = [("blue", True), ("b..e", False), (".*", Closed), ("x|", Closed), ("", Closed)];
    assert_verdicts("'blue/a'.matches('^' + caller.claims.team + '/')", &cases).await;
}

#[tokio::test]
async fn arithmetic_works_on_any_number() {
    let cases =
        [(json!(12.5), True), (json!(12.0), True), (json!(12), True), (json!(20.5), False), (json!(u64::MAX), False)];
    for condition in [
        "args.value * 100 < 2000",
        "args.value * 100.0 < 2000",
        "args.value + 0.5 - 1 < 19",
        "args.value / 2.0 < 10",
        "100 - args.value > 80",
    ] {
        assert_verdicts(condition, &cases).await;
    }
    assert_verdicts("args.value * 2 < 10", &[(json!("1"), Closed), (json!(1e308), Closed)]).await;
    assert_verdicts("args.value / 2 == 2", &[(json!(5), True), (json!(5.0), True), (json!(5.5), False)]).await;
}
