//! A handshake server asks a stateless client something in the middle of a call.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::{ELICIT, server_of};
use crate::support::mock::{event, notice, streams};
use crate::support::questions::next_round;
use crate::support::*;

/// A server whose calls the test plays by hand.
struct Server {
    mock: Mock,
    calls: UnboundedReceiver<(Seen, UnboundedSender<String>)>,
}

/// A call that the server is half-way through.
struct Handler {
    call: Seen,
    stream: UnboundedSender<String>,
}

impl Server {
    async fn start() -> Self {
        let mock = server_of(HANDSHAKE).await;
        Self { calls: streams(&mock, "tools/call"), mock }
    }

    async fn next_call(&mut self) -> Handler {
        let (call, stream) = self.calls.recv().await.unwrap();
        Handler { call, stream }
    }

    /// Has `client` make a call, about which the server asks one question.
    async fn asks(&mut self, client: &Client, params: &Value) -> (Answer, Handler) {
        let asking = async {
            let handler = self.next_call().await;
            handler.stream.send(question("first")).unwrap();
            handler
        };
        let (asked, handler) = tokio::join!(client.request("tools/call", params.clone()), asking);
        assert_eq!(messages(&asked), ["first"]);
        (asked, handler)
    }

    /// The `count`th response that the server has been sent.
    async fn answer(&self, count: usize) -> Value {
        self.mock.awaits("POST", count).await.body
    }
}

impl Handler {
    fn finish(&self, result: Value) {
        self.stream.send(event(self.call.reply(result))).unwrap();
    }
}

fn question(id: &str) -> String {
    event(json!({ "jsonrpc": "2.0", "id": id, "method": ELICIT, "params": { "message": id } }))
}

fn messages(asked: &Answer) -> Vec<&str> {
    let questions = asked.is("input_required").result()["inputRequests"].as_object().unwrap();
    questions.values().map(|question| question["params"]["message"].as_str().unwrap()).collect()
}

fn write() -> Value {
    json!({ "name": "write", "arguments": { "idempotencyKey": "k" }, "_meta": { "progressToken": "p" } })
}

fn done() -> Value {
    json!({ "content": [{ "type": "text", "text": "done" }] })
}

#[tokio::test]
async fn answers_reach_the_waiting_call_from_this_replica_and_from_another() {
    for (store, replicas) in [(Store::Embedded, 1), (Store::Redis, 1), (Store::Redis, 2)] {
        let mut server = Server::start().await;
        let budget = "budgets: [{ id: one, tools: [write], max: 1, per: 24h }]";
        let setup = Setup::new(&server.mock).store(store).open_policy(budget);
        let gateways = futures_util::future::join_all((0..replicas).map(|_| setup.start())).await;
        let (first, later) = (gateways[0].alice().interactive(), gateways[replicas - 1].alice().interactive());
        let (asked, handler) = server.asks(&first, &write()).await;
        assert_eq!(gateways[0].metric(&["toolgate_held_calls"]).await, 1.0);
        assert_eq!(setup.cli("writes list --json").await.json()[0]["state"], "running");

        // Without the answer, a repeat gets the same question, with the request state or without.
        let repeated = later.request("tools/call", write()).await;
        assert_eq!(repeated.result()["inputRequests"], asked.result()["inputRequests"]);
        let mut unanswered = next_round(&write(), &asked, "accept");
        unanswered["inputResponses"] = json!({});
        assert_eq!(messages(&later.request("tools/call", unanswered).await), ["first"]);

        let asking_again = async {
            assert_eq!(
                server.answer(1).await,
                json!({ "jsonrpc": "2.0", "id": "first", "result": { "action": "accept" } })
            );
            handler.stream.send(question("second")).unwrap();
        };
        let (asked, ()) =
            tokio::join!(later.request("tools/call", next_round(&write(), &repeated, "accept")), asking_again);
        assert_eq!(messages(&asked), ["second"]);

        let finishing = async {
            assert_eq!(server.answer(2).await["result"]["action"], "decline");
            let token = &handler.call.params()["_meta"]["progressToken"];
            handler.stream.send(notice("progress", json!({ "progressToken": token, "progress": 1 }))).unwrap();
            handler.finish(done());
        };
        let mut last_round = next_round(&write(), &asked, "decline");
        last_round["_meta"]["progressToken"] = json!("later");
        let (answer, ()) = tokio::join!(later.request("tools/call", last_round.clone()), finishing);
        assert_eq!(answer.is("ok").said(), "done");
        assert_eq!(answer.events[0]["params"], json!({ "progressToken": "later", "progress": 1 }));

        later.request("tools/call", last_round).await.is("replayed");
        assert_eq!([server.mock.calls(), server.mock.seen("POST").len()], [1, 2], "{store:?} {replicas}");
        gateways[0].audited(json!({ "name": "write", "late": true, "outcome": "ok" })).await;
        eventually("the call to be let go", async || gateways[0].metric(&["toolgate_held_calls"]).await == 0.0).await;
    }
}

#[tokio::test]
async fn an_answer_is_decided_under_the_policy_in_force_and_only_for_its_own_caller() {
    let mut server = Server::start().await;
    let gateway = Setup::new(&server.mock).start().await;
    let client = gateway.alice().interactive();
    let (asked, _handler) = server.asks(&client, &write()).await;
    let round = next_round(&write(), &asked, "accept");
    gateway.client("bob").interactive().request("tools/call", round.clone()).await.is("-32602");
    let _ = gateway.setup.clone().policy("rules: [{ id: reads, allow: { tools: [read] }, to: anyone }]");
    gateway.reload().await;
    client.request("tools/call", round).await.is("FORBIDDEN");
    assert!(server.mock.seen("POST").is_empty());
}

#[tokio::test]
async fn a_question_that_nobody_answers_is_cancelled_and_the_result_is_still_recorded() {
    let mut server = Server::start().await;
    let gateway = Setup::new(&server.mock).upstream(json!({ "max_duration": "6s" })).start().await;
    let client = gateway.alice().interactive();
    let (_, handler) = server.asks(&client, &write()).await;
    assert_eq!(server.answer(1).await["result"], json!({ "action": "cancel" }));
    handler.finish(done());
    assert_eq!(client.request("tools/call", write()).await.is("replayed").said(), "done");
    assert_eq!(server.mock.calls(), 1);
}

#[tokio::test]
async fn a_waiting_call_that_is_lost_is_never_sent_again() {
    for (params, outcome) in [
        (write(), "OUTCOME_UNKNOWN"),
        (json!({ "name": "plain" }), "OUTCOME_UNKNOWN"),
        (json!({ "name": "read" }), "UPSTREAM_UNAVAILABLE"),
    ] {
        let mut server = Server::start().await;
        let gateway = Setup::new(&server.mock).start().await;
        let client = gateway.alice().interactive();
        let (asked, handler) = server.asks(&client, &params).await;
        drop(handler);
        gateway.audited(json!({ "late": true, "outcome": outcome })).await;
        for _ in 0..2 {
            client.request("tools/call", next_round(&params, &asked, "accept")).await.is(outcome);
        }
        assert_eq!(server.mock.calls(), 1);
    }
}

#[tokio::test]
async fn a_write_whose_replica_is_killed_while_it_waits_is_unknown_at_the_others() {
    let mut server = Server::start().await;
    let setup = Setup::new(&server.mock).store(Store::Redis);
    let (mut holder, other) = (setup.start().await, setup.start().await);
    let (asked, _handler) = server.asks(&holder.alice().interactive(), &write()).await;
    holder.kill();
    let client = other.alice().interactive();
    client.request("tools/call", next_round(&write(), &asked, "accept")).await.is("OUTCOME_UNKNOWN");
    client.request("tools/call", write()).await.is("OUTCOME_UNKNOWN");
    assert_eq!(server.mock.calls(), 1);
}

#[tokio::test]
async fn a_shutdown_cancels_the_question_so_that_the_write_can_finish() {
    let mut server = Server::start().await;
    let mut gateway = Setup::new(&server.mock).start().await;
    let (_, handler) = server.asks(&gateway.alice().interactive(), &write()).await;
    let finishing = async {
        assert_eq!(server.answer(1).await["result"]["action"], "cancel");
        handler.finish(done());
    };
    tokio::join!(gateway.stop(), finishing);
    gateway.setup.start().await.alice().request("tools/call", write()).await.is("replayed");
}

#[tokio::test]
async fn hanging_up_on_a_later_round_cancels_a_read() {
    let mut server = Server::start().await;
    let gateway = Setup::new(&server.mock).start().await;
    let (client, read) = (gateway.alice().interactive(), json!({ "name": "read" }));
    let (asked, handler) = server.asks(&client, &read).await;
    tokio::select! {
        answer = client.request("tools/call", next_round(&read, &asked, "accept")) => panic!("{answer:?}"),
        _ = server.answer(1) => {}
    }
    assert_eq!(server.mock.awaits("notifications/cancelled", 1).await.params()["requestId"], handler.call.body["id"]);
}

#[tokio::test]
async fn a_question_on_the_notification_stream_goes_to_the_only_call_that_it_can_be_about() {
    let mut server = Server::start().await;
    let mut gets = streams(&server.mock, "GET");
    let gateway = Setup::new(&server.mock).start().await;
    let client = gateway.alice().interactive();
    let call = || {
        let client = client.clone();
        tokio::spawn(async move { client.call("read", json!({})).await })
    };
    let (first, _first_handler) = (call(), server.next_call().await);
    let (_, notifications) = gets.recv().await.unwrap();
    notifications.send(question("first")).unwrap();
    assert_eq!(messages(&first.await.unwrap()), ["first"]);

    // The first call is waiting for its answer, so it is not the one that asks.
    let (second, _second_handler) = (call(), server.next_call().await);
    notifications.send(question("second")).unwrap();
    assert_eq!(messages(&second.await.unwrap()), ["second"]);

    let _both = [(call(), server.next_call().await), (call(), server.next_call().await)];
    notifications.send(question("either")).unwrap();
    let refused = server.answer(1).await;
    assert!(refused["id"] == "either" && refused["error"].is_object(), "{refused}");
}

#[tokio::test]
async fn a_question_that_the_client_cannot_be_asked_is_refused_and_a_read_then_says_what_is_missing() {
    let mut server = Server::start().await;
    let gateway = Setup::new(&server.mock).start().await;
    let serving = async {
        let handler = server.next_call().await;
        handler.stream.send(question("first")).unwrap();
        assert!(server.answer(1).await["error"].is_object());
        handler.finish(json!({ "content": [], "isError": true }));
    };
    let client = gateway.alice();
    let (answer, ()) = tokio::join!(client.call("read", json!({})), serving);
    let required = &answer.is("-32021").body["error"]["data"]["requiredCapabilities"];
    assert_eq!(*required, json!({ "elicitation": { "form": {} } }));
}

#[tokio::test]
async fn a_real_server_asks_over_each_of_its_transports() {
    let [http, sse] = [free_port(), free_port()];
    let everything = node("mcp-server-everything");
    let _servers = tokio::join!(serve(&everything, http, &["streamableHttp"]), serve(&everything, sse, &["sse"]));
    for upstream in [
        json!({ "command": everything }),
        json!({ "url": format!("http://127.0.0.1:{http}/mcp") }),
        json!({ "url": format!("http://127.0.0.1:{sse}/sse") }),
    ] {
        let gateway = Setup::of(upstream.clone()).start().await;
        let call = json!({ "name": "trigger-elicitation-request" });
        let dialogue = gateway.alice().interactive().answering("decline", "tools/call", call).await;
        assert_eq!(dialogue.questions.len(), 1, "{upstream}");
        assert_has(dialogue.answer.is("ok").said(), "declined");
    }
}

#[tokio::test]
async fn a_write_that_has_had_an_answer_is_not_started_again_for_a_url() {
    for generation in 0..2 {
        let mut server = Server::start().await;
        let gateway = Setup::new(&server.mock).start().await;
        let client = gateway.alice().capable(json!({ "elicitation": { "form": {}, "url": {} } }));
        let client = if generation == 0 { client } else { client.initialize().await };
        let serving = async {
            let handler = server.next_call().await;
            handler.stream.send(question("first")).unwrap();
            server.answer(1).await;
            let link = json!({ "mode": "url", "elicitationId": "e", "url": "https://example.com", "message": "Go." });
            let error = json!({ "code": -32042, "message": "Open it.", "data": { "elicitations": [link] } });
            handler
                .stream
                .send(event(json!({ "jsonrpc": "2.0", "id": handler.call.body["id"], "error": error })))
                .unwrap();
        };
        tokio::join!(client.answering("accept", "tools/call", write()), serving).0.answer.is("-32042");
        client.request("tools/call", write()).await.is("replayed");
        assert_eq!(server.mock.calls(), 1);
    }
}

#[tokio::test]
async fn answers_are_held_back_once_the_policy_asks_for_a_confirmation_that_the_call_did_not_have() {
    let mut server = Server::start().await;
    let setup = Setup::new(&server.mock).store(Store::Redis);
    let gateways = [setup.start().await, setup.start().await];
    let (asked, _handler) = server.asks(&gateways[0].alice().interactive(), &write()).await;
    let rules = "rules: [{ id: all, allow: { tools: ['*'] }, to: anyone }, { id: sure, confirm: { tools: [write], with: user } }]";
    let _ = setup.policy(&format!("{rules}\ntools: {{ write: {{ effect: write }} }}"));
    for gateway in gateways.iter().rev() {
        gateway.reload().await;
        gateway
            .alice()
            .interactive()
            .request("tools/call", next_round(&write(), &asked, "accept"))
            .await
            .is("FORBIDDEN");
    }

    // A call that begins under the new policy has its confirmation.
    let other = json!({ "name": "write", "arguments": { "idempotencyKey": "other" } });
    let serving = async {
        let handler = server.next_call().await;
        handler.stream.send(question("second")).unwrap();
        assert_eq!(server.answer(1).await["id"], "second");
        handler.finish(done());
    };
    let client = gateways[0].alice().interactive();
    let (dialogue, ()) = tokio::join!(client.answering("accept", "tools/call", other), serving);
    assert_eq!((dialogue.answer.is("ok").said(), dialogue.questions.len()), ("done", 2));
}

#[tokio::test]
async fn copies_of_a_round_at_two_replicas_both_get_the_result_and_only_one_as_new() {
    for (params, repeat) in [(json!({ "name": "plain" }), "ok"), (write(), "replayed")] {
        for order in [[0, 1], [1, 0]] {
            let mut server = Server::start().await;
            let setup = Setup::new(&server.mock).store(Store::Redis);
            let gateways = [setup.start().await, setup.start().await];
            let (asked, handler) = server.asks(&gateways[0].alice().interactive(), &params).await;
            let [first, second] = order.map(|index| gateways[index].alice().interactive());
            let round = next_round(&params, &asked, "accept");
            let finishing = async {
                server.answer(1).await;
                handler.finish(done());
            };
            tokio::join!(first.request("tools/call", round.clone()), finishing).0.is("ok");
            assert_eq!(second.request("tools/call", round).await.is(repeat).said(), "done");
        }
    }
}
