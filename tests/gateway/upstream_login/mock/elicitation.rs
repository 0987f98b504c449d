//! A client that has declared URL elicitation is asked to open the link, and its call goes on.

use super::*;
use crate::support::questions::{next_round, response_to};

/// Alice, once in each protocol generation.
async fn clients_that_open_links(gateway: &Gateway) -> [Client; 2] {
    let alice = gateway.alice().capable(json!({ "elicitation": { "form": {}, "url": {} } }));
    [alice.clone(), alice.initialize().await]
}

#[track_caller]
fn assert_is_the_link(question: &Value) {
    let params = &question["params"];
    assert_eq!((&params["mode"], &params["url"]), (&json!("url"), &json!(format!("{PUBLIC_URL}{CONNECT}"))));
    assert_has(&params["message"], "up");
}

#[tokio::test]
async fn a_stateless_call_goes_on_once_the_person_has_connected_at_any_replica() {
    let hosted = Hosted::start().await;
    let setup = hosted.setup().store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    let [alice, _] = clients_that_open_links(&first).await;
    let call = json!({ "name": "write", "arguments": { "idempotencyKey": "k" } });
    let asked = alice.request("tools/call", call.clone()).await;
    let questions = asked.is("input_required").result()["inputRequests"].as_object().unwrap();
    assert_is_the_link(questions.values().next().unwrap());
    let accepted = next_round(&call, &asked, "accept");
    first.client("bob").request("tools/call", accepted.clone()).await.is("-32602");

    let connect = async {
        sleep(300).await;
        hosted.connect(&second, "alice").await;
    };
    tokio::join!(alice.request("tools/call", accepted), connect).0.is("ok");
    let sent = hosted.server.last_call();
    assert_eq!((sent.number, sent.params().get("inputResponses"), sent.params().get("requestState")), (1, None, None));
}

#[tokio::test]
async fn a_call_in_a_session_goes_on_once_the_person_has_connected() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let [_, alice] = clients_that_open_links(&gateway).await;
    let mut events = alice.open(&alice.message("tools/call", json!({ "name": "read" }))).await;
    let question = events.next_of("elicitation/create").await;
    assert_is_the_link(&question);
    assert!(question["params"]["elicitationId"].is_string());
    alice.post(&response_to(&question, "accept")).await.with_status(202);
    hosted.connect(&gateway, "alice").await;
    events.end().await.is("ok");
    assert_eq!(hosted.server.calls(), 1);
}

#[tokio::test]
async fn a_write_that_lacks_a_scope_waits_for_the_next_login() {
    let hosted = Hosted::start().await;
    hosted.demand_write_scope();
    let gateway = hosted.setup().start().await;
    let browser = hosted.connect(&gateway, "alice").await;
    let [alice, _] = clients_that_open_links(&gateway).await;
    let call = json!({ "name": "write", "arguments": { "idempotencyKey": "k" } });
    let accepted = next_round(&call, &alice.request("tools/call", call.clone()).await, "accept");
    let connect = async {
        sleep(300).await;
        hosted.connect_in(&browser, "alice").await;
    };
    tokio::join!(alice.request("tools/call", accepted), connect).0.is("ok");
    assert_eq!(hosted.server.calls(), 2);
}

#[tokio::test]
async fn a_call_that_waits_for_a_login_does_not_hold_up_a_shutdown() {
    let hosted = Hosted::start().await;
    let mut gateway = hosted.setup().start().await;
    let [_, alice] = clients_that_open_links(&gateway).await;
    let mut events = alice.open(&alice.message("tools/call", json!({ "name": "read" }))).await;
    alice.post(&response_to(&events.next_of("elicitation/create").await, "accept")).await;
    gateway.stop().await;
    events.end().await.is("OVERLOADED");
}

#[tokio::test]
async fn a_person_who_declines_or_cancels_is_asked_once() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    for client in clients_that_open_links(&gateway).await {
        for action in ["decline", "cancel"] {
            let dialogue = client.answering(action, "tools/call", json!({ "name": "read" })).await;
            assert_has(dialogue.answer.is("LOGIN_REQUIRED").said(), CONNECT);
            assert_eq!(dialogue.questions.len(), 1);
        }
    }
    assert_eq!(hosted.server.calls(), 0);
}

#[tokio::test]
async fn a_yes_to_the_link_does_not_confirm_the_call() {
    for generation in 0..2 {
        let hosted = Hosted::start().await;
        let policy = "rules:
  - { id: all, allow: { tools: ['*'] }, to: anyone }
  - { id: sure, confirm: { tools: [plain], with: user } }";
        let gateway = hosted.setup().policy(policy).start().await;
        let alice = &clients_that_open_links(&gateway).await[generation];
        let call = json!({ "name": "plain" });
        if alice.revision == STATELESS {
            let asked = alice.request("tools/call", call.clone()).await;
            hosted.connect(&gateway, "alice").await;
            let asked = alice.request("tools/call", next_round(&call, &asked, "accept")).await;
            assert_eq!(hosted.server.calls(), 0);
            alice.request("tools/call", next_round(&call, &asked, "accept")).await.is("ok");
        } else {
            let mut events = alice.open(&alice.message("tools/call", call)).await;
            let link = events.next_of("elicitation/create").await;
            hosted.connect(&gateway, "alice").await;
            alice.post(&response_to(&link, "accept")).await;
            let confirmation = events.next_of("elicitation/create").await;
            assert_eq!(hosted.server.calls(), 0);
            alice.post(&response_to(&confirmation, "accept")).await;
            events.end().await.is("ok");
        }
    }
}

#[tokio::test]
async fn a_caller_who_is_blocked_while_the_call_waits_is_refused() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let [_, alice] = clients_that_open_links(&gateway).await;
    let mut events = alice.open(&alice.message("tools/call", json!({ "name": "read" }))).await;
    let question = events.next_of("elicitation/create").await;
    hosted.connect(&gateway, "alice").await;
    gateway.api("console-operator").post("/callers/block", json!({ "subject": "alice" })).await.with_status(200);
    alice.post(&response_to(&question, "accept")).await;
    assert_ne!(events.end().await.outcome(), "ok");
    assert_eq!(hosted.server.calls(), 0);
}

#[tokio::test]
async fn a_caller_is_not_asked_to_connect_the_gateways_account() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup_with(json!({ "by": "gateway" })).start().await;
    for client in clients_that_open_links(&gateway).await {
        let dialogue = client.answering("decline", "tools/call", json!({ "name": "read" })).await;
        dialogue.answer.is("LOGIN_REQUIRED");
        assert_eq!(dialogue.questions.len(), 0);
    }
}

#[tokio::test]
async fn the_official_typescript_clients_are_asked_and_their_call_goes_on() {
    for major in ["1", "2"] {
        let hosted = Hosted::start().await;
        let gateway = hosted.setup().start().await;
        let (script, link_file) = (node("link-client.js"), hosted.setup.path("link"));
        let arguments = [major, &gateway.url(), "alice", link_file.to_str().unwrap()];
        let person = async {
            eventually("the link", async || hosted.setup.read("link") == format!("{PUBLIC_URL}{CONNECT}")).await;
            hosted.connect(&gateway, "alice").await;
        };
        assert_has(tokio::join!(run(&script, &arguments), person).0, "run 1");
        assert_eq!(account_of(&hosted.server.last_call()), "alice");
    }
}
