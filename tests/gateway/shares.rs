//! A greedy caller gets only a share of the queue behind `concurrency` and of a rate limit's counters.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn a_quiet_caller_does_not_wait_behind_all_the_calls_of_a_greedy_one() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).upstream(json!({ "concurrency": 1, "timeout": "5m" }));
    let gateway = setup.config(json!({ "limits": { "calls_per_caller": 1000 } })).start().await;
    let call = |client: Client, arguments| tokio::spawn(async move { client.call("read", arguments).await.outcome() });
    let running = call(gateway.alice(), json!({ "hold": true }));
    mock.awaits("tools/call", 1).await;
    gateway.client("bob").tools().await;

    let greedy = gateway.alice();
    let waiting = Vec::from_iter((0..257).map(|_| call(greedy.clone(), json!({}))));
    eventually("the refusal", async || waiting.iter().any(|call| call.is_finished())).await;
    let quiet = call(gateway.client("bob"), json!({ "quiet": true }));
    eventually("the quiet call", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 258.0).await;
    mock.release();

    assert_eq!([running.await.unwrap(), quiet.await.unwrap()], ["ok", "ok"]);
    let outcomes = Vec::from_iter(join_all(waiting).await.into_iter().map(Result::unwrap));
    let count = |wanted: &str| outcomes.iter().filter(|outcome| *outcome == wanted).count();
    assert_eq!((count("ok"), count("OVERLOADED"), mock.calls()), (256, 1, 258));
    // It is third, unless it was still on its way to the queue when the first call ended.
    let position = mock.seen("tools/call").iter().position(|call| call.arguments()["quiet"] == true).unwrap();
    assert!(position < 100, "{position}");
}

#[tokio::test]
#[ignore = "it makes 50,000 calls on each store"]
async fn a_caller_past_their_share_of_rate_counters_is_refused_and_existing_counters_go_on() {
    for store in STORES {
        let mock = Mock::start().await;
        mock.declares(&["account"]);
        let policy = "rules: [{ id: low, allow: { tools: [read] }, to: anyone, when: args.account < 0 }]
rate_limits: [{ id: each, tools: [read], by: args.account, calls: 2, per: 100h }]";
        let gateway = Setup::new(&mock).store(store).policy(policy).start().await;
        let (greedy, quiet) = (gateway.alice(), gateway.client("bob"));
        let call = async |client: &Client, account: i32| client.call("read", json!({ "account": account })).await;
        call(&greedy, -1).await.is("ok");
        join_all((1..=16).map(async |first| {
            for account in (first..50_000).step_by(16) {
                call(&greedy, account).await.is("FORBIDDEN");
            }
        }))
        .await;
        call(&greedy, -2).await.is("OVERLOADED");
        call(&quiet, -3).await.is("ok");
        call(&greedy, -1).await.is("ok");
        call(&greedy, -1).await.is("RATE_LIMITED");
        assert_eq!(mock.calls(), 3);
    }
}
