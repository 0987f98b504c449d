//! What a caller can get into the audit log and other output.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

const SECRET: &str = "canary/<a>&'b\"+c=";

fn with_secret(mock: &Mock, value: &str) -> Setup {
    Setup::new(mock).config(json!({ "secrets": { "key": { "env": "KEY" } } })).env("KEY", value)
}

#[tokio::test]
async fn a_secret_in_a_name_reaches_neither_the_audit_log_nor_a_trace() {
    let (mock, receiver) = (Mock::start().await, Mock::start().await);
    let setup = with_secret(&mock, SECRET).env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &receiver.url);
    let mut gateway = setup.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json").start().await;
    let alice = gateway.alice().initialize().await;
    let encoded = utf8_percent_encode(SECRET, NON_ALPHANUMERIC);
    // The longer URIs are cut in the middle of the secret: one in the trace, and one in the audit line.
    for padding in [1, 180, 1980] {
        alice.request("resources/read", json!({ "uri": format!("x://{}?key={encoded}", "a".repeat(padding)) })).await;
    }
    for client in [&alice, &alice.header("authorization", "")] {
        client.call(SECRET, json!({})).await;
        client.request("prompts/get", json!({ "name": SECRET })).await;
        client.request(SECRET, json!({})).await;
    }
    // The client's name is cut in the middle of the secret too.
    let client = json!({ "name": format!("agent {}{SECRET}", "a".repeat(48)), "version": SECRET });
    gateway.alice().request("tools/list", json!({ "_meta": { "io.modelcontextprotocol/clientInfo": client } })).await;
    let name = format!("agent {}[REDACTED]…", "a".repeat(48));
    gateway.audited(json!({ "client": { "name": name, "version": "[REDACTED]" } })).await;
    gateway.audited(json!({ "name": "x://a?key=[REDACTED]" })).await;
    gateway.stop().await;
    let traces: String = receiver.seen("POST").into_iter().map(|seen| seen.text).collect();
    for text in [gateway.setup.read("audit.jsonl"), traces] {
        assert_has(&text, "[REDACTED]");
        assert!(!text.contains("canary"), "{text}");
    }
}

#[tokio::test]
async fn simulate_does_not_decide_on_a_name_that_was_redacted() {
    let mock = Mock::start().await;
    let rules = "rules: [{ id: one, allow: { resources: ['x://a/canary-key'] }, to: anyone }]";
    mock.answers("resources/read", json!({ "contents": [] }));
    let mut gateway = with_secret(&mock, "canary-key").policy(rules).start().await;
    gateway.alice().request("resources/read", json!({ "uri": "x://a/canary-key" })).await.is("ok");
    gateway.stop().await;
    let changed = gateway.setup.clone().policy(&rules.replace("id: one", "id: two"));
    assert_has(changed.cli("simulate audit.jsonl").await.out, "redacts the name");
}

const BUDGET_BY_ARGUMENT: &str = "budgets: [{ id: b, tools: [plain], by: args.account, max: 1, per: 1h }]";

#[tokio::test]
async fn a_secret_in_a_budgets_by_is_not_stored_or_shown() {
    for store in STORES {
        let mock = Mock::start().await;
        mock.declares(&["account"]);
        let secrets = json!({ "secrets": { "own": { "dir": "keys", "by": "caller.subject" } } });
        let setup = with_secret(&mock, SECRET).store(store).config(secrets).open_policy(BUDGET_BY_ARGUMENT);
        setup.write("keys/alice", "canary-of-alice");
        let mut gateway = setup.start().await;
        for outcome in ["ok", "BUDGET_EXCEEDED"] {
            for account in [SECRET, "canary-of-alice", &format!("{}{SECRET}", "a".repeat(190))] {
                gateway.alice().call("plain", json!({ "account": account })).await.is(outcome);
            }
        }
        let shown = setup.cli("budgets show").await.out;
        assert_eq!(shown.matches("[REDACTED]").count(), 3, "{shown}");
        assert_eq!(setup.cli("budgets reset up b --all").await.status, 0);
        gateway.stop().await;
        for text in [shown, setup.read("audit.jsonl"), setup.read("toolgate.db")] {
            assert!(!text.contains("canary"));
        }
    }
}

#[tokio::test]
async fn a_holder_that_was_stored_before_it_was_a_secret_is_not_shown() {
    let mock = Mock::start().await;
    mock.declares(&["account"]);
    let setup = Setup::new(&mock).open_policy(BUDGET_BY_ARGUMENT);
    let gateway = setup.start().await;
    gateway.alice().call("plain", json!({ "account": SECRET })).await.is("ok");
    setup.write("key", SECRET);
    let setup = setup.config(json!({ "secrets": { "key": { "file": "key" } } }));
    assert_eq!(setup.cli("budgets show --json").await.json()[0]["holder"], "[REDACTED]");
}

#[tokio::test]
async fn control_and_invisible_characters_are_escaped_in_the_audit_log() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).config(json!({ "audit": { "arguments": true } })).start().await;
    let text = "é\u{7f}\u{85}\u{9b}2J\u{200b}\u{2028}\u{202e}\u{2066}\u{feff}\u{e0041}\\\"";
    gateway.alice().initialize().await.call(text, json!({ text: [text] })).await;
    gateway.audited(json!({ "name": text, "arguments": { text: [text] } })).await;
    let log = gateway.setup.read("audit.jsonl");
    assert!(log.chars().all(|character| matches!(character, ' '..='~' | '\n' | 'é')), "{log:?}");
    assert_has(log, r"é\u007f\u0085\u009b2J");
}

#[tokio::test]
async fn an_html_escaped_secret_is_redacted() {
    let mock = Mock::start().await;
    let gateway = with_secret(&mock, SECRET).start().await;
    let numbered = String::from_iter(SECRET.chars().map(|character| format!("&#{};", u32::from(character))));
    for spelling in [
        "canary/&lt;a&gt;&amp;&#x27;b&quot;+c=",
        "canary/&lt;a&gt;&amp;&#39;b&#34;&#43;c=",
        "canary&#x2F;&lt;a&gt;&amp;&#039;b&quot;+c&#x3D;",
        "canary&sol;&lt;a&gt;&amp;&apos;b&quot;&plus;c&equals;",
        "canary/&amp;lt;a&amp;gt;&amp;amp;&amp;#39;b&amp;quot;+c=",
        r"canary/\u0026lt;a\u0026gt;\u0026amp;\u0026#39;b\u0026#34;+c=",
        r"canary\/&lt;a&gt;&amp;'b\&quot;+c=",
        "canary%2F%26lt%3Ba%26gt%3B%26amp%3B%26%2339%3Bb%26quot%3B%2Bc%3D",
        &numbered,
    ] {
        let text = format!("&lt;{spelling}&gt; &#");
        mock.on("tools/call", move |seen| seen.says(&text));
        assert_eq!(gateway.alice().call("read", json!({})).await.said(), "&lt;[REDACTED]&gt; &#", "{spelling}");
    }
}

#[tokio::test]
async fn a_long_client_name_keeps_its_beginning_and_no_part_of_a_secret() {
    let mock = Mock::start().await;
    let gateway = with_secret(&mock, SECRET).start().await;
    let long = "io.github.example-company/very-long-agent-name-for-refund-processing-v2";
    let encoded = utf8_percent_encode(SECRET, NON_ALPHANUMERIC);
    for (name, logged) in [
        (long.to_owned(), format!("{}…", &long[..59])),
        (format!("{}{SECRET}", "x".repeat(59)), format!("{}…", "x".repeat(59))),
        (format!("{}{encoded}", "y".repeat(53)), format!("{}[REDACTED]…", "y".repeat(53))),
        ("without a version".to_owned(), "without a version".to_owned()),
    ] {
        let meta = json!({ "io.modelcontextprotocol/clientInfo": { "name": name } });
        gateway.alice().request("tools/call", json!({ "name": "read", "arguments": {}, "_meta": meta })).await.is("ok");
        gateway.audited(json!({ "client": { "name": logged } })).await;
    }
    // A server is entitled to a version.
    assert_has(&mock.seen("tools/call")[3].text, r#"{"name":"toolgate","version":"#);
}
