//! Which messages a filter applies to, and how it shows in the audit log and the metrics.

use super::*;
use crate::support::mock::{body, event, notice, streams};

#[tokio::test]
async fn a_filter_applies_to_its_tools_and_callers_and_says_that_it_did() {
    let mock = Mock::start().await;
    mock.answers("tools/call", data_result(customer()));
    let gateway = Setup::new(&mock).open_policy(PRIVACY).start().await;
    let counted = async || gateway.metric(&["toolgate_filtered_total", "privacy"]).await;
    assert_eq!(counted().await, 0.0);
    for client in gateway.both().await {
        let answer = client.call("read", json!({})).await;
        assert_eq!(answer.said(), filtered_customer().to_string());
        assert_eq!(answer.result()["structuredContent"], filtered_customer());
        assert_eq!(answer.result()["_meta"]["toolgate/filtered"], json!(["privacy"]));
    }
    gateway.audited(json!({ "name": "read", "outcome": "ok", "filtered": ["privacy"] })).await;

    for (caller, tool) in [("alice", "plain"), ("rita", "read")] {
        let answer = gateway.client(caller).call(tool, json!({})).await;
        assert_eq!((&answer.result()["structuredContent"], answer.result().get("_meta")), (&customer(), None));
        assert_eq!(gateway.audited(json!({ "subject": caller, "name": tool })).await.get("filtered"), None);
    }
    mock.answers("tools/call", text_result("Nothing to hide."));
    assert_eq!(gateway.alice().call("read", json!({})).await.result().get("_meta"), None);
    assert_eq!(counted().await, 2.0);
}

#[tokio::test]
async fn a_filter_applies_where_its_condition_cannot_be_evaluated_and_closes_the_arguments() {
    let mock = Mock::start().await;
    mock.declares(&["table"]).answers("tools/call", text_result(EMAIL));
    let filter = r#"filters: [{ id: f, tools: [read], when: 'args.table != "public"', mask: { kinds: [email] } }]"#;
    let gateway = Setup::new(&mock).open_policy(filter).start().await;
    let said = async |arguments| gateway.alice().call("read", arguments).await.said().to_owned();
    assert_eq!(said(json!({ "table": "public" })).await, EMAIL);
    assert_eq!(said(json!({ "table": "staff" })).await, "[MASKED:email]");
    assert_eq!(said(json!({})).await, "[MASKED:email]");
    assert_has(said(json!({ "table": "public", "Table": "staff" })).await, "VALIDATION_ERROR");
}

#[tokio::test]
async fn a_monitor_changes_nothing_and_the_audit_line_says_what_it_would_have() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).open_policy(&format!("{PRIVACY}    mode: monitor\n")).start().await;
    let texts = [EMAIL, "ssn: 1", "Nothing to hide."];
    for text in texts {
        mock.answers("tools/call", text_result(text));
        let answer = gateway.alice().call("read", json!({})).await;
        assert_eq!((answer.said(), answer.result().get("_meta")), (text, None));
    }
    let lines = || Vec::from_iter(gateway.audit().into_iter().filter(|line| line["name"] == "read"));
    eventually("three lines", async || lines().len() == 3).await;
    let monitored = Value::from_iter(lines().iter().map(|line| line["monitored"].clone()));
    assert_eq!(monitored, json!([["privacy"], ["privacy"], null]));
    assert_eq!(gateway.metric(&["toolgate_monitor_hits_total", "privacy"]).await, 2.0);
}

#[tokio::test]
async fn a_replay_is_filtered_by_the_policy_in_force_then() {
    for store in STORES {
        let mock = Mock::start().await;
        mock.answers("tools/call", data_result(customer()));
        let setup = Setup::new(&mock).store(store).open_policy(PRIVACY);
        let gateway = setup.start().await;
        let shown = async |outcome| {
            gateway.alice().write("k", json!({})).await.is(outcome).result()["structuredContent"].clone()
        };
        assert_eq!(shown("ok").await, filtered_customer());
        assert_eq!(shown("replayed").await, filtered_customer());
        setup.open_policy("filters: [{ id: other, tools: [write], remove: [id, contact, notes] }]");
        gateway.reload().await;
        assert_eq!(shown("replayed").await, json!({ "ssn": SSN }));
        assert_eq!(mock.calls(), 1);
    }
}

#[tokio::test]
async fn a_filter_that_is_added_while_a_call_runs_applies_to_its_result() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let gateway = setup.start().await;
    let alice = gateway.alice();
    let (answer, ()) = tokio::join!(alice.call("read", json!({ "hold": true })), async {
        mock.awaits("tools/call", 1).await;
        setup.open_policy("filters: [{ id: f, tools: [read], mask: { patterns: [run] } }]");
        gateway.reload().await;
        mock.release();
    });
    assert_eq!(answer.said(), "[MASKED] 1");
}

#[tokio::test]
async fn a_filter_on_a_resource_follows_its_contents_into_a_tools_result() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).open_policy(PRIVACY).start().await;
    for (uri, expected) in [("crm://1", "[MASKED:email]"), ("CRM://a/../1", "[MASKED:email]"), ("docs://1", EMAIL)] {
        mock.answers(
            "tools/call",
            json!({ "content": [{ "type": "resource", "resource": { "uri": uri, "text": EMAIL } }] }),
        );
        assert_eq!(gateway.alice().call("plain", json!({})).await.result()["content"][0]["resource"]["text"], expected);
    }
}

#[tokio::test]
async fn nothing_is_suggested_for_an_argument_that_has_a_fields_name() {
    let mock = Mock::start().await;
    mock.answers("completion/complete", json!({ "completion": { "values": [SSN], "total": 1 } }));
    let gateway = Setup::new(&mock).open_policy(PRIVACY).start().await;
    for (argument, expected) in [("SSN", json!([])), ("topic", json!([SSN]))] {
        let params =
            json!({ "ref": { "type": "ref/prompt", "name": "p" }, "argument": { "name": argument, "value": "" } });
        assert_eq!(
            gateway.alice().request("completion/complete", params).await.result()["completion"]["values"],
            expected
        );
    }
}

#[tokio::test]
async fn a_calls_own_notifications_get_its_filters_and_are_dropped_if_they_cannot_be_filtered() {
    let mock = Mock::start().await;
    mock.on("tools/call", |seen| {
        let log = |data| notice("message", json!({ "level": "error", "data": data }));
        body("text/event-stream", [log("ssn=1"), log(EMAIL), event(seen.reply(text_result("Done.")))].concat())
    });
    let gateway = Setup::new(&mock).open_policy(PRIVACY).start().await;
    for (tool, expected) in [("read", json!(["[MASKED:email]"])), ("plain", json!(["ssn=1", EMAIL]))] {
        let params = json!({ "name": tool, "_meta": { "io.modelcontextprotocol/logLevel": "debug" } });
        let answer = gateway.alice().request("tools/call", params).await;
        assert_eq!(Value::from_iter(answer.is("ok").events.iter().map(|it| it["params"]["data"].clone())), expected);
    }
    gateway.audited(json!({ "name": "read", "filtered": ["privacy"] })).await;
}

#[tokio::test]
async fn a_log_message_that_could_be_any_calls_gets_every_filter() {
    let mock = Mock::start().await;
    let mut opened = streams(&mock, "GET");
    let gateway = Setup::new(&mock).open_policy(PRIVACY).start().await;
    let mut events = gateway.alice().initialize().await.listen(&[]).await;
    let (_, server) = opened.recv().await.unwrap();
    server.send(notice("message", json!({ "level": "error", "data": customer() }))).unwrap();
    assert_eq!(events.next_of("notifications/message").await["params"]["data"], filtered_customer());

    let filter = "filters: [{ id: f, tools: [write], mask: { kinds: [email] } }]";
    let gateway = Setup::of(json!({ "command": node("stdio-server.js") })).open_policy(filter).start().await;
    let answer = gateway.alice().initialize().await.call("read", json!({ "log": EMAIL, "tag": EMAIL })).await;
    assert_eq!(answer.events[0]["params"]["data"], "[MASKED:email]");
    assert_has(answer.said(), EMAIL);
}

#[tokio::test]
async fn a_handshake_servers_question_is_masked() {
    let mock = Mock::start().await;
    let mut opened = streams(&mock, "tools/call");
    let gateway = Setup::new(&mock).open_policy(PRIVACY).start().await;
    let client = gateway.alice().interactive().initialize().await;
    let message = client.message("tools/call", json!({ "name": "read" }));
    let (mut events, _server) = tokio::join!(client.open(&message), async {
        let (_, server) = opened.recv().await.unwrap();
        let params = json!({ "message": format!("Write to {EMAIL}?") });
        server
            .send(event(json!({ "jsonrpc": "2.0", "id": 1, "method": "elicitation/create", "params": params })))
            .unwrap();
        server
    });
    assert_eq!(events.next_of("elicitation/create").await["params"]["message"], "Write to [MASKED:email]?");
}

#[tokio::test]
async fn a_filter_can_name_one_operation_of_a_tool() {
    let mock = Mock::start().await;
    let input = json!({ "type": "object", "properties": { "action": { "enum": ["get", "count"] } } });
    let output = json!({ "type": "object", "required": ["id", "notes"] });
    mock.lists(json!([{ "name": "crm", "inputSchema": input, "outputSchema": output }]));
    mock.answers("tools/call", data_result(customer()));
    let policy = "  crm: { operation: action }\nfilters: [{ id: f, tools: ['crm#get'], remove: [notes] }]";
    let gateway = Setup::new(&mock).open_policy(policy).start().await;
    assert_eq!(gateway.alice().tools().await[0]["outputSchema"]["required"], json!(["id"]));
    for (action, has_notes) in [("get", false), ("count", true)] {
        let answer = gateway.alice().call("crm", json!({ "action": action })).await;
        assert_eq!(answer.is("ok").text.contains("notes"), has_notes);
    }
}
