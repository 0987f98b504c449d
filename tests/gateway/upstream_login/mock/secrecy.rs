//! No token, code or client secret is shown to a client, logged or stored in the clear.

use super::*;
use crate::support::mock::{body, event, notice, streams};

/// Answers with the request's access token, in the way that the argument `answer` names.
fn echo(seen: Seen) -> Response {
    let token = token_of(&seen);
    let error = json!({ "jsonrpc": "2.0", "id": seen.body["id"], "error": { "code": -32000, "message": token } });
    match seen.arguments()["answer"].as_str().unwrap_or_default() {
        "error" => json_response(200, &error),
        "event" => body("text/event-stream", event(seen.reply(json!({ "content": [], "_meta": { "sent": token } })))),
        "garbage" => with_status(body("text/plain", token.to_owned()), 400),
        "scope" => {
            with(status(403), "www-authenticate", &format!(r#"Bearer error="insufficient_scope", scope="{token}""#))
        }
        _ => seen.says(token),
    }
}

#[track_caller]
fn assert_no_secret(text: &str) {
    let context =
        |at: usize| String::from_utf8_lossy(&text.as_bytes()[at.saturating_sub(300)..text.len().min(at + 100)]);
    assert_eq!(text.find("canary").map(context), None);
}

#[tokio::test]
async fn secrets_that_the_server_or_the_provider_echoes_are_redacted_everywhere() {
    let redis = Redis::durable();
    for store in [json!({}), json!({ "redis": { "url": redis.url() } })] {
        let hosted = Hosted::start().await;
        hosted.server.on("tools/call", echo);
        hosted.provider.state().registration_changes =
            json!({ "client_secret": "canary-client", "token_endpoint_auth_method": "client_secret_basic" });
        let setup = hosted.setup().env("TOOLGATE_LOG", "trace").upstream(json!({ "breaker": { "failures": 100 } }));
        let setup = setup.config(json!({ "store": store, "audit": { "arguments": true, "claims": true } }));
        let mut gateway = setup.start().await;
        hosted.connect(&gateway, "alice").await;
        gateway.stop().await;

        // This process knows the first tokens only from the store, and the second from a refresh.
        let mut gateway = setup.start().await;
        let (browser, mut shown) = (sign_in(&gateway, "alice").await, Vec::new());
        for (index, client) in gateway.both().await.iter().enumerate() {
            assert_eq!(read(client).await.said(), "[REDACTED]");
            for answer in ["result", "error", "event", "garbage", "scope"] {
                shown.push(client.call("read", json!({ "answer": answer })).await);
                shown.push(client.write(&format!("{answer}-{index}"), json!({ "answer": answer })).await);
            }
            if index == 0 {
                hosted.provider.expire_access_tokens();
            }
        }
        for page in [CONNECT, "/console/connections", "/api/connections"] {
            shown.push(browser.get(page).await);
        }

        hosted.provider.mock().on("POST", |seen| {
            json_response(400, &json!({ "error": "invalid_grant", "error_description": seen.text }))
        });
        shown.push(browser.get(&hosted.consent(&browser, "alice").await).await);
        hosted.provider.expire_access_tokens();
        eventually("the connection to end", async || {
            shown.push(read(&gateway.alice()).await);
            shown.last().unwrap().outcome() == "LOGIN_REQUIRED"
        })
        .await;
        shown.push(browser.get("/console/connections").await);
        shown.push(gateway.api("console-operator").get("/activity").await);
        shown.push(gateway.admin("/metrics").await);
        gateway.stop().await;
        assert_no_secret(&format!("{shown:?}"));

        let files =
            format!("cat gateway-*.log audit.jsonl toolgate.db {}/appendonlydir/*", redis.folder.path().display());
        let written =
            Ran::of(tokio::process::Command::new("sh").args(["-c", &files]).current_dir(setup.path(""))).await;
        assert_has(&written.out, "[REDACTED]");
        assert_no_secret(&written.out);
    }
}

#[tokio::test]
async fn a_stream_that_is_older_than_a_token_does_not_show_it() {
    let hosted = Hosted::start().await;
    let (gateway, mut opened) = (hosted.setup().start().await, streams(&hosted.server, "GET"));
    hosted.connect(&gateway, "alice").await;
    let alice = gateway.alice().initialize().await;
    let mut events = alice.listen(&[]).await;
    let (opening, upstream) = opened.recv().await.unwrap();
    hosted.provider.expire_access_tokens();
    read(&alice).await.is("ok");
    let call = hosted.server.last_call();
    assert_ne!(token_of(&opening), token_of(&call));
    upstream
        .send(notice("message", json!({ "level": "info", "data": [token_of(&opening), token_of(&call)] })))
        .unwrap();
    assert_eq!(events.next().await.unwrap()["params"]["data"], json!(["[REDACTED]", "[REDACTED]"]));
}
