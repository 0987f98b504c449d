//! The tokens that the gateway gets for an upstream.

use std::time::Instant;

use futures_util::future::join_all;

use crate::support::mock::{Response, body, event, status};
use crate::support::tokens::Signer;
use crate::support::*;

/// A token endpoint that issues `token-N`.
async fn provider(expires_in: Value) -> Mock {
    let provider = Mock::start().await;
    provider.on("POST", move |seen| {
        let token = json!({ "access_token": format!("token-{}", seen.number), "expires_in": expires_in });
        body("application/json", token.to_string())
    });
    provider
}

fn with_oauth(mock: &Mock, provider: &Mock, grant: &str) -> Setup {
    let oauth = json!({ "token_url": provider.url, "client_id": "gate", "client_secret": "secret" });
    let setup = Setup::new(mock).config(json!({ "secrets": { "token": { grant: oauth } } }));
    setup.upstream(json!({ "headers": { "Authorization": "Bearer ${secrets.token}" } }))
}

fn has_first_token(seen: &Seen) -> bool {
    seen.header("authorization") == Some("Bearer token-1")
}

/// Has the mock answer tool calls that carry the first token with `refusal`, under the status 401.
fn revoke_first_token(mock: &Mock, refusal: fn(&Seen) -> Response) {
    mock.on("tools/call", move |seen| {
        if !has_first_token(&seen) {
            return seen.says("done");
        }
        let mut response = refusal(&seen);
        *response.status_mut() = http::StatusCode::UNAUTHORIZED;
        response
    });
}

#[tokio::test]
async fn after_a_401_a_write_is_sent_once_more_with_a_new_token() {
    let signer = Signer::new("EdDSA", "k");
    let refusals: [fn(&Seen) -> Response; 3] = [
        |_| status(401),
        |_| body("application/json", r#"{"error":"invalid_token"}"#),
        |_| body("application/json", r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"no"}}"#),
    ];
    for grant in ["client_credentials", "token_exchange"] {
        for (index, refusal) in refusals.into_iter().enumerate() {
            let (mock, provider) = (Mock::start().await, provider(json!(3600)).await);
            revoke_first_token(&mock, refusal);
            let gateway = with_oauth(&mock, &provider, grant).trusting(&signer).start().await;
            let carol = gateway.client(&signer.token(json!({})));
            let carol = if index == 0 { carol.initialize().await } else { carol };
            for outcome in ["ok", "replayed"] {
                carol.write("k", json!({})).await.is(outcome);
            }
            assert_eq!((mock.calls(), provider.seen("").len()), (2, 2));
        }
    }
}

#[tokio::test]
async fn after_a_401_with_the_calls_own_response_only_a_read_is_sent_again() {
    let refusals: [fn(&Seen) -> Response; 4] = [
        |seen| seen.error(-32001),
        |seen| body("text/event-stream", event(seen.reply(json!({ "content": [] })))),
        |seen| body("text/plain", json!({ "id": seen.body["id"], "error": "unauthorized" }).to_string()),
        |seen| body("application/json", json!({ "id": seen.body["id"].to_string(), "error": {} }).to_string()),
    ];
    for refusal in refusals {
        for (tool, outcome, calls) in
            [("read", "ok", 2), ("write", "OUTCOME_UNKNOWN", 1), ("plain", "OUTCOME_UNKNOWN", 1)]
        {
            let (mock, provider) = (Mock::start().await, provider(json!(3600)).await);
            revoke_first_token(&mock, refusal);
            let gateway = with_oauth(&mock, &provider, "client_credentials").start().await;
            gateway.alice().call(tool, json!({ "idempotencyKey": "k" })).await.is(outcome);
            assert_eq!(mock.calls(), calls, "{tool}");
            gateway.alice().call("plain", json!({})).await.is("ok");
            assert_eq!(mock.calls(), calls + 1, "{tool}");
        }
    }
}

#[tokio::test]
async fn a_retry_does_not_run_a_write_whose_refusal_may_have_come_from_its_handler() {
    for (code, has_result, outcome, calls) in
        [(401, false, "OUTCOME_UNKNOWN", 1), (429, true, "OUTCOME_UNKNOWN", 1), (429, false, "RATE_LIMITED", 2)]
    {
        let mock = Mock::start().await;
        mock.on("tools/call", move |seen| {
            let mut response = if has_result { seen.says("done") } else { seen.error(-32001) };
            *response.status_mut() = http::StatusCode::from_u16(code).unwrap();
            response
        });
        let gateway = Setup::new(&mock).start().await;
        for _ in 0..2 {
            gateway.alice().write("k", json!({})).await.is(outcome);
        }
        assert_eq!(mock.calls(), calls);
    }
}

#[tokio::test]
async fn a_401_to_the_gateways_own_requests_renews_the_token_too() {
    let hello = json!({
        "protocolVersion": HANDSHAKE, "supportedVersions": [STATELESS], "capabilities": { "tools": {} },
        "serverInfo": { "name": "mock", "version": "1" },
    });
    let tools = json!({ "tools": [{ "name": "read", "inputSchema": { "type": "object" } }] });
    for (method, result) in [("server/discover", hello.clone()), ("initialize", hello), ("tools/list", tools)] {
        let (mock, provider) = (Mock::start().await, provider(json!(3600)).await);
        mock.on(method, move |seen| if has_first_token(&seen) { status(401) } else { seen.result(result.clone()) });
        let gateway = with_oauth(&mock, &provider, "client_credentials").start().await;
        let alice = if method == "initialize" { gateway.alice().initialize().await } else { gateway.alice() };
        alice.call("read", json!({})).await.is("ok");
        assert_eq!((mock.seen(method).len(), provider.seen("").len()), (2, 2), "{method}");
    }
}

#[tokio::test]
async fn a_server_that_has_lost_both_the_token_and_the_session_gets_the_call() {
    let (mock, provider) = (Mock::start().await, provider(json!(3600)).await);
    mock.on("tools/call", |seen| match seen.header("mcp-session-id") {
        _ if has_first_token(&seen) => status(401),
        Some("session-1") => status(404),
        _ => seen.says("done"),
    });
    let gateway = with_oauth(&mock, &provider, "client_credentials").start().await;
    gateway.alice().initialize().await.write("k", json!({})).await.is("ok");
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
async fn a_server_that_rejects_every_token_causes_few_requests_for_new_ones() {
    let (mock, provider) = (Mock::start().await, provider(json!(3600)).await);
    let gateway = with_oauth(&mock, &provider, "client_credentials").start().await;
    let (alice, started) = (gateway.alice(), Instant::now());
    alice.call("read", json!({ "status": 403 })).await.is("UPSTREAM_ERROR");
    assert_eq!((mock.calls(), provider.seen("").len()), (1, 1));
    alice.call("read", json!({ "status": 401 })).await.is("UPSTREAM_ERROR");
    assert_eq!(mock.calls(), 3);
    for _ in 0..5 {
        for answer in join_all((0..10).map(|_| alice.call("read", json!({ "status": 401 })))).await {
            answer.is("UPSTREAM_ERROR");
        }
    }
    let fetches = provider.seen("").len() as u64;
    assert!((2..=2 + started.elapsed().as_secs() / 2).contains(&fetches), "{fetches}");
}

#[tokio::test]
async fn one_401_during_an_outage_of_the_provider_stops_no_other_call() {
    let (mock, provider) = (Mock::start().await, provider(json!(3600)).await);
    let gateway = with_oauth(&mock, &provider, "client_credentials").start().await;
    gateway.alice().call("read", json!({})).await.is("ok");
    provider.on("POST", |_| status(503));
    gateway.alice().call("read", json!({ "status": 401 })).await.is("UPSTREAM_ERROR");
    assert_eq!((mock.calls(), provider.seen("").len()), (2, 2));
    gateway.alice().call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_lifetime_with_a_fraction_is_read() {
    for expires_in in [json!(1.0), json!(0.5), json!("0.5")] {
        let (mock, provider) = (Mock::start().await, provider(expires_in).await);
        let gateway = with_oauth(&mock, &provider, "client_credentials").start().await;
        eventually("the renewal", async || {
            gateway.alice().call("read", json!({})).await.is("ok");
            !has_first_token(&mock.last_call())
        })
        .await;
    }
}

fn lists_read_up_to(seen: &Seen, maximum: u32) -> Response {
    let schema = json!({ "type": "object", "properties": { "n": { "maximum": maximum } } });
    seen.result(json!({ "tools": [{ "name": "read", "inputSchema": schema }] }))
}

#[tokio::test]
async fn each_token_of_one_person_has_its_own_tool_list() {
    let (mock, provider, signer) = (Mock::start().await, provider(json!(3600)).await, Signer::new("EdDSA", "k"));
    mock.on("tools/list", |seen| lists_read_up_to(&seen, if has_first_token(&seen) { 100 } else { 10 }));
    let gateway = with_oauth(&mock, &provider, "token_exchange").trusting(&signer).start().await;
    let [wide, narrow, unseen] =
        ["wide", "narrow", "unseen"].map(|scope| gateway.client(&signer.token(json!({ "scope": scope }))));
    wide.call("read", json!({ "n": 50 })).await.is("ok");
    narrow.call("read", json!({ "n": 50 })).await.is("VALIDATION_ERROR");
    assert_eq!(mock.calls(), 1);

    mock.on("tools/list", |_| status(500));
    assert_eq!(narrow.tools().await[0]["inputSchema"]["properties"]["n"]["maximum"], 10);
    unseen.request("tools/list", json!({})).await.is("UPSTREAM_ERROR");
}

#[tokio::test]
async fn a_tool_list_is_not_served_after_the_server_has_denied_it() {
    for denial in [401, 403] {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).start().await;
        for alice in gateway.both().await {
            mock.on("tools/list", |seen| lists_read_up_to(&seen, 10));
            assert_eq!(each(&alice.tools().await, "name"), ["read"]);
            for code in [denial, 500] {
                mock.on("tools/list", move |_| status(code));
                alice.request("tools/list", json!({})).await.is("UPSTREAM_ERROR");
                alice.call("read", json!({})).await.is("UPSTREAM_ERROR");
            }
        }
        assert_eq!(mock.calls(), 0);
    }
}
