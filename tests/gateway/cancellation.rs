//! A request that is cancelled before it is sent is never sent, and costs nothing.

use crate::support::questions::next_round;
use crate::support::stdio::WatchedServer;
use crate::support::*;

/// Has room for one call, so a retry succeeds only if the cancelled call was not charged.
const BUDGET: &str = "budgets: [{ id: one, tools: [read, write], max: 1, per: 1h }]";

fn keyed() -> Value {
    json!({ "name": "write", "arguments": { "idempotencyKey": "k" } })
}

fn unkeyed() -> Value {
    json!({ "name": "read", "arguments": {} })
}

/// Sends a request, and cancels it as its generation does once `waiting` completes. `delay` keeps the request
/// waiting, and is dropped when the gateway knows of the cancellation.
async fn cancel<Delay>(gateway: &Gateway, client: &Client, request: &Value, waiting: impl Future, delay: Delay) {
    let mut pending = Box::pin(client.post(request));
    tokio::select! {
        answer = &mut pending => panic!("the request did not wait: {answer:?}"),
        _ = waiting => {}
    }
    if client.revision == STATELESS {
        let connections = async || gateway.metric(&["toolgate_open_connections"]).await;
        let before = connections().await;
        drop(pending);
        eventually("the hang-up", async || connections().await < before).await;
        drop(delay);
    } else {
        client.notify("notifications/cancelled", json!({ "requestId": request["id"] })).await.with_status(202);
        drop(delay);
        pending.await.is("nothing");
    }
    gateway.audited(json!({ "method": request["method"], "outcome": "cancelled" })).await;
    eventually("the request to end", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 0.0).await;
}

/// Cancels a request while the upstream delays its answer to `slow`, and then sends it again.
async fn cancel_and_retry(store: Store, revision: &'static str, slow: &str, method: &str, params: Value) {
    let mock = Mock::start().await;
    mock.answers("prompts/get", json!({ "messages": [] })).answers("resources/read", json!({ "contents": [] }));
    let gateway = Setup::new(&mock).store(store).open_policy(BUDGET).start().await;
    // Without a session of its own, a handshake client's first request makes the gateway send `initialize`.
    let mut client = gateway.alice().speaking(revision);
    if revision == HANDSHAKE && slow != "initialize" {
        client = client.initialize().await;
    }
    let case = format!("{method} {params} during {slow}, {revision}, {store:?}");

    cancel(&gateway, &client, &client.message(method, params.clone()), mock.awaits(slow, 1), mock.delay(slow)).await;
    assert_eq!(mock.seen(method).len(), 0, "it was sent: {case}");

    assert_eq!(client.request(method, params).await.outcome(), "ok", "the retry of {case}");
    assert_eq!(mock.seen(method).len(), 1, "it was sent as well as its retry: {case}");
}

const HANDSHAKES: [(&str, &str); 2] = [(STATELESS, "server/discover"), (HANDSHAKE, "initialize")];

#[tokio::test]
async fn a_write_that_is_cancelled_during_a_slow_tool_list_is_not_sent() {
    for store in STORES {
        for revision in [STATELESS, HANDSHAKE] {
            cancel_and_retry(store, revision, "tools/list", "tools/call", keyed()).await;
        }
    }
}

#[tokio::test]
async fn an_unkeyed_call_that_is_cancelled_during_a_slow_tool_list_is_not_sent() {
    for store in STORES {
        for revision in [STATELESS, HANDSHAKE] {
            cancel_and_retry(store, revision, "tools/list", "tools/call", unkeyed()).await;
        }
    }
}

#[tokio::test]
async fn a_call_that_is_cancelled_during_a_slow_handshake_is_not_sent() {
    for params in [keyed(), unkeyed()] {
        for (revision, slow) in HANDSHAKES {
            cancel_and_retry(Store::Embedded, revision, slow, "tools/call", params.clone()).await;
        }
    }
}

#[tokio::test]
async fn a_prompt_or_resource_that_is_cancelled_during_a_slow_handshake_is_not_requested() {
    for (revision, slow) in HANDSHAKES {
        cancel_and_retry(Store::Embedded, revision, slow, "prompts/get", json!({ "name": "greet" })).await;
        cancel_and_retry(Store::Embedded, revision, slow, "resources/read", json!({ "uri": "x://a" })).await;
    }
}

/// Cancels a tool call while a process starts for it, and then sends it again.
async fn cancel_during_start_and_retry(server: &WatchedServer, gateway: &Gateway, client: &Client, params: Value) {
    let starts = server.starts();
    let starting = eventually("a process to start", async || server.starts() > starts);
    let case = format!("{params}, {}", client.revision);

    cancel(gateway, client, &client.message("tools/call", params.clone()), starting, server.delay_start()).await;

    assert_eq!(client.request("tools/call", params).await.outcome(), "ok", "the retry of {case}");
    eventually("the record of the retry", async || server.received("tools/call") > 0).await;
    assert_eq!(server.received("tools/call"), 1, "it was sent as well as its retry: {case}");
}

#[tokio::test]
async fn a_call_that_is_cancelled_while_the_first_process_starts_is_not_sent() {
    for params in [keyed(), unkeyed()] {
        for revision in [STATELESS, HANDSHAKE] {
            let server = WatchedServer::new();
            let gateway = server.setup.clone().open_policy(BUDGET).start().await;
            cancel_during_start_and_retry(&server, &gateway, &gateway.alice().speaking(revision), params.clone()).await;
        }
    }
}

#[tokio::test]
async fn a_prompt_or_resource_that_is_cancelled_while_a_process_starts_is_not_requested() {
    for revision in [STATELESS, HANDSHAKE] {
        for (method, params) in
            [("prompts/get", json!({ "name": "greet" })), ("resources/read", json!({ "uri": "x://a" }))]
        {
            let server = WatchedServer::new();
            let gateway = server.setup.start().await;
            let client = gateway.alice().speaking(revision);
            let starting = eventually("a process to start", async || server.starts() > 0);
            cancel(&gateway, &client, &client.message(method, params), starting, server.delay_start()).await;

            // The process reads its input in order, so the cancelled request would come before this call.
            client.call("read", json!({})).await.is("ok");
            eventually("the record of the call", async || server.received("tools/call") > 0).await;
            assert_eq!(server.received(method), 0, "it was sent: {method}, {revision}");
        }
    }
}

/// The gateway keeps the tool list of a process that has ended. The next call therefore passes every check, and
/// holds its key, budget and confirmation, before it waits for a new process.
async fn idle_processes_end(gateway: &Gateway) {
    eventually("the process to end", async || gateway.metric(&["toolgate_child_processes"]).await == 0.0).await;
}

fn short_lived(server: &WatchedServer, store: Store) -> Setup {
    server.setup.clone().store(store).upstream(json!({ "idle_timeout": "1s" }))
}

async fn cancel_during_restart(store: Store, revision: &'static str, params: Value) {
    let server = WatchedServer::new();
    let gateway = short_lived(&server, store).open_policy(BUDGET).start().await;
    let client = gateway.alice().speaking(revision);
    client.tools().await;
    idle_processes_end(&gateway).await;
    cancel_during_start_and_retry(&server, &gateway, &client, params).await;
}

#[tokio::test]
async fn a_write_that_is_cancelled_while_a_process_restarts_frees_its_key_and_budget() {
    for store in STORES {
        tokio::join!(
            cancel_during_restart(store, STATELESS, keyed()),
            cancel_during_restart(store, HANDSHAKE, keyed())
        );
    }
}

#[tokio::test]
async fn an_unkeyed_call_that_is_cancelled_while_a_process_restarts_frees_its_budget() {
    for store in STORES {
        tokio::join!(
            cancel_during_restart(store, STATELESS, unkeyed()),
            cancel_during_restart(store, HANDSHAKE, unkeyed())
        );
    }
}

#[tokio::test]
async fn the_sealed_confirmation_of_a_cancelled_call_can_be_used_again() {
    const POLICY: &str = "
rules:
  - { id: all, allow: { tools: [read, write] }, to: anyone }
  - { id: sure, confirm: { tools: [read, write], with: user } }
tools: { write: { effect: write } }
";
    let confirm_cancel_and_retry = async |store, params: Value| {
        let server = WatchedServer::new();
        let gateway = short_lived(&server, store).policy(&format!("{POLICY}{BUDGET}")).start().await;
        let alice = gateway.alice().interactive();
        let confirmed = next_round(&params, &alice.request("tools/call", params.clone()).await, "accept");
        idle_processes_end(&gateway).await;
        cancel_during_start_and_retry(&server, &gateway, &alice, confirmed).await;
    };
    for store in STORES {
        tokio::join!(confirm_cancel_and_retry(store, keyed()), confirm_cancel_and_retry(store, unkeyed()));
    }
}
