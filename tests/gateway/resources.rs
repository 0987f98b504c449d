//! Resources, prompts, completions, logging and change notices.

use crate::support::mock::{body, event, notice, streams};
use crate::support::*;

const POLICY: &str = r#"
rules:
  - { id: help, allow: { tools: [read], resources: ["x://help/*"], prompts: [greet] }, to: anyone }
  - { id: no-drafts, deny: { resources: ["x://help/draft*"] } }
  - { id: polite, require: { prompts: [greet] }, when: 'args.tone == "polite"' }
"#;

async fn start() -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).policy(POLICY).start().await;
    (mock, gateway)
}

fn named(key: &str, names: &[&str]) -> Value {
    names.iter().map(|name| json!({ key: name })).collect()
}

#[tokio::test]
async fn lists_and_returned_contents_hold_only_what_may_be_read() {
    let (mock, gateway) = start().await;
    let uris = ["x://help/a", "x://help/draft", "x://help/../secret", "x://secret"];
    let cases = [
        ("resources/list", "resources", "uri", &uris[..]),
        ("resources/read", "contents", "uri", &uris),
        ("resources/templates/list", "resourceTemplates", "uriTemplate", &["x://help/{page}", "x://{anything}"]),
        ("prompts/list", "prompts", "name", &["greet", "leak"]),
    ];
    for client in gateway.both().await {
        for (method, list, key, names) in cases {
            mock.answers(method, json!({ list: named(key, names) }));
            let params = if list == "contents" { json!({ "uri": uris[0] }) } else { json!({}) };
            assert_eq!(each(&client.request(method, params).await.result()[list], key), names[..1]);
        }
    }
}

#[tokio::test]
async fn no_spelling_of_a_uri_gets_round_a_rule() {
    let (mock, gateway) = start().await;
    let session = gateway.alice().initialize().await;
    let before = mock.seen("").len();
    for uri in [
        "x://secret",
        "x://help/../secret",
        "x://help/%2e%2e/secret",
        "x://help/%252E%252E%2Fsecret",
        "x://help/%64raft",
    ] {
        for method in ["resources/read", "resources/subscribe"] {
            session.request(method, json!({ "uri": uri })).await.with_status(200).is("FORBIDDEN");
        }
        session
            .request("completion/complete", json!({ "ref": { "type": "ref/resource", "uri": uri } }))
            .await
            .is("FORBIDDEN");
    }
    assert_eq!(mock.seen("").len(), before);
}

#[tokio::test]
async fn prompts_and_completions_obey_the_rules() {
    let (mock, gateway) = start().await;
    mock.answers("prompts/get", json!({ "messages": [] }));
    mock.answers("completion/complete", json!({ "completion": { "values": ["a", "draft", "../secret"], "total": 3 } }));
    let alice = gateway.alice();
    let get =
        async |name, arguments| alice.request("prompts/get", json!({ "name": name, "arguments": arguments })).await;
    get("leak", json!({})).await.is("FORBIDDEN");
    get("greet", json!({ "tone": "rude" })).await.is("FORBIDDEN");
    get("greet", json!({ "tone": "polite", "Tone": "rude" })).await.is("-32602");
    alice
        .request("completion/complete", json!({ "ref": { "type": "ref/prompt", "name": "leak" } }))
        .await
        .is("FORBIDDEN");
    assert!(mock.seen("").is_empty());
    get("greet", json!({ "tone": "polite" })).await.is("ok");
    let asked = json!({ "ref": { "type": "ref/resource", "uri": "x://help/{page}" }, "argument": { "name": "page", "value": "" } });
    assert_eq!(alice.request("completion/complete", asked).await.result()["completion"], json!({ "values": ["a"] }));
}

#[tokio::test]
async fn only_updates_that_were_subscribed_to_and_may_be_read_arrive() {
    let (mock, gateway) = start().await;
    let [stateless, session] = gateway.both().await;
    session.request("resources/subscribe", json!({ "uri": "x://help/d" })).await.is("ok");
    for (client, method) in [(stateless, "subscriptions/listen"), (session, "GET")] {
        let mut opened = streams(&mock, method);
        let (mut events, _upstream) = tokio::join!(client.listen(&["x://help/d", "x://secret"]), async {
            let (seen, upstream) = opened.recv().await.unwrap();
            assert!(!seen.text.contains("secret"));
            for uri in ["x://secret", "x://help/other", "x://help/draft", "x://help/d"] {
                upstream.send(notice("resources/updated", json!({ "uri": uri }))).unwrap();
            }
            upstream.send(notice("tools/list_changed", json!({}))).unwrap();
            upstream
        });
        assert_eq!(events.next_of("notifications/resources/updated").await["params"]["uri"], "x://help/d");
        assert_eq!(events.next().await.unwrap()["method"], "notifications/tools/list_changed");
    }
}

#[tokio::test]
async fn log_messages_arrive_from_the_level_that_was_asked_for() {
    let (mock, gateway) = start().await;
    mock.on("tools/call", |seen| {
        let logs = ["info", "error"].map(|level| notice("message", json!({ "level": level, "data": level })));
        body("text/event-stream", logs.concat() + &event(seen.reply(json!({ "content": [] }))))
    });
    let [stateless, session] = gateway.both().await;
    assert!(stateless.call("read", json!({})).await.events.is_empty());
    session.request("logging/setLevel", json!({ "level": "warning" })).await.is("ok");
    for client in [stateless, session] {
        let params = json!({ "name": "read", "_meta": { "io.modelcontextprotocol/logLevel": "warning" } });
        let events = client.request("tools/call", params).await.events;
        assert_eq!(Vec::from_iter(events.iter().map(|event| &event["params"]["data"])), ["error"]);
    }
}

#[tokio::test]
async fn a_completion_cannot_multiply_its_input() {
    let (mock, gateway) = start().await;
    mock.answers("completion/complete", json!({ "completion": { "values": ["a"] } }));
    let reference = json!({ "type": "ref/resource", "uri": format!("x://help/{}", "{a}".repeat(1000)) });
    let asked = json!({ "ref": reference, "context": { "arguments": { "a": "x".repeat(1000) } } });
    assert_eq!(gateway.alice().request("completion/complete", asked).await.result()["completion"]["values"], json!([]));
}

#[tokio::test]
async fn a_default_port_a_final_dot_or_an_escape_does_not_get_round_a_deny() {
    let mock = Mock::start().await;
    mock.answers("resources/read", json!({ "contents": [] }));
    let policy = r#"
rules:
  - { id: all, allow: { resources: ["*"] }, to: anyone }
  - { id: hr, deny: { resources: ["https://docs.example.com/hr/*", "file:///data/hr/*"] } }
  - { id: keys, deny: { resources: ["*"] }, when: 'tool.endsWith(".pem")' }
"#;
    let gateway = Setup::new(&mock).policy(policy).start().await;
    for (uri, outcome) in [
        ("https://docs.example.com:443/hr/a", "FORBIDDEN"),
        ("https://docs.example.com:0443/hr/a", "FORBIDDEN"),
        ("https://docs.example.com./hr/a", "FORBIDDEN"),
        ("https://user@docs.example.com/hr/a", "FORBIDDEN"),
        ("https:///docs.example.com/hr/a", "FORBIDDEN"),
        ("https:docs.example.com/hr/a", "FORBIDDEN"),
        ("https:/docs.example.com/hr/a", "FORBIDDEN"),
        ("file:data/hr/a", "FORBIDDEN"),
        ("file:///k%2epem", "FORBIDDEN"),
        ("https://docs.example.com:443/it/a", "ok"),
    ] {
        assert_eq!(gateway.alice().request("resources/read", json!({ "uri": uri })).await.outcome(), outcome, "{uri}");
    }
}

#[tokio::test]
async fn suggestions_are_filtered_for_every_form_of_variable() {
    let (mock, gateway) = start().await;
    mock.answers("completion/complete", json!({ "completion": { "values": ["a", "draft"] } }));
    for (template, name, shown) in [
        ("x://help/{file.path}", "file.path", json!(["a"])),
        ("x://help/{p:99}", "p", json!(["a"])),
        ("x://help/{p:2}", "p", json!(["a"])),
        ("x://help/{+p*}", "p", json!(["a"])),
        ("x://help/{p}", "another", json!([])),
    ] {
        let asked =
            json!({ "ref": { "type": "ref/resource", "uri": template }, "argument": { "name": name, "value": "" } });
        let answer = gateway.alice().request("completion/complete", asked).await;
        assert_eq!(answer.result()["completion"]["values"], shown, "{template}");
    }
}

#[tokio::test]
async fn suggestions_for_a_prompt_obey_its_condition_on_arguments() {
    let (mock, gateway) = start().await;
    mock.answers("completion/complete", json!({ "completion": { "values": ["polite", "rude"] } }));
    for (name, known, shown) in [
        ("tone", json!({}), json!(["polite"])),
        ("topic", json!({ "tone": "polite" }), json!(["polite", "rude"])),
        ("topic", json!({ "tone": "rude" }), json!([])),
        ("topic", json!({ "tone": "polite", "Tone": "rude" }), json!([])),
        ("topic", json!({}), json!([])),
    ] {
        let reference = json!({ "type": "ref/prompt", "name": "greet" });
        let asked =
            json!({ "ref": reference, "argument": { "name": name, "value": "" }, "context": { "arguments": known } });
        let answer = gateway.alice().request("completion/complete", asked).await;
        assert_eq!(answer.result()["completion"]["values"], shown, "{name} with {known}");
    }
}
