//! An approved call runs when it is next sent, and at most once.

use futures_util::future::join_all;

use super::*;
use crate::support::mock::status;
use crate::support::questions::{ask_once, next_round};

#[tokio::test]
async fn an_approved_call_runs_once_when_it_is_sent_again() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = setup(&mock).store(store);
        let mut gateway = setup.start().await;
        for (round, client) in gateway.both().await.iter().enumerate() {
            let (key, arguments) = (format!("k{round}"), amount(round as u32));
            let answer = client.write("another conversation", arguments.clone()).await;
            let id = pending(&answer);
            let refusal = answer.refusal();
            assert_eq!(refusal["url"], format!("{}/console/approvals/{id}", gateway.base));
            assert!(refusal["action"] == "retry" && refusal["retryAfterMs"].is_u64(), "{refusal}");
            assert_has(&refusal["hint"], "A manager must agree.");
            assert_eq!(request(&gateway, &id).await["arguments"], arguments);

            approve(&gateway, &id).await;
            assert_eq!(mock.calls(), round, "the gateway never runs a call unasked");
            client.write(&key, arguments.clone()).await.is("ok");
            client.write(&key, arguments.clone()).await.is("replayed");
            assert_eq!(request(&gateway, &id).await["state"], "used");
            assert!(pending_ids(&gateway, "manager").await.is_empty());

            let call = gateway.audited(json!({ "approval_id": id, "method": "tools/call", "outcome": "ok" })).await;
            let decision = gateway.audited(json!({ "approval_id": id, "method": "approvals/approve" })).await;
            assert_eq!((&call["approved_by"], &decision["subject"]), (&json!(["manager"]), &json!("manager")));
            assert_eq!((&decision["address"], &decision["policy"]), (&json!("127.0.0.1"), &call["policy"]));
            assert!(call["call_digest"].is_string() && call["call_digest"] == decision["call_digest"]);
        }
        let again = pending(&gateway.alice().write("a new key", amount(0)).await);
        assert_eq!(gateway.metric(&["toolgate_approvals_total", "used"]).await, 2.0);

        gateway.stop().await;
        let gateway = setup.start().await;
        assert_eq!(pending(&gateway.alice().write("a new key", amount(0)).await), again);
        let page = gateway.signed_in("manager").await.get(&format!("/console/approvals/{again}")).await;
        assert_has(page.text.to_lowercase(), "identical");
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test]
async fn prompts_and_resources_can_need_approval() {
    let mock = Mock::start().await;
    mock.answers("prompts/get", json!({ "messages": [] })).answers("resources/read", json!({ "contents": [] }));
    let gateway = setup(&mock).start().await;
    for (method, params) in
        [("prompts/get", json!({ "name": "greet" })), ("resources/read", json!({ "uri": "file:///secret/a" }))]
    {
        let id = pending(&gateway.alice().request(method, params.clone()).await);
        assert!(mock.seen(method).is_empty());
        approve(&gateway, &id).await;
        gateway.alice().request(method, params.clone()).await.is("ok");
        assert_ne!(pending(&gateway.alice().request(method, params).await), id);
    }
    // The read of another resource is no way to the contents of one that needs approval.
    mock.answers("resources/read", json!({ "contents": [{ "uri": "file:///secret/a", "text": "hidden" }] }));
    let answer = gateway.alice().request("resources/read", json!({ "uri": "file:///open" })).await;
    assert!(!answer.is("FORBIDDEN").text.contains("hidden"));
}

#[tokio::test]
async fn a_waiting_call_goes_on_with_a_decision_at_another_replica() {
    let mock = Mock::start().await;
    let setup = holding(setup(&mock).store(Store::Redis));
    let (first, second) = (setup.start().await, setup.start().await);
    let cases = [("approve", "ok"), ("deny", "APPROVAL_DENIED"), ("revoke", "APPROVAL_DENIED")];
    for client in first.both().await {
        for (action, outcome) in cases {
            let arguments = json!({ "case": format!("{action} {}", client.revision) });
            let deciding = async { decide(&second, "manager", action, &next_request(&second).await).await };
            let (answer, decided) = tokio::join!(client.call("plain", arguments), deciding);
            decided.with_status(200);
            answer.is(outcome);
        }
    }
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn a_waiting_call_is_answered_at_shutdown_and_its_request_stays() {
    let mock = Mock::start().await;
    let setup = holding(setup(&mock));
    let mut gateway = setup.start().await;
    let alice = gateway.alice();
    let stopping = async {
        let id = next_request(&gateway).await;
        gateway.stop().await;
        id
    };
    let (answer, id) = tokio::join!(alice.call("plain", amount(1)), stopping);
    assert_eq!(pending(&answer), id);
    assert_eq!(pending_ids(&setup.start().await, "manager").await, [id]);
}

#[tokio::test]
async fn replicas_that_get_the_call_together_run_it_once() {
    let mock = Mock::start().await;
    let setup = setup(&mock).store(Store::Redis);
    let gateways = [setup.start().await, setup.start().await, setup.start().await];
    let together = async |tool: &str, key: &dyn Fn(usize) -> Value| {
        let calls = (0..24).map(|index| {
            let mut arguments = key(index);
            arguments["amount"] = 1.into();
            let alice = gateways[index % 3].alice();
            async move { alice.call(tool, arguments).await }
        });
        join_all(calls).await
    };
    type KeyOfCall = dyn Fn(usize) -> Value;
    let cases: [(&str, &KeyOfCall, &str); 3] = [
        ("write", &|_| json!({ "idempotencyKey": "same" }), "replayed"),
        ("write", &|index| json!({ "idempotencyKey": format!("k{index}") }), "APPROVAL_PENDING"),
        ("plain", &|_| json!({}), "APPROVAL_PENDING"),
    ];
    for (round, (tool, key, others_get)) in cases.into_iter().enumerate() {
        let mut ids = Vec::from_iter(together(tool, key).await.iter().map(pending));
        ids.dedup();
        assert_eq!(ids.len(), 1, "{ids:?}");
        approve(&gateways[0], &ids[0]).await;
        let outcomes = Vec::from_iter(together(tool, key).await.iter().map(Answer::outcome));
        let count = |wanted: &str| outcomes.iter().filter(|outcome| *outcome == wanted).count();
        assert_eq!((count("ok"), count(others_get)), (1, 23), "{outcomes:?}");
        assert_eq!(mock.calls(), round + 1);
        if others_get == "replayed" {
            assert!(pending_ids(&gateways[1], "manager").await.is_empty(), "a retry opens no request");
        }
    }
}

#[tokio::test]
async fn an_approval_is_given_back_only_if_the_call_was_certainly_not_run() {
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = setup(&mock).store(store).start().await;
        let id = pending(&gateway.alice().write("k", amount(1)).await);
        approve(&gateway, &id).await;
        mock.on("tools/call", |_| status(429));
        assert_eq!(gateway.alice().write("k", amount(1)).await.refusal()["action"], "retry");
        assert_eq!(request(&gateway, &id).await["state"], "approved");

        mock.on("tools/call", |_| status(500));
        gateway.alice().write("k", amount(1)).await.is("OUTCOME_UNKNOWN");
        mock.behaves_as_usual();
        gateway.alice().write("k", amount(1)).await.is("OUTCOME_UNKNOWN");
        assert!(pending_ids(&gateway, "manager").await.is_empty());
        assert_ne!(pending(&gateway.alice().write("another", amount(1)).await), id);
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test]
async fn later_rounds_carry_the_approval_and_a_copy_of_one_does_not() {
    let mock = Mock::start().await;
    ask_once(&mock, "tools/call", json!({ "content": [] }));
    let gateway = setup(&mock).start().await;
    for (tool, arguments) in [("plain", json!({})), ("write", json!({ "idempotencyKey": "k" }))] {
        let alice = gateway.alice().interactive();
        let params = json!({ "name": tool, "arguments": arguments });
        approve(&gateway, &pending(&alice.request("tools/call", params.clone()).await)).await;
        let second_round = next_round(&params, &alice.request("tools/call", params.clone()).await, "accept");
        alice.request("tools/call", second_round.clone()).await.is("ok");
        let calls = mock.calls();
        alice.request("tools/call", second_round).await.is(if tool == "write" {
            "replayed"
        } else {
            "APPROVAL_PENDING"
        });
        assert_eq!(mock.calls(), calls);
    }
    assert_eq!(mock.calls(), 4);
}

#[tokio::test]
async fn a_confirmation_comes_first_and_an_approval_does_not_replace_it() {
    let mock = Mock::start().await;
    let rules = format!("{RULE}\n  - {{ id: sure, confirm: {{ tools: [plain], with: user }} }}");
    let gateway = holding(setup(&mock)).policy(&policy_with(&rules)).start().await;
    gateway.alice().call("plain", amount(1)).await.is("CONFIRMATION_REQUIRED");
    assert!(pending_ids(&gateway, "manager").await.is_empty());
    for client in [gateway.alice().interactive(), gateway.alice().interactive().speaking(HANDSHAKE).initialize().await]
    {
        let calling = client.answering("accept", "tools/call", json!({ "name": "plain", "arguments": amount(1) }));
        let (dialogue, ()) = tokio::join!(calling, async { approve(&gateway, &next_request(&gateway).await).await });
        dialogue.answer.is("ok");
        assert_eq!(dialogue.questions.len(), 1);
    }
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn policy_and_budget_are_checked_before_asking_and_again_before_running() {
    let mock = Mock::start().await;
    let budget = "\nbudgets: [{ id: daily, tools: [plain, read], sum: args.amount, max: 10, per: 1d }]";
    mock.declares(&["amount"]);
    let gateway = setup(&mock).policy(&(policy_with(RULE) + budget)).start().await;
    let alice = gateway.alice();
    alice.call("plain", amount(11)).await.is("BUDGET_EXCEEDED");
    assert!(pending_ids(&gateway, "manager").await.is_empty());

    let id = pending(&alice.call("plain", amount(6)).await);
    approve(&gateway, &id).await;
    alice.call("read", amount(5)).await.is("ok");
    alice.call("plain", amount(6)).await.is("BUDGET_EXCEEDED");

    gateway.setup.clone().policy(&policy_with(&format!("{RULE}\n  - {{ id: stop, deny: {{ tools: [plain] }} }}")));
    gateway.reload().await;
    alice.call("plain", amount(6)).await.is("FORBIDDEN");
    assert_eq!((mock.calls(), &request(&gateway, &id).await["state"]), (1, &json!("approved")));
}

#[tokio::test]
async fn nothing_runs_while_the_store_is_down_or_a_replica_of_it_lags() {
    let mock = Mock::start().await;
    let mut primary = Redis::start("");
    let replica = primary.replica();
    let setup = setup(&mock).redis(&primary).config(json!({ "store": { "redis": { "wait_replicas": 1 } } }));
    let gateway = setup.start().await;
    let id = pending(&gateway.alice().call("plain", amount(1)).await);
    approve(&gateway, &id).await;
    replica.freeze();
    gateway.alice().call("plain", amount(1)).await.is("STORE_UNAVAILABLE");
    replica.thaw();
    eventually("the approval is back", async || request(&gateway, &id).await["state"] == "approved").await;
    primary.kill();
    gateway.alice().call("plain", amount(1)).await.is("STORE_UNAVAILABLE");
    assert_eq!(mock.calls(), 0);
}
