//! The console's overview and activity, and their part of the API.

use crate::support::*;

const POLICY: &str = "
rules:
  - { id: support, allow: { tools: [read, write, plain] }, to: { roles: [support] } }
  - { id: not-plain, deny: { tools: [plain] } }
tools:
  read: { effect: read }
  write: { effect: write }
";

/// Waits until `count` calls can be searched.
async fn has_calls(gateway: &Gateway, count: usize) {
    eventually("the calls", async || gateway.api("auditor").get("/activity").await.body["searched"] == count).await;
}

#[tokio::test]
async fn the_calls_of_all_replicas_are_searched_and_counted() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).console().store(store).policy(POLICY);
        let mut first = setup.start().await;
        first.alice().call("read", json!({})).await.is("ok");
        first.alice().call("plain", json!({})).await.is("FORBIDDEN");
        if matches!(store, Store::Embedded) {
            first.stop().await;
        }
        let second = setup.start().await;
        let bob = second.client("bob").initialize().await;
        bob.call("read", json!({ "is_error": true })).await;
        bob.write("k", json!({})).await.is("ok");
        has_calls(&second, 4).await;

        let api = second.api("auditor");
        for (query, tools) in [
            ("", vec!["write", "read", "plain", "read"]),
            ("subject=LIC", vec!["plain", "read"]),
            ("tool=rea&upstream=up&issuer=api-key", vec!["read", "read"]),
            ("outcome=refused", vec!["plain"]),
            ("outcome=tool_error&subject=bob", vec!["read"]),
            ("upstream=other", vec![]),
            ("issuer=other", vec![]),
        ] {
            assert_eq!(each(&api.get(&format!("/activity?{query}")).await.body["calls"], "tool"), tools, "{query}");
        }
        let refused = api.get("/activity?outcome=FORBIDDEN").await.body["calls"][0].clone();
        second.audited(json!({ "request_id": refused["requestId"], "rule": "not-plain" })).await;
        assert_eq!([&refused["rule"], &refused["subject"]], ["not-plain", "alice"]);

        let hours = api.get("/activity/hours").await.body["hours"].as_array().unwrap().clone();
        let sum = |name: &str| hours.iter().map(|hour| hour[name].as_u64().unwrap()).sum::<u64>();
        assert_eq!((hours.len(), ["served", "refused", "failed"].map(sum)), (24, [2, 1, 1]));
        let overview = second.signed_in("auditor").await.get("/console/overview").await;
        assert_has(&overview.text, "2 served, 1 refused and 1 failed in all");
        assert_has(&overview.text, "<rect class=\"refused\"");
    }
}

#[tokio::test]
async fn new_calls_do_not_shift_the_pages() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).console().policy(POLICY).start().await;
    for name in ["a", "b", "c", "d"] {
        gateway.alice().call(name, json!({})).await;
    }
    has_calls(&gateway, 4).await;
    let api = gateway.api("auditor");
    let first = api.get("/activity?limit=2").await.body;
    gateway.alice().call("e", json!({})).await;
    has_calls(&gateway, 5).await;
    let second = api.get(&format!("/activity?limit=2&after={}", first["next"].as_str().unwrap())).await.body;
    assert_eq!([each(&first["calls"], "tool"), each(&second["calls"], "tool")], [["d", "c"], ["b", "a"]]);
    assert_eq!(second["next"], Value::Null);
    for query in ["limit=0", "limit=1001", "limit=many", "after=x", "outcome=refuse"] {
        api.get(&format!("/activity?{query}")).await.with_status(400);
    }
}

#[tokio::test]
async fn names_and_searches_stay_text_and_only_auditors_see_them() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).console().policy(POLICY).start().await;
    let browser = gateway.signed_in("auditor").await;
    assert_has(browser.get("/console/activity").await.text, "No calls yet");
    assert_has(browser.get("/console/overview").await.text, "No calls in the last 24 hours");

    gateway.alice().initialize().await.call("<img src=x>\u{202e}", json!({})).await;
    has_calls(&gateway, 1).await;
    let page = browser.get("/console/activity").await.text;
    assert!(page.contains("U+202E") && !page.contains("<img src=x") && !page.contains('\u{202e}'), "{page}");
    let markup = "%22%3E%3Cimg+src=x%3E";
    let query = ["subject", "tool", "upstream"].map(|name| format!("{name}={markup}")).join("&");
    let page = browser.get(&format!("/console/activity?{query}")).await.text;
    assert!(page.contains("No calls match") && !page.contains("<img src=x"), "{page}");
    let page = browser.get(&format!("/console/activity?outcome={markup}")).await.text;
    assert!(page.contains("There is no outcome") && !page.contains("<img src=x"), "{page}");

    let manager = gateway.signed_in("manager").await;
    for (page, route) in [("activity", "/activity"), ("overview", "/activity/hours")] {
        manager.get(&format!("/console/{page}")).await.with_status(403);
        gateway.api("manager").get(route).await.with_status(403);
    }
}

#[tokio::test]
async fn the_overview_says_what_needs_attention_and_an_open_page_scans_nothing() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let setup = Setup::new(&mock).console().redis(&redis);
    assert_eq!(setup.cli("pin").await.status, 0);
    let gateway = setup.start().await;
    let browser = gateway.signed_in("operator").await;
    let page = browser.get("/console/overview").await.text;
    assert!(!page.contains("check warning") && !page.contains("check bad"), "{page}");

    let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
    mock.lists(json!(["read", "write", "new"].map(tool)));
    gateway.alice().write("k", json!({ "hang_up": true })).await.is("OUTCOME_UNKNOWN");
    let fail = async || gateway.alice().call("read", json!({ "hang_up": true })).await.outcome();
    eventually("an open breaker", async || fail().await == "CIRCUIT_OPEN").await;
    let page = browser.get("/console/overview").await.text;
    for state in ["1 to settle", "1 withheld", "Calls are held back after failures at up"] {
        assert_has(&page, state);
    }

    redis.ask("CONFIG RESETSTAT");
    for page in ["overview", "activity", "callers"] {
        browser.header("toolgate-refresh", "1").get(&format!("/console/{page}")).await.with_status(200);
    }
    assert!(!redis.ask("INFO commandstats").contains("cmdstat_scan"));

    redis.ask("CONFIG SET maxmemory 1");
    gateway.client("bob").write("k", json!({})).await.is("STORE_UNAVAILABLE");
    assert_has(browser.get("/console/overview").await.text, "Keyed writes and calls under a budget are refused");
}

#[tokio::test]
async fn the_overview_counts_pending_approvals_and_a_block_voids_them_for_good() {
    let mock = Mock::start().await;
    let policy = "rules:
  - { id: all, allow: { tools: [plain] }, to: anyone }
  - { id: ask, approve: { tools: [plain], by: { roles: [manager] } } }";
    let setup = Setup::new(&mock).console().policy(policy).config(json!({ "approvals": { "hold": "0s" } }));
    let gateway = setup.start().await;
    let browser = gateway.signed_in("auditor").await;
    for name in ["alice", "bob"] {
        gateway.client(name).call("plain", json!({})).await.is("APPROVAL_PENDING");
    }
    assert_has(browser.get("/console/overview").await.text, "2 waiting");
    for action in ["block", "unblock"] {
        gateway.api("operator").post(&format!("/callers/{action}"), json!({ "subject": "bob" })).await.with_status(200);
        assert_has(browser.get("/console/overview").await.text, "1 waiting");
    }
}
