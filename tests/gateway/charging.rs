//! A call is counted and charged once, however many rounds it takes.

use futures_util::future::join_all;

use crate::support::questions::{ask_once, next_round};
use crate::support::*;

/// A limit with room for one call and not for two.
#[derive(Clone, Copy, Debug)]
struct Limit {
    section: &'static str,
    settings: &'static str,
    refusal: &'static str,
}

const RATE: Limit = Limit { section: "rate_limits", settings: "calls: 1, per: 100h", refusal: "RATE_LIMITED" };
/// A limit that reads arguments is counted at a later stage than one that does not.
const RATE_BY_ARGUMENT: Limit = Limit { settings: "calls: 1, per: 100h, by: args.owner", ..RATE };
const BUDGET: Limit =
    Limit { section: "budgets", settings: "sum: args.cost, max: 100, per: 100h", refusal: "BUDGET_EXCEEDED" };

#[derive(Clone, Copy, Debug, PartialEq)]
enum AskedBy {
    Server,
    Gateway,
    Both,
}

/// Each of the tools `plain` and `write` has a limit of its own.
fn setup(mock: &Mock, store: Store, limit: Limit, asked_by: AskedBy) -> Setup {
    mock.declares(&["cost", "owner"]);
    let mut policy = "tools: { write: { effect: write } }\nrules:\n".to_owned();
    policy += "  - { id: all, allow: { tools: [plain, write] }, to: anyone }\n";
    if asked_by != AskedBy::Server {
        policy += "  - { id: sure, confirm: { tools: [plain, write], with: user } }\n";
    }
    if asked_by != AskedBy::Gateway {
        ask_once(mock, "tools/call", json!({ "content": [] }));
    }
    policy += &format!("{}:\n", limit.section);
    for tool in ["plain", "write"] {
        policy += &format!("  - {{ id: {tool}, tools: [{tool}], {} }}\n", limit.settings);
    }
    Setup::new(mock).store(store).policy(&policy)
}

fn call(tool: &str, owner: &str, key: &str) -> Value {
    let mut arguments = json!({ "cost": 60, "owner": owner });
    if tool == "write" {
        arguments["idempotencyKey"] = key.into();
    }
    json!({ "name": tool, "arguments": arguments })
}

/// Asserts that one call gets through all its rounds, and that it has then used up the limit.
async fn assert_room_for_one_call(limit: Limit, asked_by: AskedBy) {
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = setup(&mock, store, limit, asked_by).start().await;
        let stateless = gateway.alice().interactive();
        let session = gateway.client("bob").interactive().initialize().await;
        for (owner, client) in [("bob", session), ("alice", stateless)] {
            for tool in ["write", "plain"] {
                let case = format!("{tool}, {}, {store:?}", client.revision);
                let first = client.answering("accept", "tools/call", call(tool, owner, "first")).await;
                assert_eq!(first.answer.outcome(), "ok", "{case}");
                assert_eq!(first.questions.len(), if asked_by == AskedBy::Both { 2 } else { 1 }, "{case}");

                let sent = mock.calls();
                let second = client.answering("accept", "tools/call", call(tool, owner, "second")).await;
                assert_eq!(second.answer.outcome(), limit.refusal, "{case}");
                assert_eq!(mock.calls(), sent, "{case}");
            }
        }
    }
}

#[tokio::test]
async fn a_call_with_a_question_from_the_server_is_charged_once() {
    assert_room_for_one_call(BUDGET, AskedBy::Server).await;
}

#[tokio::test]
async fn a_call_with_a_question_from_the_server_is_counted_once() {
    assert_room_for_one_call(RATE, AskedBy::Server).await;
    assert_room_for_one_call(RATE_BY_ARGUMENT, AskedBy::Server).await;
}

#[tokio::test]
async fn a_confirmed_call_is_charged_once() {
    assert_room_for_one_call(BUDGET, AskedBy::Gateway).await;
}

#[tokio::test]
async fn a_confirmed_call_is_counted_once() {
    assert_room_for_one_call(RATE, AskedBy::Gateway).await;
    assert_room_for_one_call(RATE_BY_ARGUMENT, AskedBy::Gateway).await;
}

#[tokio::test]
async fn a_confirmed_call_with_a_question_from_the_server_is_counted_and_charged_once() {
    assert_room_for_one_call(BUDGET, AskedBy::Both).await;
    assert_room_for_one_call(RATE, AskedBy::Both).await;
}

/// Makes the first round of a call, and gives the parameters of the second.
async fn second_round(client: &Client, tool: &str) -> Value {
    let params = call(tool, "alice", "k");
    next_round(&params, &client.request("tools/call", params.clone()).await, "accept")
}

/// Two gateways, or one where the store cannot be shared.
async fn replicas(setup: &Setup, store: Store) -> Vec<Gateway> {
    match store {
        Store::Embedded => vec![setup.start().await],
        Store::Redis => vec![setup.start().await, setup.start().await],
    }
}

#[tokio::test]
async fn a_round_that_is_sent_again_is_a_new_call_on_any_replica() {
    for store in STORES {
        for (limit, asked_by, tool) in [
            (BUDGET, AskedBy::Server, "plain"),
            (RATE, AskedBy::Server, "plain"),
            (RATE, AskedBy::Server, "write"),
            (RATE, AskedBy::Gateway, "plain"),
        ] {
            let case = format!("{tool}, {limit:?}, {asked_by:?}, {store:?}");
            let mock = Mock::start().await;
            let gateways = replicas(&setup(&mock, store, limit, asked_by), store).await;
            let clients = Vec::from_iter(gateways.iter().map(|gateway| gateway.alice().interactive()));
            let round = second_round(&clients[0], tool).await;
            let answer = clients.last().unwrap().request("tools/call", round.clone()).await;
            assert_eq!(answer.outcome(), "ok", "{case}");

            let sent = mock.calls();
            for client in &clients {
                assert_eq!(client.request("tools/call", round.clone()).await.outcome(), limit.refusal, "{case}");
            }
            assert_eq!(mock.calls(), sent, "{case}");
        }
    }
}

#[tokio::test]
async fn of_copies_of_a_round_that_race_only_one_is_covered_by_the_first_round() {
    for store in STORES {
        for limit in [BUDGET, RATE] {
            let mock = Mock::start().await;
            let gateways = replicas(&setup(&mock, store, limit, AskedBy::Server), store).await;
            let round = second_round(&gateways[0].alice().interactive(), "plain").await;
            let send =
                async |gateway: &Gateway| gateway.alice().interactive().request("tools/call", round.clone()).await;
            let answers = join_all(gateways.iter().cycle().take(8).map(send)).await;
            let count = |outcome| answers.iter().filter(|answer| answer.outcome() == outcome).count();
            assert_eq!((count("ok"), count(limit.refusal)), (1, 7), "{limit:?}, {store:?}");
            assert_eq!(mock.calls(), 2);
        }
    }
}

#[tokio::test]
async fn a_round_that_comes_after_a_hundredth_of_the_period_is_charged_again() {
    let limit = Limit { settings: "sum: args.cost, max: 100, per: 100s", ..BUDGET };
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = setup(&mock, store, limit, AskedBy::Server).start().await;
        let alice = gateway.alice().interactive();
        let rounds = [second_round(&alice, "plain").await, second_round(&alice, "write").await];
        sleep(1100).await;
        for round in rounds {
            alice.request("tools/call", round).await.is("BUDGET_EXCEEDED");
        }
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test]
async fn a_confirmation_that_a_reload_puts_between_two_rounds_costs_nothing() {
    for tool in ["plain", "write"] {
        let mock = Mock::start().await;
        let gateway = setup(&mock, Store::Embedded, BUDGET, AskedBy::Server).start().await;
        let alice = gateway.alice().interactive();
        let round = second_round(&alice, tool).await;
        let stricter = setup(&mock, Store::Embedded, BUDGET, AskedBy::Both).read("policies/up.yaml");
        gateway.setup.write("policies/up.yaml", &stricter);
        gateway.reload().await;

        let questions = [alice.request("tools/call", round.clone()).await, alice.request("tools/call", round).await];
        let [first, second] = questions.map(|asked| next_round(&call(tool, "alice", "k"), &asked, "accept"));
        alice.request("tools/call", first).await.is("ok");
        // The payment covers one of the two copies. The other is replayed if it has a key.
        alice.request("tools/call", second).await.is(if tool == "write" { "replayed" } else { "BUDGET_EXCEEDED" });
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test]
async fn asking_for_a_stored_question_again_does_not_extend_the_payment() {
    let limit = Limit { settings: "sum: args.cost, max: 100, per: 300s", ..BUDGET };
    let mock = Mock::start().await;
    let gateway = setup(&mock, Store::Embedded, limit, AskedBy::Server).start().await;
    let questions = json!({ "q": { "method": "elicitation/create", "params": {} } });
    mock.answers("tools/call", json!({ "resultType": "input_required", "inputRequests": questions }));
    let alice = gateway.alice().interactive();

    // The payment covers 3 s. The second round claims the record anew within them, and the third comes after them.
    let round = second_round(&alice, "write").await;
    sleep(1500).await;
    alice.request("tools/call", round).await.is("input_required");
    sleep(1600).await;
    let from_record = second_round(&alice, "write").await;
    alice.request("tools/call", from_record).await.is("BUDGET_EXCEEDED");
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn a_forged_request_state_is_refused_only_after_the_policy_and_the_rate_limits() {
    let mock = Mock::start().await;
    let gateway = setup(&mock, Store::Embedded, RATE, AskedBy::Server).start().await;
    for (tool, outcome) in [("read", "FORBIDDEN"), ("plain", "-32602"), ("plain", "RATE_LIMITED")] {
        gateway.alice().request("tools/call", json!({ "name": tool, "requestState": "forged" })).await.is(outcome);
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_stream_counts_once_against_the_rate_limits_of_its_resources() {
    let mock = Mock::start().await;
    let limit = r#"rate_limits: [{ id: watching, resources: ["x://*"], calls: 1, per: 1h }]"#;
    let gateway = Setup::new(&mock).open_policy(limit).start().await;
    let mut first = gateway.alice().listen(&["x://a", "x://b"]).await;
    first.next_of("notifications/subscriptions/acknowledged").await;
    let sent = mock.seen("subscriptions/listen").len();
    gateway.alice().listen(&["x://c"]).await.end().await.is("RATE_LIMITED");
    assert_eq!(mock.seen("subscriptions/listen").len(), sent);
}
