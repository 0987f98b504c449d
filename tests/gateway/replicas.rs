//! A handshake client whose requests reach different replicas.

use std::time::Instant;

use rustix::process::Signal;

use crate::support::balancer::Balancer;
use crate::support::mock::{event, notice, status, streams};
use crate::support::questions::response_to;
use crate::support::tokens::Signer;
use crate::support::*;

const CONFIRMED: &str = "
rules:
  - { id: support, allow: { tools: ['*'] }, to: { roles: [support] } }
  - { id: sure, confirm: { tools: [plain], with: user } }
";

/// Two gateways on a Redis that allows them only the commands that the first release needed.
struct Replicas {
    gateways: [Gateway; 2],
    redis: Redis,
}

impl Replicas {
    async fn start(setup: Setup) -> Self {
        let commands = "+evalsha +eval +script|load +time +get +set +del +exists +hget +hmget +hgetall +hset +hdel \
            +pexpire +pexpireat +pttl +scan +echo +ping +info +wait";
        let redis = Redis::start(&format!("user toolgate on >open-sesame ~toolgate:* {commands}"));
        let login = json!({ "store": { "redis": { "username": "toolgate", "password": "open-sesame" } } });
        let setup = setup.redis(&redis).config(login);
        Self { gateways: [setup.start().await, setup.start().await], redis }
    }

    /// One session, as a client of each replica.
    async fn session(&self, token: &str) -> [Client; 2] {
        let first = self.gateways[0].client(token).capable(json!({ "elicitation": {}, "sampling": {} }));
        let first = first.initialize().await;
        let second = first.at(self.gateways[1].url());
        [first, second]
    }
}

/// Calls `plain`, and gives the call's stream and the gateway's question.
async fn call_to_confirm(client: &Client) -> (Events, Value) {
    let mut events = client.open(&client.message("tools/call", json!({ "name": "plain" }))).await;
    let question = events.next_of("elicitation/create").await;
    (events, question)
}

#[tokio::test]
async fn official_clients_are_served_completely_behind_a_round_robin_nginx() {
    let port = free_port();
    let _server = serve(&node("mcp-server-everything"), port, &["streamableHttp"]).await;
    let features = ["elicitation", "sampling", "roots"];
    let setup = Setup::of(json!({ "url": format!("http://127.0.0.1:{port}/mcp"), "client_features": features }))
        .policy(
            "
rules:
  - { id: all, allow: { tools: ['*'], resources: ['demo://*'] }, to: anyone }
  - { id: sure, confirm: { tools: [echo], with: user } }",
        );
    let Replicas { gateways, redis: _redis } = Replicas::start(setup).await;
    let nginx = Balancer::start(&gateways).await;

    let seen: Value = serde_json::from_str(&run(&node("session-client.js"), &[&nginx.url, "alice"]).await).unwrap();
    let expected = |root| ["Echo: confirmed", "Ada", "sampled", "CONFIRMATION_DECLINED", root];
    for (index, text) in [expected("round-1"), expected("round-2")].concat().into_iter().enumerate() {
        assert_has(&seen["results"][index], text);
    }
    assert_eq!(seen["updates"], json!(["demo://resource/dynamic/text/1", "demo://resource/dynamic/text/2"]));
    assert_eq!((&seen["errors"], &seen["cancelled"]), (&json!([]), &json!(2)));
    let is_cancelled =
        |line: &&Value| line["name"] == "trigger-long-running-operation" && line["outcome"] == "cancelled";
    eventually("both cancellations", async || gateways[0].audit().iter().filter(is_cancelled).count() == 2).await;
    for gateway in &gateways {
        assert!(gateway.metric(&["toolgate_requests_total", "tools/call"]).await > 0.0);
        let ended = gateway.alice().speaking(HANDSHAKE).header("mcp-session-id", seen["session"].as_str().unwrap());
        ended.request("ping", json!({})).await.with_status(404);
    }

    let python = [tool("python"), repository("tests/tools/client.py")].map(|path| path.display().to_string());
    let calls = json!([["echo", { "message": "hello" }], ["trigger-elicitation-request", {}]]);
    let seen: Value = serde_json::from_str(&run(&python, &[&nginx.url, "bob", &calls.to_string()]).await).unwrap();
    assert_has(&seen["results"][0], "Echo: hello");
    assert_has(&seen["results"][1], "Ada");
}

#[tokio::test]
async fn a_confirmation_counts_at_any_replica_and_only_once() {
    let mock = Mock::start().await;
    let replicas = Replicas::start(Setup::new(&mock).policy(CONFIRMED)).await;
    let [first, second] = replicas.session("alice").await;
    for (action, outcome, runs) in [("decline", "CONFIRMATION_DECLINED", 0), ("accept", "ok", 1)] {
        let (events, question) = call_to_confirm(&first).await;
        second.post(&response_to(&question, action)).await.with_status(202);
        events.end().await.is(outcome);
        assert_eq!(mock.calls(), runs);
        first.post(&response_to(&question, "accept")).await.with_status(202);
        assert_eq!(mock.calls(), runs);
    }
    assert!(!replicas.redis.ask("KEYS *").contains("answer"));
}

#[tokio::test]
async fn an_answer_counts_only_from_the_session_that_was_asked() {
    let mock = Mock::start().await;
    let replicas = Replicas::start(Setup::new(&mock).policy(CONFIRMED)).await;
    let [first, second] = replicas.session("alice").await;
    let (events, question) = call_to_confirm(&first).await;
    let yes = response_to(&question, "accept");

    second.header("authorization", "Bearer bob").post(&yes).await.with_status(404);
    let [_, her_other_session] = replicas.session("alice").await;
    let [_, bobs_session] = replicas.session("bob").await;
    let (hers, bobs) = tokio::join!(her_other_session.post(&yes), bobs_session.post(&yes));
    assert_eq!([hers.status, bobs.status], [202; 2]);
    for subject in ["alice", "bob"] {
        replicas.gateways[1].audited(json!({ "subject": subject, "outcome": "ignored" })).await;
    }
    assert_eq!(mock.calls(), 0);
    assert!(!replicas.redis.ask("KEYS *").contains("answer"), "an answer that nobody takes is left in the store");

    second.post(&yes).await.with_status(202);
    events.end().await.is("ok");
}

#[tokio::test]
async fn the_token_that_comes_with_a_yes_at_another_replica_decides() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let replicas = Replicas::start(Setup::new(&mock).trusting(&signer).policy(CONFIRMED)).await;
    let token = |role: &str, id: &str| signer.token(json!({ "roles": [role], "jti": id }));
    let [first, second] = replicas.session(&token("support", "older")).await;
    for (role, outcome, runs) in [("reporting", "FORBIDDEN", 0), ("support", "ok", 1)] {
        let (events, question) = call_to_confirm(&first).await;
        let renewed = second.header("authorization", &format!("Bearer {}", token(role, "newer")));
        renewed.post(&response_to(&question, "accept")).await.with_status(202);
        events.end().await.is(outcome);
        assert_eq!(mock.calls(), runs);
    }
}

#[tokio::test]
async fn a_large_answer_reaches_the_server_from_another_replica_digit_for_digit() {
    let mock = Mock::start().await;
    let mut calls = streams(&mock, "tools/call");
    let replicas = Replicas::start(Setup::new(&mock).upstream(json!({ "client_features": ["sampling"] }))).await;
    let [first, second] = replicas.session("alice").await;
    let call = first.message("tools/call", json!({ "name": "read" }));
    let (mut events, _upstream) = tokio::join!(first.open(&call), async {
        let (_, upstream) = calls.recv().await.unwrap();
        upstream.send(event(json!({ "jsonrpc": "2.0", "id": 7, "method": "sampling/createMessage" }))).unwrap();
        upstream
    });
    let id = &events.next_of("sampling/createMessage").await["id"];
    let result = format!(r#"{{"n":1.10,"data":"{}"}}"#, "é".repeat(100_000));
    let answer = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
    second.post_spelled(&Value::Null, answer).await.with_status(202);
    assert!(mock.awaits("POST", 1).await.text == format!(r#"{{"jsonrpc":"2.0","id":7,"result":{result}}}"#));
}

#[tokio::test]
async fn a_call_does_not_time_out_while_its_question_is_open_on_a_stream_at_another_replica() {
    let mock = Mock::start().await;
    let mut gets = streams(&mock, "GET");
    let replicas = Replicas::start(Setup::new(&mock).tool("read: { effect: read, timeout: 3s }")).await;
    let [first, second] = replicas.session("alice").await;
    let mut events = second.listen(&[]).await;
    let (_, upstream) = gets.recv().await.unwrap();
    let (answer, ()) = tokio::join!(first.call("read", json!({ "hold": true })), async {
        mock.awaits("tools/call", 1).await;
        upstream.send(event(json!({ "jsonrpc": "2.0", "id": 7, "method": "elicitation/create" }))).unwrap();
        let question = events.next_of("elicitation/create").await;
        sleep(4000).await;
        first.post(&response_to(&question, "accept")).await.with_status(202);
        assert_eq!(mock.awaits("POST", 1).await.body["result"]["action"], "accept");
        mock.release();
    });
    answer.is("ok");
}

#[tokio::test]
async fn a_cancellation_reaches_the_replica_that_holds_the_call_and_no_other_call() {
    let mock = Mock::start().await;
    let replicas = Replicas::start(Setup::new(&mock)).await;
    let [first, second] = replicas.session("alice").await;
    let [other_session, _] = replicas.session("alice").await;
    let held = |tag| first.message("tools/call", json!({ "name": "read", "arguments": { "hold": true, "tag": tag } }));
    let (meant, beside) = (held("meant"), held("beside"));
    let mut same_id = held("same id");
    same_id["id"] = meant["id"].clone();

    let cancelling = async {
        let (cancelled, _) = tokio::join!(first.post(&meant), async {
            mock.awaits("tools/call", 3).await;
            second.notify("notifications/cancelled", json!({ "requestId": meant["id"] })).await.with_status(202);
        });
        cancelled.is("nothing");
        let sent = mock.seen("tools/call").into_iter().find(|seen| seen.arguments()["tag"] == "meant").unwrap();
        assert_eq!(mock.awaits("notifications/cancelled", 1).await.params()["requestId"], sent.body["id"]);
        mock.release();
    };
    let (beside, same_id, ()) = tokio::join!(first.post(&beside), other_session.post(&same_id), cancelling);
    beside.is("ok");
    same_id.is("ok");
}

#[tokio::test]
async fn a_call_that_is_cancelled_or_whose_session_ends_at_another_replica_takes_back_its_question() {
    let mock = Mock::start().await;
    let replicas = Replicas::start(Setup::new(&mock).policy(CONFIRMED)).await;
    let [first, second] = replicas.session("alice").await;
    for is_deleted in [false, true] {
        let call = first.message("tools/call", json!({ "name": "plain" }));
        let mut events = first.open(&call).await;
        let question = events.next_of("elicitation/create").await;
        if is_deleted {
            second.verb("DELETE").await.with_status(200);
        } else {
            second.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await.with_status(202);
        }
        assert_eq!(events.next_of("notifications/cancelled").await["params"]["requestId"], question["id"]);
        events.end().await.is("nothing");
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_stream_follows_what_the_client_sets_at_another_replica_and_ends_with_the_session() {
    let mock = Mock::start().await;
    let mut gets = streams(&mock, "GET");
    let replicas = Replicas::start(Setup::new(&mock)).await;
    let [first, second] = replicas.session("alice").await;
    let mut events = second.listen(&[]).await;
    let (_, upstream) = gets.recv().await.unwrap();
    // Sends the same messages until the client gets just those that are expected.
    let mut comes_to_get = async |expected: &[&str]| {
        eventually(&format!("{expected:?}"), async || {
            for uri in ["x://a", "x://b"] {
                upstream.send(notice("resources/updated", json!({ "uri": uri }))).unwrap();
            }
            for level in ["info", "error"] {
                upstream.send(notice("message", json!({ "level": level, "data": 1 }))).unwrap();
            }
            let mut got = Vec::new();
            while got.last().is_none_or(|last| last != "error") {
                let params = events.next().await.unwrap()["params"].take();
                got.push(params.get("uri").unwrap_or(&params["level"]).clone());
            }
            got == expected
        })
        .await;
    };
    first.request("logging/setLevel", json!({ "level": "error" })).await.is("ok");
    let subscribing = [(&first, "x://a"), (&second, "x://b")]
        .map(async |(client, uri)| _ = client.request("resources/subscribe", json!({ "uri": uri })).await.is("ok"));
    futures_util::future::join_all(subscribing).await;
    comes_to_get(&["x://a", "x://b", "error"]).await;
    first.request("resources/unsubscribe", json!({ "uri": "x://b" })).await.is("ok");
    comes_to_get(&["x://a", "error"]).await;

    first.verb("DELETE").await.with_status(200);
    events.end().await;
    assert_eq!((mock.seen("initialize").len(), mock.seen("DELETE").len()), (1, 1));
}

#[tokio::test]
async fn a_subscription_reaches_the_process_of_the_replica_that_holds_the_stream() {
    let replicas = Replicas::start(Setup::of(json!({ "command": node("mcp-server-everything") }))).await;
    let [first, second] = replicas.session("alice").await;
    let mut events = second.listen(&[]).await;
    second.call("toggle-subscriber-updates", json!({})).await.is("ok");
    let uri = "demo://resource/dynamic/text/1";
    first.request("resources/subscribe", json!({ "uri": uri })).await.is("ok");
    assert_eq!(events.next_of("notifications/resources/updated").await["params"]["uri"], uri);
}

#[tokio::test]
async fn the_replicas_share_the_session_that_replaces_one_which_the_server_has_lost() {
    let mock = Mock::start().await;
    let mut gets = streams(&mock, "GET");
    let replicas = Replicas::start(Setup::new(&mock)).await;
    let [first, second] = replicas.session("alice").await;
    let _events = second.listen(&[]).await;
    let _old_stream = gets.recv().await.unwrap();
    mock.on("tools/call", |seen| match seen.header("mcp-session-id").unwrap() {
        "session-1" => status(404),
        session => seen.says(session),
    });
    for client in [&first, &second] {
        assert_eq!(client.call("read", json!({})).await.is("ok").said(), "session-2");
    }
    assert_eq!(mock.awaits("GET", 2).await.header("mcp-session-id"), Some("session-2"));
    second.verb("DELETE").await.with_status(200);
    assert_eq!(mock.awaits("DELETE", 1).await.header("mcp-session-id"), Some("session-2"));
}

#[tokio::test]
async fn calls_in_a_session_do_not_ask_the_store() {
    const CALLS: u128 = 200;
    let mock = Mock::start().await;
    let replicas = Replicas::start(Setup::new(&mock)).await;
    let [_, second] = replicas.session("alice").await;
    second.call("read", json!({})).await.is("ok");
    let started = Instant::now();
    replicas.redis.ask("CONFIG RESETSTAT");
    for _ in 0..CALLS {
        second.call("read", json!({})).await.is("ok");
    }
    let stats: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut replicas.redis.connection()).unwrap();
    let commands = u128::from(stats.get::<u64>("total_commands_processed").unwrap());
    // Each replica sends about twelve commands a second, whatever its clients do.
    let background = started.elapsed().as_millis() * 25 / 1000;
    assert!(commands < background + CALLS / 2, "{commands} commands in {:?}", started.elapsed());
}

#[tokio::test]
async fn without_redis_reads_go_on_and_an_answer_at_another_replica_can_be_sent_again() {
    let mock = Mock::start().await;
    let mut replicas = Replicas::start(Setup::new(&mock).policy(CONFIRMED)).await;
    let [first, second] = replicas.session("alice").await;
    replicas.redis.kill();
    for client in [&first, &second] {
        client.call("read", json!({})).await.is("ok");
        assert_eq!(mock.last_call().header("mcp-session-id"), Some("session-1"));
        client.answering("accept", "tools/call", json!({ "name": "plain" })).await.answer.is("ok");
    }

    let (events, question) = call_to_confirm(&first).await;
    let yes = response_to(&question, "accept");
    second.post(&yes).await.with_status(503).is("STORE_UNAVAILABLE");
    assert_eq!(mock.calls(), 4);
    replicas.redis.restart();
    eventually("the answer to be taken", async || second.post(&yes).await.status == 202).await;
    events.end().await.is("ok");
}

#[tokio::test]
async fn an_answer_at_another_replica_outwaits_a_short_outage_of_redis() {
    let mock = Mock::start().await;
    let mut replicas = Replicas::start(Setup::new(&mock).policy(CONFIRMED)).await;
    let [first, second] = replicas.session("alice").await;
    let (events, question) = call_to_confirm(&first).await;
    let yes = response_to(&question, "accept");
    replicas.redis.kill();
    let (answered, ()) = tokio::join!(second.post(&yes), async {
        sleep(2000).await;
        replicas.redis.restart();
    });
    answered.with_status(202);
    events.end().await.is("ok");
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn a_yes_does_not_run_a_call_whose_cancellation_its_replica_has_missed() {
    let mock = Mock::start().await;
    let replicas = Replicas::start(Setup::new(&mock).policy(CONFIRMED)).await;
    let [first, second] = replicas.session("alice").await;
    let call = first.message("tools/call", json!({ "name": "plain" }));
    let mut events = first.open(&call).await;
    let question = events.next_of("elicitation/create").await;
    replicas.gateways[0].signal(Signal::STOP);
    second.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await.with_status(202);
    // Longer than a notice lasts.
    sleep(10_500).await;
    replicas.gateways[0].signal(Signal::CONT);
    first.post(&response_to(&question, "accept")).await.with_status(202);
    events.end().await.is("nothing");
    assert_eq!(mock.calls(), 0);

    let mut with_same_id = first.open(&call).await;
    first.post(&response_to(&with_same_id.next_of("elicitation/create").await, "accept")).await.with_status(202);
    with_same_id.end().await.is("ok");
}

#[tokio::test]
async fn of_two_sessions_that_replace_a_lost_one_at_once_the_unused_one_is_closed() {
    let mock = Mock::start().await;
    let replicas = Replicas::start(Setup::new(&mock)).await;
    let [first, second] = replicas.session("alice").await;
    for client in [&first, &second] {
        client.call("read", json!({})).await.is("ok");
    }
    mock.on("tools/call", |seen| match seen.header("mcp-session-id").unwrap() {
        "session-1" => status(404),
        session => seen.says(session),
    });
    let delay = mock.delay("initialize");
    let (one, other, ()) = tokio::join!(first.call("read", json!({})), second.call("read", json!({})), async {
        mock.awaits("initialize", 3).await;
        drop(delay);
    });
    let closed = mock.awaits("DELETE", 1).await;
    let kept = first.call("read", json!({})).await;
    assert_eq!(second.call("read", json!({})).await.said(), kept.said());
    let unused = [one.said(), other.said()].into_iter().find(|session| *session != kept.said());
    assert_eq!(closed.header("mcp-session-id"), unused);
}
