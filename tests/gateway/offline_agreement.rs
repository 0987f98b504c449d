//! Cases in which an offline command could easily give another answer than the gateway.

use crate::support::*;

const ALLOW_ALL: &str = "rules:
  - { id: all, allow: { tools: ['*'], resources: ['*'], prompts: ['*'] }, to: anyone }\n";
const CONFIRM_READ: &str = "  - { id: ask, confirm: { tools: [read], with: user } }\n";
const INJECT_SECRET: &str = "inject: { token: '${secrets.token}' }";

/// A pinned upstream with a full audit log. `more` continues the list of rules, whose first allows everything.
async fn pinned(more: &str) -> (Mock, Setup) {
    let mock = Mock::start().await;
    let properties = json!({ "n": { "type": "number" }, "token": { "type": "string" } });
    let tool = |name| json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } });
    mock.lists(json!(["read", "write"].map(tool)));
    mock.answers("resources/read", json!({ "contents": [] })).answers("prompts/get", json!({ "messages": [] }));
    let config = json!({ "audit": { "arguments": true, "claims": true }, "secrets": { "token": { "env": "TOKEN" } } });
    let setup = Setup::new(&mock).config(config).env("TOKEN", "s3cret-value").policy(&format!("{ALLOW_ALL}{more}"));
    assert_eq!(setup.cli("pin").await.status, 0);
    (mock, setup)
}

async fn explain(setup: &Setup, call: &str) -> Value {
    setup.cli(&format!("explain up {call} --json")).await.json()["decision"].clone()
}

/// The changes that `simulate` reports under a policy whose rules are the allow and then `more`.
async fn simulate(setup: &Setup, more: &str) -> Vec<String> {
    let setup = setup.clone().policy(&format!("{ALLOW_ALL}{more}"));
    each(&setup.cli("simulate audit.jsonl --json").await.json()["findings"], "change")
}

async fn run_test(setup: &Setup, mut test: Value) -> Ran {
    merge(&mut test, json!({ "name": "case", "caller": {} }));
    setup.write("policies/up.test.yaml", &json!({ "version": 1, "upstream": "up", "tests": [test] }).to_string());
    setup.cli("test").await
}

#[tokio::test]
async fn a_key_that_is_not_a_string_is_invalid() {
    let (_mock, setup) = pinned("tools: { write: { effect: write } }").await;
    setup.start().await.alice().call("write", json!({ "idempotencyKey": 5 })).await.is("VALIDATION_ERROR");
    assert_eq!(explain(&setup, r#"write --args {"idempotencyKey":5}"#).await["outcome"], "VALIDATION_ERROR");
}

#[tokio::test]
async fn a_test_can_expect_a_misspelled_prompt_argument_to_be_refused() {
    let (_mock, setup) = pinned("  - { id: no-admin, deny: { prompts: [greet] }, when: has(args.admin) }").await;
    let arguments = json!({ "Admin": "yes" });
    let gateway = setup.start().await;
    gateway.alice().request("prompts/get", json!({ "name": "greet", "arguments": arguments })).await.is("-32602");
    let ran = run_test(&setup, json!({ "prompt": "greet", "arguments": arguments, "expect": "INVALID_PARAMS" })).await;
    assert_eq!(ran.status, 0, "{}{}", ran.out, ran.err);
}

#[tokio::test]
async fn an_injected_secret_is_assumed_to_fit_its_pattern() {
    let schema = "schema: { properties: { token: { pattern: '^s3' } } }";
    let (_mock, setup) = pinned(&format!("tools: {{ read: {{ {INJECT_SECRET}, {schema} }} }}")).await;
    setup.start().await.alice().call("read", json!({})).await.is("ok");
    let ran = run_test(&setup, json!({ "tool": "read", "expect": "allow" })).await;
    assert_eq!(ran.status, 0, "{}", ran.out);
    assert_has(&ran.out, "the secret injected as `token` exists and fits");
}

#[tokio::test]
async fn a_condition_on_an_injected_secret_cannot_be_told() {
    let rule = "  - { id: live, require: { tools: [read] }, when: args.token.startsWith('s3') }";
    let (_mock, setup) = pinned(&format!("{rule}\ntools: {{ read: {{ {INJECT_SECRET} }} }}")).await;
    setup.start().await.alice().call("read", json!({})).await.is("ok");
    let decision = explain(&setup, "read").await;
    assert_eq!(decision["outcome"], "cannot tell");
    assert_eq!(each(&decision["possible"], "outcome"), ["allow", "FORBIDDEN"]);
    assert_eq!(run_test(&setup, json!({ "tool": "read", "expect": "allow" })).await.status, 0);
    assert_eq!(run_test(&setup, json!({ "tool": "read", "expect": "VALIDATION_ERROR" })).await.status, 1);
}

#[tokio::test]
async fn an_amount_above_a_budget_changes_only_with_the_budget() {
    let budget = "budgets: [{ id: small, tools: [read], sum: args.n, max: 10, per: 1h }]";
    let (_mock, setup) = pinned(budget).await;
    let mut gateway = setup.start().await;
    gateway.alice().call("read", json!({ "n": 11 })).await.is("BUDGET_EXCEEDED");
    gateway.stop().await;
    assert_eq!(simulate(&setup, budget).await, [""; 0]);
    assert_eq!(simulate(&setup, &budget.replace("10", "9")).await, [""; 0]);
    assert_eq!(simulate(&setup, &budget.replace("10", "20")).await, ["cannot tell"]);
    assert_eq!(simulate(&setup, "").await, ["newly allowed"]);
}

#[tokio::test]
async fn conditions_see_coerced_arguments_also_in_a_log_without_claims() {
    let policy = "  - { id: small, require: { tools: [read] }, when: args.n <= 10 }\ntools: { read: { coerce: true } }";
    let (_mock, setup) = pinned(policy).await;
    let mut gateway = setup.clone().config(json!({ "audit": { "claims": false } })).start().await;
    gateway.alice().call("read", json!({ "n": "7" })).await.is("ok");
    gateway.stop().await;
    assert_eq!(simulate(&setup, &policy.replace("10", "8")).await, [""; 0]);
    assert_eq!(simulate(&setup, &policy.replace("10", "6")).await, ["newly refused"]);
}

#[tokio::test]
async fn a_caller_without_a_usable_claim_for_the_upstream_is_refused() {
    let tenant = "${caller.claims.tenant}";
    let by_dir = json!({ "headers": { "X-Key": "${secrets.key}" } });
    let cases = [
        (json!({ "headers": { "X-Tenant": tenant } }), r#" --claim tenant="a\nb""#),
        (json!({ "query": { "tenant": tenant } }), ""),
        (json!({ "url": null, "command": ["true"], "env": { "TENANT": tenant } }), ""),
        (by_dir, " --claim tenant=../acme"),
    ];
    for (upstream, unusable) in cases {
        let (_mock, setup) = pinned("").await;
        setup.write("keys/acme", "the-key-of-acme");
        let secrets = json!({ "secrets": { "key": { "dir": "keys", "by": "caller.claims.tenant" } } });
        let setup = setup.config(secrets).upstream(upstream);
        setup.start().await.client("rita").call("read", json!({})).await.is("FORBIDDEN");
        for target in ["read", "greet --prompt"] {
            assert_eq!(explain(&setup, target).await["outcome"], "FORBIDDEN");
            assert_eq!(explain(&setup, &format!("{target}{unusable}")).await["outcome"], "FORBIDDEN");
            assert_eq!(explain(&setup, &format!("{target} --claim tenant=acme")).await["outcome"], "allow");
        }
    }
}

#[tokio::test]
async fn an_api_key_has_no_token_to_exchange() {
    let (mock, setup) = pinned("").await;
    let exchange = json!({ "token_url": mock.url, "client_id": "gateway", "client_secret": "${secrets.token}" });
    let setup = setup.config(json!({ "secrets": { "user": { "token_exchange": exchange } } }));
    let setup = setup.upstream(json!({ "headers": { "Authorization": "Bearer ${secrets.user}" } }));
    setup.start().await.alice().call("read", json!({})).await.is("FORBIDDEN");
    assert_eq!(explain(&setup, "read").await["outcome"], "FORBIDDEN");
}

#[tokio::test]
async fn a_number_that_is_too_precise_is_refused_though_the_log_rounds_it() {
    let (_mock, setup) = pinned("").await;
    let mut gateway = setup.start().await;
    let message = gateway.alice().message("tools/call", json!({ "name": "read", "arguments": { "n": "N" } }));
    let text = message.to_string().replace("\"N\"", "1.000000000000000001");
    gateway.alice().post_spelled(&message, text).await.is("VALIDATION_ERROR");
    gateway.stop().await;
    assert_eq!(explain(&setup, r#"read --args {"n":1.000000000000000001}"#).await["outcome"], "VALIDATION_ERROR");
    assert_eq!(simulate(&setup, "").await, [""; 0]);
    assert_eq!(simulate(&setup, "tools: { read: { effect: read } }").await, ["cannot tell"]);
}

#[tokio::test]
async fn redacted_values_and_shortened_names_decide_nothing() {
    let (_mock, setup) = pinned("").await;
    let mut gateway = setup.start().await;
    gateway.alice().call("read", json!({ "token": "s3cret-value" })).await.is("ok");
    let uri = format!("file:///{}.md", "a".repeat(2100));
    gateway.alice().request("resources/read", json!({ "uri": uri })).await.is("ok");
    gateway.stop().await;
    let rules = "  - { id: a, require: { tools: [read] }, when: args.token.startsWith('s3') }
  - { id: b, require: { resources: ['*'] }, when: tool.endsWith('.md') }";
    assert_eq!(simulate(&setup, rules).await, ["cannot tell"; 2]);
}

#[tokio::test]
async fn a_replay_and_a_subscription_need_no_confirmation() {
    let policy = "  - { id: ask, confirm: { tools: [write], resources: ['*'], with: flag } }
tools: { write: { effect: write } }";
    let (_mock, setup) = pinned(policy).await;
    let mut gateway = setup.start().await;
    gateway.alice().write("a", json!({ "confirm": true })).await.is("ok");
    gateway.alice().write("a", json!({})).await.is("replayed");
    gateway.alice().initialize().await.request("resources/subscribe", json!({ "uri": "file:///a" })).await.is("ok");
    gateway.stop().await;
    assert_eq!(simulate(&setup, policy).await, [""; 0]);
    assert_eq!(simulate(&setup, &policy.replace("id: ask", "id: renamed")).await, ["cannot tell"]);
}

#[tokio::test]
async fn a_declined_call_is_newly_allowed_without_its_confirm_rule() {
    let (_mock, setup) = pinned(CONFIRM_READ).await;
    let mut gateway = setup.start().await;
    let asked = gateway.alice().interactive().answering("decline", "tools/call", json!({ "name": "read" })).await;
    asked.answer.is("CONFIRMATION_DECLINED");
    gateway.stop().await;
    assert_eq!(simulate(&setup, &CONFIRM_READ.replace("id: ask", "id: renamed")).await, [""; 0]);
    // The round that asked and the round that declined each have a line.
    assert_eq!(simulate(&setup, "").await, ["newly allowed"; 2]);
}

#[tokio::test]
async fn access_has_a_row_for_a_pattern_that_is_allowed_in_part() {
    let policy = "rules:
  - { id: markdown, allow: { resources: ['file:///data/*'] }, to: anyone, when: tool.endsWith('.md') }
  - { id: named, allow: { tools: ['get_*'], prompts: ['get_*'] }, to: anyone, when: tool.endsWith('s') }
  - { id: only-lists, deny: { tools: ['*'], prompts: ['*'], except: [get_orders] } }
  - { id: ask, confirm: { resources: ['file:///data/hr/*'], with: flag } }";
    let setup = Setup::new(&Mock::start().await).policy(policy);
    for command in ["access --json", "access --role support --json"] {
        let rows = setup.cli(command).await.json();
        assert_eq!(each(&rows, "rule"), ["named", "named", "markdown"]);
        assert_eq!(rows[0]["conditions"][1], "not on * except get_orders");
        assert_eq!(rows[2]["conditions"][1], "with a person's yes on file:///data/hr/*");
    }
}

#[tokio::test]
async fn limits_are_checked_and_explained() {
    let policy = "  - { id: ask, confirm: { prompts: [greet], except: [other], with: user }, when: has(args.topic) }
tools: { '*': { effect: read } }
rate_limits:
  - { id: large, tools: [read], when: 'has(args.n) && args.n > 5', calls: 3, per: 1m }
  - { id: files, resources: ['file:///*'], except: ['file:///free/*'], when: tool.endsWith('.pdf'), calls: 3, per: 1m }
budgets: [{ id: total, tools: [read], max: 10, per: 1h }]";
    let (_mock, setup) = pinned(policy).await;
    let ran = setup.cli("check --strict").await;
    assert_eq!(ran.status, 0, "{}", ran.out);
    let explained = setup.cli(r#"explain up read --args {"n":1} --json"#).await.json();
    assert_eq!(each(&explained["limits"], "limit"), ["large", "total"]);
    assert_eq!(each(&explained["limits"], "result"), ["no match", "applies"]);
    let misspelled = setup.policy(&format!("{ALLOW_ALL}{}", policy.replace("args.n", "args.m")));
    assert_has(misspelled.cli("check").await.out, "no argument `m`");
}

#[tokio::test]
async fn simulate_reads_a_time_with_any_offset_and_names_a_line_that_has_none() {
    let (_mock, setup) = pinned("").await;
    let line = |time: &str| json!({ "time": time, "subject": "alice", "upstream": "up", "method": "resources/read", "name": "x://a", "outcome": "FORBIDDEN" });
    setup.write("audit.jsonl", &line("2026-01-02T03:04:05.016+0000").to_string());
    assert_eq!(simulate(&setup, "").await, ["newly allowed"]);
    setup.write("audit.jsonl", &line("yesterday").to_string());
    let ran = setup.cli("simulate audit.jsonl").await;
    assert!(ran.status == 1 && ran.err.contains("line 1") && ran.err.contains("yesterday"), "{}", ran.err);
}
