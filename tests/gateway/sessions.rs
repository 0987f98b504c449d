//! MCP sessions, and clients and servers of different generations.

use crate::support::mock::status;
use crate::support::tokens::{Signer, now};
use crate::support::*;

#[tokio::test]
async fn a_session_is_its_owners_under_any_token_and_a_stream_ends_with_its_token() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let gateway = Setup::new(&mock).trusting(&signer).start().await;
    let token = |subject: &str, seconds: i64| {
        format!("Bearer {}", signer.token(json!({ "sub": subject, "exp": now() + seconds })))
    };
    let session = gateway.alice().header("authorization", &token("alice", 600)).initialize().await;
    for other in [token("bob", 600), "Bearer alice".to_owned()] {
        session.header("authorization", &other).call("read", json!({})).await.with_status(404);
    }
    session.header("mcp-session-id", "session-1").call("read", json!({})).await.with_status(404);
    assert_eq!(mock.calls(), 0);
    session.header("authorization", &token("alice", 3)).listen(&[]).await.end().await.with_status(200);
    session.header("authorization", &token("alice", 900)).call("read", json!({})).await.is("ok");
    session.verb("DELETE").await.with_status(200);
    assert_eq!(mock.awaits("DELETE", 1).await.header("mcp-session-id"), Some("session-1"));
    session.call("read", json!({})).await.with_status(404);
}

#[tokio::test]
async fn a_session_is_good_at_every_replica_and_after_a_restart() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let sealed = || Setup::new(&mock).config(json!({ "seal_key": "a configured secret" }));
    let (shared, embedded) = (Setup::new(&mock).redis(&redis), Setup::new(&mock));
    for (first, second) in [(shared.clone(), shared), (embedded.clone(), embedded), (sealed(), sealed())] {
        let session = first.start().await.alice().initialize().await;
        let (theirs, next) = (format!("session-{}", mock.seen("initialize").len()), second.start().await);
        session.at(next.url()).call("read", json!({})).await.is("ok");
        assert_eq!(mock.last_call().header("mcp-session-id"), Some(&*theirs));
    }
}

#[tokio::test]
async fn a_server_that_forgets_its_session_is_given_a_new_one_with_the_same_settings() {
    for forgotten in [404, 400] {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).start().await;
        let session = gateway.alice().initialize().await;
        session.request("logging/setLevel", json!({ "level": "error" })).await.is("ok");
        session.request("resources/subscribe", json!({ "uri": "x://a" })).await.is("ok");
        for method in ["tools/call", "ping"] {
            let is_old = |seen: &Seen| seen.header("mcp-session-id") == Some("session-1");
            mock.on(method, move |seen| if is_old(&seen) { status(forgotten) } else { seen.says("paid") });
        }
        assert_eq!(session.write("k", json!({})).await.is("ok").said(), "paid");
        for method in ["logging/setLevel", "resources/subscribe"] {
            assert_eq!(mock.awaits(method, 2).await.header("mcp-session-id"), Some("session-2"));
        }
    }
}

#[tokio::test]
async fn each_handshake_revision_is_spoken_on_both_sides() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    for revision in ["2025-03-26", "2025-06-18", HANDSHAKE] {
        let session = gateway.alice().speaking(revision).initialize().await;
        session.request("ping", json!({})).await.is("ok");
        session.call("read", json!({})).await.is("ok");
        assert_eq!(mock.last_call().header("mcp-protocol-version"), Some(revision));
    }
}

#[tokio::test]
async fn tasks_are_not_forwarded_and_a_tool_that_needs_them_is_not_listed() {
    let mock = Mock::start().await;
    let tool = |name, support| json!({ "name": name, "inputSchema": {}, "execution": { "taskSupport": support } });
    mock.lists(json!([tool("read", "optional"), tool("slow", "required")]));
    let gateway = Setup::new(&mock).start().await;
    let session = gateway.alice().initialize().await;
    assert_eq!(session.tools().await, json!([{ "name": "read", "inputSchema": { "type": "object" } }]));
    session.call("slow", json!({})).await.is("TOOL_UNAVAILABLE");
    session.request("tasks/list", json!({})).await.is("-32601");
    session.request("tools/call", json!({ "name": "read", "task": { "ttl": 1 } })).await.is("ok");
    assert_eq!((mock.calls(), mock.last_call().params().get("task")), (1, None));
}

#[tokio::test]
async fn what_a_client_calls_itself_has_no_say_in_the_servers_revision() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    let info = json!({ "io.modelcontextprotocol/clientInfo": { "name": "odd", "version": "1", "icons": 5 } });
    gateway.alice().request("tools/call", json!({ "name": "read", "_meta": info })).await.is("ok");
    assert!(!mock.seen("server/discover")[0].text.contains("odd"));
    assert_eq!(
        mock.last_call().params()["_meta"]["io.modelcontextprotocol/clientInfo"],
        json!({ "name": "odd", "version": "1" })
    );
}
