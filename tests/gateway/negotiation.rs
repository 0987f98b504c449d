//! Which generation a server speaks is decided only from what an older or a newer server would answer.

use crate::support::mock::{Response, body, status};
use crate::support::*;

fn error_under(code: u16, error: i64, seen: &Seen) -> Response {
    let mut response = seen.error(error);
    *response.status_mut() = code.try_into().unwrap();
    response
}

fn stdio(arguments: &[&str]) -> Setup {
    let command = [node("stdio-server.js"), arguments.iter().map(ToString::to_string).collect()].concat();
    Setup::of(json!({ "command": command }))
}

#[tokio::test]
async fn an_older_servers_refusal_of_discover_makes_the_client_fall_back_and_is_no_outage() {
    let refusals: [fn(Seen) -> Response; 5] = [
        |seen| seen.error(-32601),
        |seen| error_under(400, -32000, &seen),
        |_| status(400),
        |_| status(422),
        |_| status(404),
    ];
    let mock = Mock::start().await;
    // Only this tells the last refusal from a proxy's.
    mock.on("GET", |_| body("text/event-stream", "event: endpoint\ndata: /messages\n\n"));
    let gateway = Setup::new(&mock).upstream(json!({ "breaker": { "failures": 1 } })).start().await;
    for refusal in refusals {
        mock.on("server/discover", refusal);
        assert_has(&gateway.alice().request("server/discover", json!({})).await.is("-32601").text, "initialize");
        gateway.alice().call("read", json!({})).await.is("ok");
    }
    let requests = [mock.seen("tools/list"), mock.seen("tools/call")].concat();
    assert!(requests.iter().all(|seen| seen.header("mcp-protocol-version") == Some(HANDSHAKE)), "they are translated");
    gateway.alice().initialize().await.call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_server_that_refuses_both_generations_is_an_error_that_says_so() {
    let mock = Mock::start().await;
    mock.on("initialize", |seen| seen.error(-32601)).on("server/discover", |seen| seen.error(-32601));
    let gateway = Setup::new(&mock).start().await;
    for answer in [gateway.alice().speaking(HANDSHAKE).offer().await, gateway.alice().call("read", json!({})).await] {
        assert_has(answer.is("UPSTREAM_ERROR").refusal(), "no revision of MCP");
    }
}

#[tokio::test]
async fn a_server_that_changes_its_generation_is_followed() {
    let mock = Mock::start().await;
    let gateway = Setup::new(mock.speaks_only(HANDSHAKE)).start().await;
    let clients = gateway.both().await;
    for revision in [HANDSHAKE, STATELESS, HANDSHAKE] {
        mock.speaks_only(revision);
        for client in &clients {
            eventually(revision, async || client.call("read", json!({})).await.outcome() == "ok").await;
            assert_eq!(mock.last_call().header("mcp-protocol-version"), Some(revision));
        }
    }
}

#[tokio::test]
async fn any_other_failure_of_a_first_handshake_costs_only_its_own_call() {
    let failures: [fn(Seen) -> Response; 7] = [
        |_| status(404),
        |_| status(405),
        |_| status(500),
        |_| body("text/html", "<h1>Back soon</h1>"),
        |seen| seen.error(-32603),
        |seen| error_under(400, -32603, &seen),
        |seen| error_under(500, -32603, &seen),
    ];
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    for failure in failures {
        mock.on("server/discover", failure).on("initialize", failure);
        gateway.alice().call("read", json!({})).await.is("UPSTREAM_UNAVAILABLE");
        gateway.alice().speaking(HANDSHAKE).offer().await.is("UPSTREAM_UNAVAILABLE");
    }
    gateway.logs("server/discover failed").await;
    mock.behaves_as_usual();
    for client in gateway.both().await {
        client.call("read", json!({})).await.is("ok");
    }
}

#[tokio::test]
async fn one_refusal_does_not_replace_a_good_answer_but_a_lasting_one_does() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    let [stateless, session] = gateway.both().await;
    stateless.call("read", json!({})).await.is("ok");
    mock.on("server/discover", |_| status(400)).on("initialize", |seen| seen.error(-32601));

    stateless.request("server/discover", json!({})).await.is("ok");
    stateless.interactive().call("read", json!({})).await.is("UPSTREAM_UNAVAILABLE");
    stateless.interactive().speaking(HANDSHAKE).offer().await.is("UPSTREAM_UNAVAILABLE");
    stateless.call("read", json!({})).await.is("ok");

    sleep(2100).await;
    stateless.request("server/discover", json!({})).await.is("-32601");
    stateless.speaking(HANDSHAKE).offer().await.is("UPSTREAM_ERROR");
    session.call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_process_may_take_its_whole_timeout_to_start() {
    let gateway = stdio(&["slow"]).start().await;
    let session = async { gateway.alice().initialize().await.call("read", json!({})).await };
    let alice = gateway.alice();
    let (stateless, session) = tokio::join!(alice.call("read", json!({})), session);
    stateless.is("ok");
    session.is("ok");
}

#[tokio::test]
async fn a_process_that_exits_at_its_start_is_an_outage_and_not_an_older_server() {
    let setup = stdio(&["crash-once"]);
    let gateway = setup.start().await;
    gateway.alice().call("read", json!({})).await.is("UPSTREAM_UNAVAILABLE");
    gateway.logs("exit status: 1").await;
    gateway.alice().call("read", json!({})).await.is("ok");
    stdio(&["crash"]).start().await.alice().request("server/discover", json!({})).await.is("UPSTREAM_UNAVAILABLE");
}

#[tokio::test]
async fn a_process_that_exits_on_discover_or_ignores_it_still_serves_a_handshake() {
    for habit in ["older", "ignores-discover"] {
        let gateway = stdio(&[habit]).upstream(json!({ "timeout": "6s", "breaker": { "failures": 1 } })).start().await;
        let discover = async || gateway.alice().request("server/discover", json!({})).await;
        eventually("the advice to fall back", async || discover().await.outcome() == "-32601").await;
        gateway.alice().initialize().await.call("read", json!({})).await.is("ok");
    }
}

#[tokio::test]
async fn a_configured_revision_takes_the_place_of_discovery() {
    for (revision, spoken) in [("2025-06-18", HANDSHAKE), (STATELESS, STATELESS)] {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).upstream(json!({ "revision": revision })).start().await;
        gateway.alice().call("read", json!({})).await.is("ok");
        assert_eq!(mock.last_call().header("mcp-protocol-version"), Some(spoken));
        assert!(mock.seen("server/discover").is_empty());
    }
}

#[tokio::test]
async fn a_client_of_an_unknown_revision_is_advised_what_the_server_speaks() {
    for (is_older, advised) in [(false, STATELESS), (true, HANDSHAKE)] {
        let mock = Mock::start().await;
        if is_older {
            mock.on("server/discover", |_| status(400));
        }
        let gateway = Setup::new(&mock).start().await;
        let client = gateway.alice().header("mcp-protocol-version", "2099-01-01");
        let mut message = client.message("server/discover", json!({}));
        message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2099-01-01");
        let answer = client.post(&message).await;
        let data = &answer.with_status(400).is("-32022").body["error"]["data"];
        assert_eq!((&data["supported"][0], &data["requested"]), (&json!(advised), &json!("2099-01-01")));
    }
}
