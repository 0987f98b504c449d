//! `idempotency.verify`: a write whose outcome is unknown settles itself from a lookup.

use futures_util::future::join_all;

use crate::support::shop::{Cut, Shop};
use crate::support::*;

/// Indented lines at the end of this go under `rules`.
const POLICY: &str = r#"
lookups:
  refunds: { tool: list_refunds, arguments: { orderId: args.orderId }, cache: 1h }
tools:
  list_refunds: { effect: read }
  refund:
    effect: write
    idempotency:
      key: { from: [orderId] }
      verify:
        done: lookups.refunds.items.exists(r, timestamp(r.at) >= write.started)
        not_run: size(lookups.refunds.items) == 0
        not_run_after: 1s
rules:
  - { id: all, allow: { tools: [refund] }, to: anyone }
"#;

fn setup(shop: &Shop, rest: &str) -> Setup {
    Setup::new(&shop.mock).policy(&format!("{POLICY}{rest}"))
}

async fn refund(client: &Client) -> Answer {
    client.call("refund", json!({ "orderId": "a", "amount": 10 })).await
}

/// Waits as a refusal says.
async fn wait_after(answer: &Answer) {
    sleep(answer.is("IN_PROGRESS").refusal()["retryAfterMs"].as_u64().unwrap() + 20).await;
}

#[tokio::test]
async fn a_write_that_ran_is_reported_as_done_at_once_and_to_every_retry() {
    for store in STORES {
        let shop = Shop::start().await;
        let gateway = setup(&shop, "").store(store).start().await;
        shop.cut_next_refund(Cut::AfterPaying);
        for client in gateway.both().await {
            assert_has(&refund(&client).await.is("ALREADY_DONE").refusal()["message"], "the action succeeded");
        }
        assert_eq!((shop.refunds_paid(), shop.calls_of("list_refunds").len()), (1, 1));
        let settled =
            gateway.audited(json!({ "method": "writes/verify", "resolution": "done", "name": "refund" })).await;
        let record = gateway.setup.cli(&format!("writes show {} --json", settled["record"].as_str().unwrap())).await;
        assert_eq!(record.json()["state"], "done");
        assert_eq!(gateway.metric(&["toolgate_verifications_total", "\"done\""]).await, 1.0);
        assert_eq!(gateway.metric(&["toolgate_unknown_outcomes_total"]).await, 0.0);
    }
}

#[tokio::test]
async fn a_write_that_did_not_run_is_run_by_one_retry_once_its_effect_can_no_longer_show() {
    for store in STORES {
        let shop = Shop::start().await;
        let setup = setup(&shop, "budgets: [{ id: once, tools: [refund], max: 1, per: 1d }]").store(store);
        let mut gateways = vec![setup.start().await];
        if matches!(store, Store::Redis) {
            gateways.push(setup.start().await);
        }
        shop.cut_next_refund(Cut::BeforePaying);
        wait_after(&refund(&gateways[0].alice()).await).await;
        assert_eq!(shop.calls_of("refund").len(), 1);

        let clients = Vec::from_iter(gateways.iter().cycle().take(8).map(Gateway::alice));
        let outcomes = Vec::from_iter(join_all(clients.iter().map(refund)).await.iter().map(Answer::outcome));
        let count = |wanted: &str| outcomes.iter().filter(|outcome| *outcome == wanted).count();
        assert_eq!((count("ok"), count("replayed"), shop.refunds_paid()), (1, 7, 1), "{outcomes:?}");
        gateways[0].audited(json!({ "method": "writes/verify", "resolution": "not_run" })).await;
        assert_eq!(setup.cli("budgets show --json").await.json()[0]["spent"], 1.0);
    }
}

#[tokio::test]
async fn an_effect_that_shows_late_is_found_by_the_retry() {
    let shop = Shop::start().await;
    let gateway = setup(&shop, "").start().await;
    shop.cut_next_refund(Cut::BeforePaying);
    let first = refund(&gateway.alice()).await;
    shop.pay("a", 10);
    wait_after(&first).await;
    refund(&gateway.alice()).await.is("ALREADY_DONE");
    assert_eq!(shop.calls_of("refund").len(), 1);
}

#[tokio::test]
async fn a_lookup_that_began_too_early_does_not_let_the_write_run_however_late_it_ends() {
    let shop = Shop::start().await;
    let gateway = Setup::new(&shop.mock).policy(&POLICY.replace("after: 1s", "after: 3s")).start().await;
    shop.cut_next_refund(Cut::BeforePaying);
    let first = refund(&gateway.alice()).await;
    let (alice, slow) = (gateway.alice(), shop.mock.delay("tools/call"));
    let release_later = async {
        wait_after(&first).await;
        drop(slow);
    };
    let (second, ()) = tokio::join!(refund(&alice), release_later);
    second.is("IN_PROGRESS");
    assert_eq!(shop.calls_of("refund").len(), 1);
}

#[tokio::test]
async fn a_write_stays_unknown_while_the_lookup_fails_or_says_neither() {
    let shop = Shop::start().await;
    let gateway = setup(&shop, "").start().await;
    gateway.alice().tools().await;
    shop.set_down(true);
    shop.cut_next_refund(Cut::AfterPaying);
    for _ in 0..2 {
        assert_has(&refund(&gateway.alice()).await.is("OUTCOME_UNKNOWN").refusal()["hint"], "checks again");
    }
    shop.set_down(false);
    refund(&gateway.alice()).await.is("ALREADY_DONE");

    // An older refund of the order is no proof of this one, and no proof against it.
    shop.pay("b", 5);
    sleep(5).await;
    shop.cut_next_refund(Cut::BeforePaying);
    for pause in [1100, 0] {
        gateway.alice().call("refund", json!({ "orderId": "b", "amount": 10 })).await.is("OUTCOME_UNKNOWN");
        sleep(pause).await;
    }
    assert_eq!(shop.calls_of("refund").len(), 2);
}

#[tokio::test]
async fn after_a_crash_the_wait_counts_from_the_last_moment_at_which_the_write_could_be_sent() {
    let shop = Shop::start().await;
    let setup = setup(&shop, "").upstream(json!({ "max_duration": "5m" })).store(Store::Redis);
    let (mut crashing, other) = (setup.start().await, setup.start().await);
    crashing.alice().tools().await;
    let stuck = shop.mock.delay("tools/call");
    let alice = crashing.alice();
    let message =
        alice.message("tools/call", json!({ "name": "refund", "arguments": { "orderId": "a", "amount": 10 } }));
    let crash = async {
        shop.mock.awaits("tools/call", 1).await;
        crashing.kill();
    };
    let (lost, ()) = tokio::join!(alice.try_post(&message), crash);
    assert!(lost.is_err());
    shop.cut_next_refund(Cut::BeforePaying);
    drop(stuck);

    let verified = async || Some(refund(&other.alice()).await).filter(|it| it.text.contains("no effect so far"));
    let answer = until("the lease to lapse", verified).await;
    assert!(answer.refusal()["retryAfterMs"].as_u64().unwrap() > 200_000, "{answer:?}");
    assert_eq!(shop.calls_of("refund").len(), 1);
}

#[tokio::test]
async fn the_retry_that_runs_inherits_the_approval_and_must_pass_the_rules_on_lookups() {
    let shop = Shop::start().await;
    let rules = "  - { id: ask, approve: { tools: [refund], by: { roles: [manager] } } }
  - { id: open, require: { tools: [refund] }, when: lookups.other.left > 0 }";
    let other = "lookups:\n  other: { tool: get_order, arguments: { orderId: '\"z\"' } }\n";
    let policy =
        POLICY.replace("lookups:\n", other).replace("tools:\n", "tools:\n  get_order: { effect: read }\n") + rules;
    let setup = Setup::new(&shop.mock).console().config(json!({ "approvals": { "hold": "0s" } })).policy(&policy);
    let gateway = setup.start().await;
    let id = refund(&gateway.alice()).await.is("APPROVAL_PENDING").refusal()["approvalId"].clone();
    let path = format!("/approvals/{}/approve", id.as_str().unwrap());
    gateway.api("manager").post(&path, json!({})).await.with_status(200);
    shop.cut_next_refund(Cut::BeforePaying);
    wait_after(&refund(&gateway.alice()).await).await;

    shop.pay("z", 100);
    refund(&gateway.alice()).await.is("FORBIDDEN");
    gateway.setup.clone().policy(&policy.replace("left > 0", "left >= 0"));
    gateway.reload().await;
    refund(&gateway.alice()).await.is("ok");
    gateway.audited(json!({ "outcome": "ok", "approval_id": id, "approved_by": ["manager"] })).await;
    assert_eq!(shop.calls_of("refund").len(), 2);
}

#[tokio::test]
async fn an_effect_of_an_earlier_round_counts_as_the_writes_own() {
    let mock = Mock::start().await;
    mock.lists(json!(
        ["refund", "list_refunds"].map(|name| json!({ "name": name, "inputSchema": { "type": "object" } }))
    ));
    let paid_at = std::sync::OnceLock::new();
    mock.on_async("tools/call", move |seen| {
        let question = json!({ "q": { "method": "elicitation/create", "params": {} } });
        std::future::ready(match (seen.params()["name"] == "refund", seen.params().get("inputResponses")) {
            (true, None) => {
                paid_at.get_or_init(|| humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string());
                Some(seen.result(json!({ "resultType": "input_required", "inputRequests": question })))
            }
            (true, Some(_)) => None,
            (false, _) => Some(seen.says(&json!({ "items": [{ "at": paid_at.get() }] }).to_string())),
        })
    });
    let gateway = Setup::new(&mock).policy(POLICY).start().await;
    let (alice, params) = (gateway.alice().interactive(), json!({ "name": "refund", "arguments": { "orderId": "a" } }));
    let asked = alice.request("tools/call", params.clone()).await;
    sleep(20).await;
    alice.request("tools/call", questions::next_round(&params, &asked, "accept")).await.is("ALREADY_DONE");
}
