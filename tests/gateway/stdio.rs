//! Servers that the gateway starts as commands.

use futures_util::future::join_all;

use crate::support::*;

pub(crate) fn setup(arguments: &[&str], settings: Value) -> Setup {
    let command = [node("stdio-server.js"), arguments.iter().map(ToString::to_string).collect()].concat();
    Setup::of(json!({ "command": command })).upstream(settings)
}

/// What the process says about itself.
pub(crate) async fn ask(client: &Client, arguments: Value) -> Value {
    serde_json::from_str(client.call("read", arguments).await.is("ok").said()).unwrap()
}

pub(crate) async fn pid(client: &Client) -> Value {
    ask(client, json!({})).await["pid"].clone()
}

pub(crate) async fn ends(pid: &Value) {
    let state = || std::fs::read_to_string(format!("/proc/{pid}/stat"));
    eventually("the process to end", async || !state().is_ok_and(|state| !state.contains(") Z "))).await;
}

#[tokio::test]
async fn no_process_serves_two_callers_or_two_generations() {
    let gateway = setup(&[], json!({})).start().await;
    let [stateless, session] = gateway.both().await;
    let pids = [pid(&stateless).await, pid(&session).await, pid(&gateway.client("bob")).await];
    assert!(pids[0] != pids[1] && pids[0] != pids[2]);
    assert_eq!(pid(&gateway.alice().initialize().await).await, pids[1]);
    assert_eq!(gateway.metric(&["toolgate_child_processes"]).await, 3.0);
}

#[tokio::test]
async fn calls_with_one_id_on_a_shared_process_each_get_their_own_progress_and_result() {
    let gateway = setup(&[], json!({ "isolation": "shared" })).start().await;
    let join = async |name| gateway.client(name).capable(json!({ "elicitation": {} })).initialize().await;
    let sessions = [join("alice").await, join("bob").await];
    let calls = (0..20).map(async |n: usize| {
        let arguments = json!({ "tag": n.to_string(), "sleep": 200 - 10 * n, "log": "whose?" });
        let params = json!({ "name": "read", "arguments": arguments, "_meta": { "progressToken": 1 } });
        let answer =
            sessions[n % 2].post(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })).await;
        let said: Value = serde_json::from_str(answer.is("ok").said()).unwrap();
        assert_eq!((&said["tag"], &said["heard"][0]["capabilities"]), (&arguments["tag"], &json!({})));
        assert_eq!(Vec::from_iter(answer.events.iter().map(|event| &event["params"]["message"])), [&arguments["tag"]]);
        said["pid"].clone()
    });
    assert!(join_all(calls).await.windows(2).all(|pids| pids[0] == pids[1]));
}

#[tokio::test]
async fn a_cancellation_reaches_the_process_under_the_id_that_it_knows() {
    let gateway = setup(&[], json!({})).start().await;
    let alice = gateway.alice();
    let params = json!({ "name": "read", "arguments": { "sleep": 20_000 }, "_meta": { "progressToken": 1 } });
    drop(alice.open(&alice.message("tools/call", params)).await);
    let find = |heard: &Value, method| heard.as_array().unwrap().iter().find(|it| it["method"] == method).cloned();
    let (heard, cancelled) = until("the cancellation", async || {
        let heard = ask(&alice, json!({})).await["heard"].clone();
        find(&heard, "notifications/cancelled").map(|cancelled| (heard, cancelled))
    })
    .await;
    assert_eq!(cancelled["requestId"], find(&heard, "tools/call").unwrap()["id"]);
}

#[tokio::test]
async fn banners_and_noise_are_logged_and_a_child_gets_a_minimal_environment() {
    let setup = setup(&[], json!({ "env": { "USER_ID": "${caller.subject}" } })).env("GATEWAY_ONLY", "1");
    let gateway = setup.start().await;
    let said = ask(&gateway.alice(), json!({ "noise": 500 })).await;
    assert_eq!((&said["env"]["USER_ID"], said["env"].get("GATEWAY_ONLY")), (&json!("alice"), None));
    gateway.logs("Starting with").await;
    gateway.logs("noise noise").await;
}

#[tokio::test]
async fn a_process_that_dies_or_never_ends_a_line_is_replaced_and_its_write_is_unknown() {
    let gateway = setup(&[], json!({})).start().await;
    let session = gateway.alice().initialize().await;
    for fault in ["exit", "endless"] {
        let before = pid(&session).await;
        session.write(fault, json!({ fault: true })).await.is("OUTCOME_UNKNOWN");
        eventually("a new process", async || session.call("read", json!({})).await.outcome() == "ok").await;
        ends(&before).await;
    }
}

#[tokio::test]
async fn a_process_that_keeps_crashing_is_restarted_with_back_off() {
    let gateway = setup(&["crash"], json!({ "breaker": { "failures": 1000 } })).start().await;
    for _ in 0..40 {
        gateway.alice().speaking(HANDSHAKE).offer().await.is("UPSTREAM_UNAVAILABLE");
    }
    assert!((2..12).contains(&gateway.log().matches("a process has ended").count()));
}

#[tokio::test]
async fn processes_are_bounded_and_an_idle_one_gives_way() {
    let gateway = setup(&[], json!({ "max_processes": 1 })).start().await;
    let (alice, bob) = (gateway.alice(), gateway.client("bob"));
    let (first, params) = (
        pid(&alice).await,
        json!({ "name": "read", "arguments": { "sleep": 20_000 }, "_meta": { "progressToken": 1 } }),
    );
    let busy = alice.open(&alice.message("tools/call", params)).await;
    bob.call("read", json!({})).await.is("OVERLOADED");
    drop(busy);
    eventually("room", async || bob.call("read", json!({})).await.outcome() == "ok").await;
    ends(&first).await;
}

#[tokio::test]
async fn no_process_or_grandchild_outlives_idleness_or_the_gateway() {
    for idle_timeout in ["1s", "1h"] {
        let mut gateway = setup(&[], json!({ "idle_timeout": idle_timeout })).start().await;
        let said = ask(&gateway.alice(), json!({ "spawn": true })).await;
        if idle_timeout == "1h" {
            gateway.reload().await;
            assert_eq!(pid(&gateway.alice()).await, said["pid"]);
            gateway.stop().await;
        }
        ends(&said["pid"]).await;
        ends(&said["grandchild"]).await;
    }
}

#[tokio::test]
async fn one_caller_can_neither_open_the_breaker_for_others_nor_take_every_process() {
    let settings =
        json!({ "env": { "USER_ID": "${caller.subject}" }, "breaker": { "failures": 1 }, "max_processes": 3 });
    let gateway = setup(&["crash-for-rita"], settings).start().await;
    gateway.client("rita").speaking(HANDSHAKE).offer().await.is("UPSTREAM_UNAVAILABLE");
    let mut busy = Vec::new();
    for revision in ["2025-03-26", "2025-06-18"] {
        let session = gateway.alice().speaking(revision).initialize().await;
        let params = json!({ "name": "read", "arguments": { "sleep": 20_000 }, "_meta": { "progressToken": 1 } });
        busy.push(session.open(&session.message("tools/call", params)).await);
    }
    gateway.alice().call("read", json!({})).await.is("OVERLOADED");
    gateway.client("bob").call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_question_outlives_the_parallel_call_that_carried_it() {
    let gateway = setup(&[], json!({})).start().await;
    let session = gateway.alice().capable(json!({ "elicitation": {} })).initialize().await;
    let params = json!({ "name": "read", "arguments": { "ask": true }, "_meta": { "progressToken": 1 } });
    let asking = session.open(&session.message("tools/call", params)).await;
    let question = &session.call("read", json!({})).await.events[0];
    let answer = json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": "accept" } });
    session.post(&answer).await.with_status(202);
    assert_has(asking.end().await.said(), "accept");
}

#[tokio::test]
async fn a_question_that_could_be_either_sessions_goes_to_neither() {
    let gateway = setup(&[], json!({})).start().await;
    let [first, second] =
        [gateway.alice().interactive().initialize().await, gateway.alice().interactive().initialize().await];
    let params = json!({ "name": "read", "arguments": { "ask": true }, "_meta": { "progressToken": 1 } });
    let asking = first.open(&first.message("tools/call", params)).await;
    assert_eq!(second.call("read", json!({ "sleep": 200 })).await.is("ok").events, [] as [Value; 0]);
    assert_has(asking.end().await.said(), "cannot tell which client");
}

#[tokio::test]
async fn the_question_of_a_cancelled_call_does_not_go_to_another_session() {
    let gateway = setup(&[], json!({})).start().await;
    let [first, second] =
        [gateway.alice().interactive().initialize().await, gateway.alice().interactive().initialize().await];
    let params = json!({ "name": "read", "arguments": { "ask": true }, "_meta": { "progressToken": 1 } });
    let call = first.message("tools/call", params);
    let asking = first.open(&call).await;
    first.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await;
    asking.end().await;
    assert_eq!(second.call("read", json!({ "sleep": 200 })).await.is("ok").events, [] as [Value; 0]);
}

#[tokio::test]
async fn a_log_message_goes_to_a_request_only_if_it_can_be_about_no_other() {
    let gateway = setup(&[], json!({})).start().await;
    let alice = gateway.alice();
    let call = |arguments: Value| {
        let meta = json!({ "progressToken": 1, "io.modelcontextprotocol/logLevel": "debug" });
        alice.message("tools/call", json!({ "name": "read", "arguments": arguments, "_meta": meta }))
    };
    let logs = |answer: Answer| answer.events.iter().filter(|event| event["method"] == "notifications/message").count();
    assert_eq!(logs(alice.post(&call(json!({ "log": "mine" }))).await), 1);

    let mut logging = alice.open(&call(json!({ "late_log": "the first call's" }))).await;
    logging.next().await;
    assert_eq!(logs(alice.post(&call(json!({ "sleep": 200 }))).await), 0);
}
