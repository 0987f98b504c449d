//! The audit log.

use crate::support::*;

#[tokio::test]
async fn each_request_gets_one_line_whatever_becomes_of_it() {
    let mock = Mock::start().await;
    let mut gateway = Setup::new(&mock).start().await;
    gateway.alice().call("read", json!({ "private": 1 })).await;
    gateway.alice().call("plain", json!({ "is_error": true })).await;
    let refused = gateway.alice().call("write", json!({})).await;
    for _ in 0..2 {
        gateway.alice().write("k", json!({})).await;
    }
    gateway.client("").speaking(HANDSHAKE).call("a\n\u{1b}[2J", json!({})).await;
    gateway.alice().raw("{").await;
    gateway.stop().await;
    let lines = Value::from(gateway.audit());
    assert_eq!(
        each(&lines, "outcome"),
        ["ok", "tool_error", "VALIDATION_ERROR", "ok", "replayed", "UNAUTHENTICATED", "PARSE_ERROR"]
    );
    let fields =
        "time request_id issuer subject upstream method name outcome rule policy duration_ms address chain seq prev";
    assert_eq!(Vec::from_iter(lines[0].as_object().unwrap().keys().cloned()).join(" "), fields);
    assert_eq!(
        ["issuer", "subject", "upstream", "name", "rule"].map(|key| &lines[0][key]),
        ["api-key", "alice", "up", "read", "all"]
    );
    assert_eq!((&lines[2]["request_id"], &lines[5]["name"]), (&refused.refusal()["requestId"], &json!("a\n\u{1b}[2J")));
}

#[tokio::test]
async fn arguments_and_claims_are_opt_in_and_masked_and_the_default_is_standard_output() {
    let mock = Mock::start().await;
    let audit = json!({ "file": null, "arguments": true, "claims": true, "mask": ["*card*", "tenant"] });
    let mut gateway = Setup::new(&mock).config(json!({ "audit": audit })).start().await;
    gateway.alice().call("read", json!({ "n": 1, "pay": [{ "CardNumber": "4111" }] })).await;
    gateway.stop().await;
    let line: Value = serde_json::from_str(&gateway.setup.read("stdout")).unwrap();
    assert_eq!(line["arguments"], json!({ "n": 1, "pay": [{ "CardNumber": "[masked]" }] }));
    assert_eq!(line["claims"], json!({ "tenant": "[masked]", "team": "blue" }));
}

#[tokio::test]
async fn logrotate_loses_no_line_in_either_of_its_modes() {
    for mode in ["create", "copytruncate"] {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).start().await;
        let [log, config, state] =
            ["audit.jsonl", "rotate.conf", "state"].map(|name| gateway.setup.path(name).display().to_string());
        gateway.setup.write("rotate.conf", &format!("{log} {{\nrotate 1\n{mode}\n}}\n"));
        for name in ["read", "plain"] {
            gateway.alice().call(name, json!({})).await;
            gateway.audited(json!({ "name": name })).await;
            run(&[tool("logrotate").display().to_string()], &["--force", "--state", &state, &config]).await;
            assert_eq!(serde_json::from_str::<Value>(&gateway.setup.read("audit.jsonl.1")).unwrap()["name"], name);
        }
    }
}

#[tokio::test]
async fn while_the_log_cannot_be_written_calls_are_refused_unless_the_operator_chose_otherwise() {
    for (on_failure, outcome, calls) in [("refuse", "OVERLOADED", 0), ("continue", "ok", 1)] {
        let (mock, redis) = (Mock::start().await, Redis::start(""));
        let setup = Setup::new(&mock)
            .redis(&redis)
            .config(json!({ "audit": { "on_failure": on_failure } }))
            .prelude("trap '' XFSZ");
        let gateway = setup.start().await;
        gateway.limit_files(Some(10));
        gateway.alice().tools().await;
        eventually("the failure", async || gateway.metric(&["toolgate_audit_failing"]).await == 1.0).await;
        gateway.alice().call("read", json!({})).await.is(outcome);
        assert_eq!(mock.calls(), calls);
        gateway.limit_files(None);
        gateway.audited(json!({ "name": "read", "outcome": outcome })).await;
        assert_eq!(gateway.audit().len(), 2);
    }
}

#[tokio::test]
async fn a_log_that_nobody_reads_counts_as_failing() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "audit": { "file": null, "arguments": true } }));
    let gateway = setup.prelude("mkfifo pipe; exec 1<>pipe").start().await;
    // The first line fits in the pipe, and the second does not.
    for _ in 0..2 {
        gateway.alice().call("read", json!({ "text": "x".repeat(50_000) })).await.is("ok");
    }
    eventually("the failure", async || gateway.metric(&["toolgate_audit_failing"]).await == 1.0).await;
    gateway.alice().call("read", json!({})).await.is("OVERLOADED");
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn a_line_names_the_client_as_declared_in_both_generations() {
    let mock = Mock::start().await;
    let mut gateway = Setup::new(&mock).start().await;
    let declared = json!({ "name": "test", "version": "1" });
    gateway.alice().request("tools/list", json!({ "_meta": { "io.modelcontextprotocol/clientInfo": declared } })).await;
    let session = gateway.alice().initialize().await;
    session.call("read", json!({})).await.is("ok");
    session.verb("DELETE").await;
    gateway.alice().call("read", json!({})).await.is("ok");
    gateway.stop().await;
    let clients = Vec::from_iter(gateway.audit().iter().map(|line| line.get("client").cloned()));
    assert_eq!(clients, [vec![Some(declared); 5], vec![None]].concat());
}

#[tokio::test]
async fn x_forwarded_for_counts_only_from_a_trusted_proxy() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.client("").header("x-forwarded-for", "198.51.100.1, 192.0.2.7");
    client.call("direct", json!({})).await;
    let setup = gateway.setup.clone().config(json!({ "trusted_proxies": ["127.0.0.0/8"] }));
    gateway.reload().await;
    client.call("proxied", json!({})).await;
    assert_eq!(gateway.audited(json!({ "name": "direct" })).await["address"], "127.0.0.1");
    assert_eq!(gateway.audited(json!({ "name": "proxied" })).await["address"], "192.0.2.7");
    let ran = setup.config(json!({ "trusted_proxies": ["proxy.example.com"] })).cli("check").await;
    assert_eq!(ran.status, 1);
    assert_has(ran.out, "must be an IP address, or a range");
}

#[tokio::test]
async fn a_reload_has_a_line_and_its_digest_is_that_of_check_the_log_and_later_calls() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    let digest =
        async |setup: &Setup| setup.cli("check --json").await.json()["policies"]["up"].as_str().unwrap().to_owned();
    let before = digest(&gateway.setup).await;
    gateway.logs_line_with(&["the policies are loaded", &before]).await;

    let after = digest(&gateway.setup.clone().tool("read: { effect: read }")).await;
    assert_ne!(before, after);
    gateway.audited(json!({ "event": "reload", "outcome": "ok", "policies": { "up": after } })).await;
    gateway.logs_line_with(&["reloaded", &after]).await;
    gateway.alice().call("read", json!({})).await;
    gateway.audited(json!({ "name": "read", "policy": after })).await;

    gateway.setup.clone().policy("rules: 1");
    gateway.audited(json!({ "event": "reload", "outcome": "RELOAD_REFUSED", "policies": { "up": after } })).await;
}
