//! Rate limits and budgets.

use futures_util::future::join_all;

use crate::support::*;

async fn admitted(gateways: &[Gateway], calls: usize, refusal: &str) -> usize {
    let call = async |index: usize| gateways[index % gateways.len()].alice().call("plain", json!({})).await.outcome();
    let outcomes = join_all((0..calls).map(call)).await;
    assert!(outcomes.iter().all(|outcome| outcome == "ok" || outcome == refusal), "{outcomes:?}");
    outcomes.iter().filter(|outcome| *outcome == "ok").count()
}

#[tokio::test]
async fn a_rate_limit_counts_attempts_across_its_tools_for_each_holder() {
    let mock = Mock::start().await;
    let limits = r#"rate_limits:
  - { id: each, tools: [read, write], calls: 2, per: 1h, reason: Slow down. }
  - { id: team, tools: [plain], by: caller.claims.team, calls: 60, burst: 1, per: 60h }"#;
    let gateway = Setup::new(&mock).open_policy(limits).start().await;
    gateway.alice().call("write", json!({})).await.is("VALIDATION_ERROR");
    gateway.alice().call("read", json!({})).await.is("ok");
    let answer = gateway.alice().call("read", json!({})).await;
    let error = answer.is("RATE_LIMITED").refusal();
    assert!(
        (1_700_000..=1_800_000).contains(&error["retryAfterMs"].as_u64().unwrap()) && error["hint"] == "Slow down."
    );
    gateway.client("bob").call("read", json!({})).await.is("ok");
    for (who, outcome) in [("alice", "ok"), ("bob", "RATE_LIMITED"), ("rita", "FORBIDDEN")] {
        gateway.client(who).call("plain", json!({})).await.is(outcome);
    }
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
async fn replicas_together_admit_no_more_than_one_gateway() {
    for (limit, refusal) in [("rate_limits: [{ calls: 10", "RATE_LIMITED"), ("budgets: [{ max: 10", "BUDGET_EXCEEDED")]
    {
        let (mock, redis) = (Mock::start().await, Redis::start(""));
        let setup =
            Setup::new(&mock).redis(&redis).open_policy(&format!("{limit}, id: l, tools: [plain], per: 100h }}]"));
        let gateways = [setup.start().await, setup.start().await, setup.start().await];
        assert_eq!((admitted(&gateways, 60, refusal).await, mock.calls()), (10, 10));
    }
}

#[tokio::test]
async fn a_changed_rate_limit_keeps_what_was_spent() {
    for store in STORES {
        let mock = Mock::start().await;
        let limit = |settings: &str| format!("rate_limits: [{{ id: l, tools: [plain], {settings} }}]");
        let setup = Setup::new(&mock).store(store).open_policy(&limit("calls: 10, per: 100h"));
        let gateways = [setup.start().await];
        assert_eq!(admitted(&gateways, 15, "RATE_LIMITED").await, 10);
        for (settings, granted) in [
            ("calls: 5, per: 100h", 0),
            ("calls: 10, per: 200h", 0),
            ("calls: 10, burst: 2, per: 100h", 0),
            ("calls: 10, per: 100h", 0),
            ("calls: 13, per: 100h", 3),
        ] {
            setup.clone().open_policy(&limit(settings));
            gateways[0].reload().await;
            assert_eq!(admitted(&gateways, 15, "RATE_LIMITED").await, granted, "{store:?} {settings}");
        }
    }
}

#[tokio::test]
async fn replicas_whose_rate_limits_differ_share_one_count() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let start = async |calls: u32| {
        let limit = format!("rate_limits: [{{ id: l, tools: [plain], calls: {calls}, per: 100h }}]");
        Setup::new(&mock).redis(&redis).open_policy(&limit).start().await
    };
    assert_eq!(admitted(&[start(10).await, start(5).await], 60, "RATE_LIMITED").await, 10);
}

#[tokio::test]
async fn a_budget_counts_what_may_have_run_survives_a_restart_and_can_be_reset() {
    let redis = Redis::start("");
    for on_redis in [false, true] {
        let mock = Mock::start().await;
        mock.lists(
            json!([{ "name": "write", "inputSchema": { "properties": { "n": {}, "status": {}, "hang_up": {} } } }]),
        );
        let budgets = "budgets:\n  - { id: a, tools: [write], max: 9, per: 1h }\n  - { id: b, tools: [write], sum: args.n, max: 100, per: 1h }";
        let setup = Setup::new(&mock).open_policy(budgets);
        let setup = if on_redis { setup.redis(&redis) } else { setup };
        let mut gateway = setup.start().await;
        for (key, arguments, outcome) in [
            ("1", json!({ "n": 50.5 }), "ok"),
            ("2", json!({ "n": 40, "status": 429 }), "RATE_LIMITED"),
            ("3", json!({ "n": 40, "hang_up": true }), "OUTCOME_UNKNOWN"),
            ("4", json!({ "n": -50 }), "FORBIDDEN"),
            ("5", json!({ "n": "1" }), "FORBIDDEN"),
            ("6", json!({ "n": 10 }), "BUDGET_EXCEEDED"),
        ] {
            gateway.alice().write(key, arguments).await.is(outcome);
        }
        assert_eq!(mock.calls(), 3);
        gateway.kill();
        let gateway = setup.start().await;
        assert_has(&gateway.alice().write("6", json!({ "n": 10 })).await.is("BUDGET_EXCEEDED").text, "9.5 left");
        let shown = setup.cli("budgets show --json").await.json();
        assert_eq!([&shown[0]["spent"], &shown[1]["spent"], &shown[1]["max"]], [2.0, 90.5, 100.0]);
        assert_eq!(setup.cli("budgets reset up b --holder bob").await.status, 1);
        assert_eq!(setup.cli("budgets reset up b --holder alice").await.status, 0);
        gateway.audited(json!({ "method": "budgets/reset", "name": "b", "holder": "alice" })).await;
        gateway.alice().write("6", json!({ "n": 100 })).await.is("ok");
    }
}

#[tokio::test]
async fn a_race_never_overspends_on_the_embedded_store() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).open_policy("budgets: [{ id: b, tools: [plain], max: 10, per: 1h }]").start().await;
    assert_eq!((admitted(&[gateway], 60, "BUDGET_EXCEEDED").await, mock.calls()), (10, 10));
}
