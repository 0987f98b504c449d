//! `check`, `explain`, `test`, `access` and `simulate` on an endpoint with several upstreams.

use crate::support::tokens::{AUDIENCE, ISSUER};
use crate::support::*;

const ORDERS: &str = "
rules:
  - { id: support, allow: { tools: [refund_order, 'tickets#list'], prompts: [triage] }, to: { roles: [support] } }
  - { id: receipts, allow: { resources: ['orders://*'] }, to: anyone }
  - { id: no-secrets, deny: { resources: ['orders://secret/*'] } }
tools:
  refund_order: { effect: write }
  tickets: { operation: action, effect: read }
";
const FILES: &str = "
rules:
  - { id: readers, allow: { tools: [read], resources: ['file:///*'] }, to: anyone }
tools: { read: { effect: read } }
";

/// The endpoint `all`, over `orders` and `files`. Both have a lock file, and neither is running.
fn project() -> Setup {
    let server = json!({ "url": "http://127.0.0.1:1" });
    let rename = json!({ "orders__refund_order": "refund", "orders__tickets": "desk" });
    let setup = Setup::of(json!({})).config(json!({
        "upstreams": { "up": null, "orders": server, "files": server },
        "endpoints": { "all": { "upstreams": ["orders", "files"], "rename": rename } },
    }));
    std::fs::remove_file(setup.path("policies/up.yaml")).unwrap();
    write_policy(&setup, "orders", ORDERS);
    write_policy(&setup, "files", FILES);
    write_lock(&setup, "orders", &["refund_order", "tickets"]);
    write_lock(&setup, "files", &["read", "delete"]);
    setup
}

fn write_policy(setup: &Setup, upstream: &str, text: &str) {
    setup.write(&format!("policies/{upstream}.yaml"), &format!("version: 1\nupstream: {upstream}\n{text}"));
}

fn write_lock(setup: &Setup, upstream: &str, names: &[&str]) {
    let schema = json!({ "type": "object", "properties": { "action": { "enum": ["list", "delete"] } } });
    let tools = Value::from_iter(names.iter().map(|name| json!({ "name": name, "inputSchema": schema })));
    setup.write(&format!("policies/{upstream}.lock.json"), &json!({ "version": 1, "tools": tools }).to_string());
}

fn with_endpoint(setup: Setup, patch: Value) -> Setup {
    setup.config(json!({ "endpoints": { "all": patch } }))
}

/// Asserts that `check` finds as many problems as `expected` has, and that each has its text in its message or help.
async fn assert_finds(setup: &Setup, severity: &str, expected: &[&str]) {
    let problems = setup.cli("check --json").await.json()["problems"].clone();
    assert_eq!(each(&problems, "severity"), vec![severity; expected.len()], "{problems:#}");
    for (index, part) in expected.iter().enumerate() {
        assert_has(format!("{} {}", problems[index]["message"], problems[index]["help"]), part);
    }
}

#[tokio::test]
async fn names_that_could_collide_are_errors() {
    assert_finds(&project(), "error", &[]).await;
    for (patch, message) in [
        (json!({ "upstreams": ["orders", "files", "orders"] }), "`orders` is listed twice"),
        (json!({ "upstreams": ["orders", "fils"] }), "did you mean `files`?"),
        (json!({ "upstreams": ["orders", "all"] }), "no upstream is named `all`"),
        (json!({ "upstreams": [] }), "`upstreams` must"),
        (json!({ "rename": { "read": "look" } }), "this must be UPSTREAM__NAME"),
        (json!({ "rename": { "files__read": "" } }), "the new name is empty"),
        (json!({ "rename": { "files__read": "orders__read" } }), "kept for the tools and prompts of `orders`"),
        (json!({ "rename": { "files__read": "refund" } }), "also renamed to `refund`"),
    ] {
        assert_finds(&with_endpoint(project(), patch), "error", &[message]).await;
    }
    for (name, message) in [("files", "already served at /mcp/files"), ("a/b", "may hold only letters")] {
        let setup = project().config(json!({ "endpoints": { name: { "upstreams": ["orders"] } } }));
        assert_finds(&setup, "error", &[message]).await;
    }
    for name in ["files__old", "files_"] {
        let setup = project().config(json!({ "upstreams": { name: { "url": "http://127.0.0.1:1" } } }));
        let setup = with_endpoint(setup, json!({ "upstreams": ["orders", "files", name] }));
        assert_finds(&setup, "error", &[&format!("could be of `{name}` or of `files`")]).await;
    }
    let setup = project();
    write_policy(&setup, "all", "");
    assert_finds(&setup, "error", &["`all` is an endpoint, and policies belong to its upstreams"]).await;
}

#[tokio::test]
async fn check_warns_of_listed_names_that_models_may_refuse() {
    let setup = project();
    let [longest, too_long] = [41, 42].map(|length| "n".repeat(length));
    write_lock(&setup, "files", &[&longest, &too_long, "a.b", "denied.tool", "excepted.tool"]);
    let rules = "rules:
  - { id: most, allow: { tools: ['*'], except: [excepted.tool] }, to: anyone }
  - { id: never, deny: { tools: [denied.tool] } }
tools: { '*': { effect: read } }";
    write_policy(&setup, "files", rules);
    assert_finds(&setup, "warning", &["as `files__a.b: NEW_NAME`", "it has 49 characters"]).await;

    let rename = json!({ "files__a.b": "a b", format!("files__{too_long}"): "short", "files__denied.tool": "é" });
    let setup = with_endpoint(setup, json!({ "rename": rename }));
    assert_finds(&setup, "warning", &["`a b`: it has characters other than"]).await;
}

#[tokio::test]
async fn check_warns_of_a_rename_that_names_nothing() {
    let rename = json!({ "orders__triage": "sort", "files__raed": "look" });
    let setup = with_endpoint(project(), json!({ "rename": rename }));
    assert_finds(&setup, "warning", &["the lock file of `files` has no tool `raed`"]).await;
    std::fs::remove_file(setup.path("policies/files.lock.json")).unwrap();
    assert_finds(&setup, "warning", &[]).await;
}

#[tokio::test]
async fn check_warns_of_uris_that_two_members_could_allow_for_one_caller() {
    let setup = project();
    let of_orders =
        "rules: [{ id: o, allow: { resources: ['doc://a/*'] }, to: { subjects: [alice], roles: [support] } }]";
    write_policy(&setup, "orders", of_orders);
    for (rules, uris) in [
        ("allow: { resources: ['*'] }, to: anyone", Some("doc://a/*")),
        ("allow: { resources: ['doc://a/1'] }, to: { roles: [reporting] }", Some("doc://a/1")),
        ("allow: { resources: ['doc://*.md'] }, to: anyone", Some("doc://a/*.md")),
        ("allow: { resources: ['*'], except: ['doc://a/1'] }, to: anyone", Some("doc://a/*")),
        ("allow: { resources: ['doc://b/*'] }, to: anyone", None),
        ("allow: { resources: ['*'] }, to: { subjects: [bob] }", None),
        ("allow: { resources: ['*'], except: ['doc://*'] }, to: anyone", None),
        ("allow: { resources: ['*'] }, to: anyone, when: 'tool.endsWith(\".pdf\")'", None),
        (
            "allow: { resources: ['*'] }, to: anyone }, \
             { id: d, deny: { resources: ['doc://*'] }, to: { roles: [support] }",
            None,
        ),
    ] {
        write_policy(&setup, "files", &format!("rules: [{{ id: f, {rules} }}]"));
        let warning = uris.map(|uris| format!("`{uris}` to a caller who may read it on several of `orders`, `files`"));
        assert_finds(&setup, "warning", &Vec::from_iter(warning.as_deref())).await;
    }

    let setup = project().config(json!({ "upstreams": { "git": { "url": "http://127.0.0.1:1" } } }));
    let setup = setup.policy("rules: [{ id: docs, allow: { resources: ['doc://*'] }, to: anyone }]");
    let setup = with_endpoint(setup, json!({ "upstreams": ["orders", "files", "git"] }));
    assert_finds(&setup, "warning", &["several of `orders`, `files`, `git`"]).await;
}

#[tokio::test]
async fn check_warns_if_no_token_can_open_the_endpoint() {
    for (paths, warnings) in [
        (&["/mcp/orders", "/mcp/files"][..], &["no token can open the endpoint `all`"][..]),
        (&["/mcp/orders", "/mcp/all"], &[]),
        (&[""], &[]),
    ] {
        let audiences = Vec::from_iter(paths.iter().map(|path| format!("{AUDIENCE}{path}")));
        let setup = project().config(json!({ "auth": { "jwt": [{ "issuer": ISSUER, "audiences": audiences }] } }));
        assert_finds(&setup, "warning", warnings).await;
    }
}

#[tokio::test]
async fn explain_resolves_the_names_that_clients_see() {
    let setup = project();
    write_policy(&setup, "files", &FILES.replace("'file:///*'", "'file:///*', 'orders://both'"));
    for (call, resolved, outcome) in [
        ("refund", ["orders", "refund_order"], "allow by `support`"),
        ("desk#list", ["orders", "tickets"], "allow by `support`"),
        ("desk#delete", ["orders", "tickets"], "FORBIDDEN"),
        ("files__read", ["files", "read"], "allow by `readers`"),
        ("files__delete", ["files", "delete"], "FORBIDDEN"),
        ("orders__triage --prompt", ["orders", "triage"], "allow by `support`"),
        ("file:///a --resource", ["files", "file:///a"], "allow by `readers`"),
        ("orders://secret/1 --resource", ["orders", "orders://secret/1"], "FORBIDDEN by `no-secrets`"),
    ] {
        let [upstream, name] = resolved;
        let text = setup.cli(&format!("explain all {call} --role support")).await.out;
        assert_has(&text, &format!("`{name}` of `{upstream}`."));
        assert!(text.lines().last().unwrap().starts_with(outcome), "{text}");
    }
    let mut merged = setup.cli("explain all refund --role support --json").await.json();
    let resolved = merged.as_object_mut().unwrap().shift_remove("resolved");
    assert_eq!(resolved, Some(json!({ "upstream": "orders", "name": "refund_order" })));
    assert_eq!(merged, setup.cli("explain orders refund_order --role support --json").await.json());

    for (call, hint) in [
        ("read", "`all` has no tool `read`"),
        ("triage --prompt", "`all` has no prompt `triage`"),
        ("orders__refund_order", "it is renamed to `refund`"),
        ("orders__tickets#list", "it is renamed to `desk`"),
        ("other://a --resource", "no upstream of `all` allows this URI"),
        ("orders://both --resource", "allow this URI: `orders`, `files`"),
    ] {
        let explained = setup.cli(&format!("explain all {call} --role support --json")).await.json();
        assert_eq!((&explained["decision"]["outcome"], &explained["resolved"]), (&json!("FORBIDDEN"), &Value::Null));
        assert_has(&explained["decision"]["hint"], hint);
    }
    assert_has(setup.cli("explain alll refund").await.err, "no upstream or endpoint `alll`; did you mean `all`?");
}

#[tokio::test]
async fn a_uri_goes_to_the_member_that_allows_it_at_the_given_time() {
    let setup = project();
    for (upstream, comparison) in [("orders", "<"), ("files", ">=")] {
        let rule = format!("allow: {{ resources: ['doc://*'] }}, to: anyone, when: now.getHours() {comparison} 12");
        write_policy(&setup, upstream, &format!("rules: [{{ id: r, {rule} }}]"));
    }
    for (hour, upstream) in [("09", "orders"), ("15", "files")] {
        let ran = setup.cli(&format!("explain all doc://a --resource --now 2020-01-01T{hour}:00:00Z --json")).await;
        assert_eq!(ran.json()["resolved"]["upstream"], upstream);
    }
}

#[tokio::test]
async fn policy_tests_take_an_endpoint() {
    let setup = project();
    let run = async |tests: &[&str]| {
        let tests = tests.iter().map(|test| format!("  - {{ name: t, caller: {{ roles: [support] }}, {test} }}\n"));
        setup.write(
            "policies/all.test.yaml",
            &format!("version: 1\nupstream: all\ntests:\n{}", String::from_iter(tests)),
        );
        setup.cli("test").await
    };
    let ran = run(&[
        "tool: refund, expect: allow, rule: support",
        "tool: 'desk#list', expect: allow",
        "tool: desk, arguments: { action: delete }, expect: FORBIDDEN",
        "tool: files__read, result: hello, shows: [hello]",
        "tool: refund_order, expect: FORBIDDEN",
        "prompt: orders__triage, expect: allow",
        "resource: 'orders://secret/1', expect: FORBIDDEN, rule: no-secrets",
    ])
    .await;
    assert_has(format!("{}{}", ran.out, ran.err), "7 passed, 0 failed");
    assert_has(&ran.out, "`refund_order`, which is no name at `all`, is not misspelled");
    assert!(!ran.out.contains("no test exercises"), "{}", ran.out);

    for (test, message) in [
        ("tool: orders__refund_order, expect: allow", "it is renamed to `refund`"),
        ("tool: files__raed, expect: FORBIDDEN", "the lock file has no tool `raed`"),
        ("tool: 'desk#lst', expect: FORBIDDEN", "has no operation `lst`"),
        ("tool: desk, arguments: { action: lst }, expect: FORBIDDEN", "actual    VALIDATION_ERROR"),
        ("tool: refund, spent: { none: 1 }, expect: allow", "no budget has the id `none`"),
    ] {
        let ran = run(&[test]).await;
        assert_eq!(ran.status, 1, "{test}");
        assert_has(ran.out + &ran.err, message);
    }
}

#[tokio::test]
async fn access_shows_the_listed_names() {
    let setup = project();
    let rows = setup.cli("access all --role support --json").await.json();
    let listed = ["refund", "desk#list", "orders__triage", "orders://*", "files__read", "file:///*"];
    assert_eq!(each(&rows, "listed_name"), listed);
    assert_eq!([&rows[0]["upstream"], &rows[0]["name"]], ["orders", "refund_order"]);
    assert_has(setup.cli("access all").await.out, "files__delete");
    assert_eq!(setup.cli("access none").await.status, 1);
}

#[tokio::test]
async fn simulate_replays_what_was_resolved_and_skips_the_rest() {
    let setup = project();
    let lines = [
        ("", "initialize", None, "ok"),
        ("", "tools/list", None, "ok"),
        ("", "tools/call", Some("unknown"), "FORBIDDEN"),
        ("", "resources/read", Some("orders://both"), "FORBIDDEN"),
        ("files", "resources/read", Some("file:///a"), "ok"),
        ("files", "tools/call", Some("delete"), "ok"),
    ];
    let lines = lines.map(|(upstream, method, name, outcome)| {
        let line = json!({
            "time": "2020-01-01T00:00:00Z", "issuer": "api-key", "subject": "alice", "endpoint": "all",
            "translated": true, "upstream": upstream, "method": method, "name": name, "outcome": outcome,
        });
        format!("{line}\n")
    });
    setup.write("audit.jsonl", &lines.concat());
    let found = setup.cli("simulate audit.jsonl --json").await.json();
    assert_eq!([&found["skipped"], &found["unchanged"], &found["unreadable"]], [4, 1, 0]);
    assert_eq!([each(&found["findings"], "change"), each(&found["findings"], "name")], [["newly refused"], ["delete"]]);
}

#[tokio::test]
async fn check_warns_of_an_endpoints_name_in_a_policy() {
    let setup = project().config(json!({ "endpoints": { "all": { "rename": { "orders__triage": "sort" } } } }));
    let is_warned = async |name: &str| {
        let ran = setup.cli("check").await;
        (ran.out + &ran.err).contains(&format!("`{name}` is a name on the endpoint `all`"))
    };
    for (name, expected) in [("orders__triage", true), ("sort", true), ("orders__*", true), ("triage", false)] {
        write_policy(
            &setup,
            "orders",
            &ORDERS.replace("deny: { resources: ['orders://secret/*'] }", &format!("deny: {{ prompts: ['{name}'] }}")),
        );
        assert_eq!(is_warned(name).await, expected, "{name}");
    }
    assert_has(setup.cli("budgets show all").await.err, "is an endpoint");
}
