//! What `check`, `test`, `explain`, `access` and `simulate` make of an `approve` rule.

use super::*;

#[tokio::test]
async fn a_rule_that_nobody_could_satisfy_is_reported() {
    let mock = Mock::start().await;
    for command in ["check", "run"] {
        let ran = Setup::new(&mock).policy(&policy_with(RULE)).cli(command).await;
        assert_ne!(ran.status, 0);
        assert_has(ran.out + &ran.err, "needs a `console`");
    }
    for (settings, is_error, message) in [
        ("by: { roles: [manager], issuers: [corp] }", true, "nobody signs in to the console with the issuer `corp`"),
        ("by: { subjects: [manager, Manager] }, count: 2", true, "fewer than 2 different subjects"),
        ("by: { roles: [manager] }, expires: 31d", true, "from 1s to 30d"),
        ("by: { roles: [manager] }, count: 0", true, "count"),
        ("count: 1", true, "by"),
        ("by: { roles: [managers] }", false, "fits 0 of the people"),
        ("by: { roles: [manager] }, count: 3", false, "fits 2 of the people"),
    ] {
        let rule = format!("\n  - {{ id: a, approve: {{ tools: [plain], {settings} }} }}");
        let ran = setup(&mock).policy(&policy_with(&rule)).cli("check").await;
        assert_eq!(ran.status != 0, is_error, "{settings}");
        assert_has(ran.out + &ran.err, message);
    }
}

#[tokio::test]
async fn the_keys_of_one_subject_must_have_one_owner() {
    let mut setup = setup(&Mock::start().await);
    merge(&mut setup.config["auth"]["api_keys"][1], json!({ "subject": "alice", "owner": "manager" }));
    let ran = setup.config(json!({})).cli("check").await;
    assert_ne!(ran.status, 0);
    assert_has(ran.out + &ran.err, "must have the same `owner`");
}

#[tokio::test]
async fn a_rule_in_monitor_mode_asks_nobody() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).policy(&policy_with(&format!("{RULE}\n    mode: monitor"))).start().await;
    gateway.alice().call("plain", amount(1)).await.is("ok");
    gateway.audited(json!({ "outcome": "ok", "monitored": ["large"] })).await;
}

#[tokio::test]
async fn the_offline_commands_agree_with_the_gateway() {
    let mock = Mock::start().await;
    let setup = setup(&mock).config(json!({ "audit": { "arguments": true, "claims": true } }));
    setup.write(
        "policies/up.test.yaml",
        "version: 1
upstream: up
tests:
  - { name: waits, caller: {}, tool: plain, expect: APPROVAL_PENDING, rule: large }
  - { name: runs, caller: {}, tool: plain, approve: accept, expect: allow }
  - { name: denied, caller: {}, tool: plain, approve: decline, expect: APPROVAL_DENIED, rule: large }
  - { name: unaffected, caller: {}, tool: read, approve: decline, expect: allow }",
    );
    let tested = setup.cli("test").await;
    assert_eq!(tested.status, 0, "{}{}", tested.out, tested.err);
    let explained = setup.cli("explain up plain --json").await.json();
    assert_eq!(explained["decision"]["outcome"], "APPROVAL_PENDING");
    assert_has(&explained["rules"], "role manager must approve");
    assert_eq!(setup.cli("explain up plain --approve accept --json").await.json()["decision"]["outcome"], "allow");
    assert_has(setup.cli("access --json").await.out, "with approval by role manager");

    let mut gateway = setup.start().await;
    approve(&gateway, &pending(&gateway.alice().call("plain", json!({})).await)).await;
    gateway.alice().call("plain", json!({})).await.is("ok");
    decide(&gateway, "manager", "deny", &pending(&gateway.alice().call("plain", json!({})).await)).await;
    gateway.alice().call("plain", json!({})).await.is("APPROVAL_DENIED");
    gateway.alice().call("read", json!({})).await.is("ok");
    gateway.stop().await;
    let simulate = async |rules: &str| setup.clone().policy(&policy_with(rules)).cli("simulate audit.jsonl").await.out;
    assert_has(simulate(RULE).await, "5 unchanged");
    assert_has(simulate("").await, "3 newly allowed");
    assert_has(simulate(&RULE.replace("write, plain", "read, plain")).await, "1 newly refused");
}
