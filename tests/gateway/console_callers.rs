//! Blocks and budgets in the console and its API.

use crate::support::console::{Browser, console_key};
use crate::support::tokens::{ISSUER, Signer};
use crate::support::*;

const BUDGETS: &str = "budgets:
  - { id: each, tools: [read], max: 2, per: 1h }
  - { id: team, tools: [plain], by: caller.claims.team, max: 2000, per: 1h }";

#[tokio::test]
async fn an_operator_blocks_and_unblocks_under_their_own_name() {
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).console().store(store).start().await;
        let (api, browser) = (gateway.api("operator"), gateway.signed_in("operator").await);
        assert_has(browser.get("/console/callers").await.text, "Nobody is blocked");
        let form = [("subject", "alice"), ("issuer", ""), ("note", "<b>leaked\u{202e}")];
        browser.submit("/console/callers/block", &form).await.with_status(303);
        api.post("/callers/block", json!({ "subject": "bob", "issuer": "api-key" })).await.with_status(200);
        for name in ["alice", "bob"] {
            gateway.client(name).call("read", json!({})).await.is("FORBIDDEN");
            let line = json!({ "method": "callers/block", "issuer": "api-key", "subject": "operator", "name": name });
            gateway.audited(line).await;
        }
        assert_eq!(mock.calls(), 0);
        let blocked = api.get("/callers").await.body["blocked"].clone();
        assert_eq!([each(&blocked, "subject"), each(&blocked, "issuer")], [["alice", "bob"], ["", "api-key"]]);
        assert_eq!(each(&blocked, "byIssuer"), ["api-key", "api-key"]);
        let page = browser.get("/console/callers").await.text;
        assert!(page.contains("alice is blocked") && page.contains("U+202E") && !page.contains("<b>"), "{page}");

        browser.submit("/console/callers/unblock", &[("subject", "bob"), ("issuer", "api-key")]).await.with_status(303);
        api.post("/callers/unblock", json!({ "subject": "alice" })).await.with_status(200);
        for name in ["alice", "bob"] {
            gateway.client(name).call("read", json!({})).await.is("ok");
        }
    }
}

#[tokio::test]
async fn a_change_that_is_not_allowed_or_not_understood_changes_nothing() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).console().start().await;
    let (api, browser) = (gateway.api("operator"), gateway.signed_in("operator").await);
    api.post("/callers/block", json!({ "subject": "bob" })).await.with_status(200);
    for (action, body, status) in [
        ("block", json!({}), 400),
        ("block", json!({ "subject": "" }), 400),
        ("block", json!({ "subject": " alice " }), 400),
        ("block", json!({ "subject": "alice\r" }), 400),
        ("block", json!({ "subject": "operator" }), 400),
        ("block", json!({ "subject": "operator", "issuer": "api-key", "exact": true }), 400),
        ("block", json!({ "subject": "alice", "issuer": "unknown" }), 400),
        ("unblock", json!({ "subject": "bob", "isuer": "client-certificate" }), 400),
        ("unblock", json!({ "subject": "bob", "issuer": "api-key" }), 409),
        ("unblock", json!({ "subject": "alice" }), 409),
    ] {
        api.post(&format!("/callers/{action}"), body).await.with_status(status);
    }
    for (subject, message) in [("alice ", "ends with a space"), ("operator", "cannot block yourself")] {
        let page = browser.submit("/console/callers/block", &[("subject", subject), ("note", "why")]).await;
        for part in [message, &format!(r#"name="subject" value="{subject}""#), r#"name="note" value="why""#] {
            assert_has(&page.with_status(400).text, part);
        }
    }
    browser.post("/console/callers/unblock", &[("subject", "bob")]).await.with_status(403);

    let (auditor, auditors_browser) = (gateway.api("auditor"), gateway.signed_in("auditor").await);
    auditors_browser.get("/console/callers").await.with_status(403);
    for route in ["/callers", "/budgets"] {
        auditor.get(route).await.with_status(403);
    }
    for route in ["/callers/block", "/callers/unblock", "/budgets/reset"] {
        auditor.post(route, json!({ "subject": "bob" })).await.with_status(403);
    }
    for form in ["block", "unblock", "budgets/reset"] {
        auditors_browser.submit(&format!("/console/callers/{form}"), &[("subject", "bob")]).await.with_status(403);
    }
    assert_eq!(each(&api.get("/callers").await.body["blocked"], "subject"), ["bob"]);
}

#[tokio::test]
async fn a_blocked_person_loses_the_console_at_every_replica_and_their_session_stays_dead() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).console().store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    let browser = second.signed_in("auditor").await;
    browser.get("/console/activity").await.with_status(200);
    let has_status = async |status| second.api("auditor").get("/me").await.status == status;

    first.api("operator").post("/callers/block", json!({ "subject": "auditor" })).await.with_status(200);
    eventually("the block", async || has_status(403).await).await;
    browser.get("/console/activity").await.with_status(403);
    second.audited(json!({ "name": "GET /console/activity", "subject": "auditor", "outcome": "FORBIDDEN" })).await;
    Browser::new(&second.base).post("/console/login", &[("key", "auditor")]).await.with_status(403);

    first.api("operator").post("/callers/unblock", json!({ "subject": "auditor" })).await.with_status(200);
    eventually("the unblock", async || has_status(200).await).await;
    for gateway in [&first, &second, &setup.start().await] {
        browser.copy_at(&gateway.base).get("/console/activity").await.with_status(303);
    }
    second.signed_in("auditor").await.get("/console/activity").await.with_status(200);
}

#[tokio::test]
async fn an_operator_cannot_unblock_their_own_agent_or_their_subject_under_another_issuer() {
    let (mock, signer) = (Mock::start().await, Signer::new("ES256", "k"));
    let agent = json!({ "subject": "agent", "sha256": "0".repeat(64), "owner": "operator" });
    let setup = Setup::new(&mock).trusting(&signer).console().config(json!({ "auth": { "api_keys": [agent] } }));
    let gateway = setup.start().await;
    let api = gateway.api("operator");
    let own = json!({ "subject": "operator", "issuer": ISSUER });
    api.post("/callers/block", own.clone()).await.with_status(200);
    for body in [own, json!({ "subject": "operator" })] {
        api.post("/callers/unblock", body).await.with_status(403);
    }
    api.post("/callers/block", json!({ "subject": "agent" })).await.with_status(200);
    api.post("/callers/unblock", json!({ "subject": "agent" })).await.with_status(403);
    assert_has(gateway.signed_in("operator").await.get("/console/callers").await.text, "Needs another operator");
    gateway.client(&signer.token(json!({ "sub": "operator" }))).call("read", json!({})).await.is("FORBIDDEN");
}

#[tokio::test]
async fn an_operator_resets_any_budget_but_their_own_and_their_teams() {
    for store in STORES {
        let (mock, signer) = (Mock::start().await, Signer::new("ES256", "k"));
        let mut operator = console_key("operator", "platform");
        operator["claims"] = json!({ "team": "blue" });
        let setup = Setup::new(&mock).trusting(&signer).console().store(store).open_policy(BUDGETS);
        let gateway = setup.config(json!({ "console": { "api_keys": [operator] } })).start().await;
        let own_agent = gateway.client(&signer.token(json!({ "sub": "operator" })));
        for (client, tool) in [(&gateway.alice(), "read"), (&gateway.alice(), "read"), (&own_agent, "read")] {
            client.call(tool, json!({})).await.is("ok");
        }
        gateway.alice().call("plain", json!({})).await.is("ok");
        gateway.alice().call("read", json!({})).await.is("BUDGET_EXCEEDED");

        let (api, browser) = (gateway.api("operator"), gateway.signed_in("operator").await);
        let budgets = api.get("/budgets").await.body["budgets"].clone();
        assert_eq!(each(&budgets, "holder"), ["alice", "operator", "blue"]);
        assert_eq!(each(&budgets, "issuer"), ["api-key", ISSUER, ""]);
        assert_eq!([&budgets[0]["spent"], &budgets[0]["max"]], [2.0, 2.0]);
        assert_eq!(each(&api.get("/budgets?holder=ALI").await.body["budgets"], "holder"), ["alice"]);
        assert_has(browser.get("/console/callers").await.text, "of 2,000 per hour");
        for own in [&budgets[1], &budgets[2]] {
            let counter = json!({ "upstream": own["upstream"], "id": own["id"], "key": own["key"] });
            api.post("/budgets/reset", counter).await.with_status(403);
        }
        api.post("/budgets/reset", json!({ "upstream": "up", "id": "each", "key": "operator" })).await.with_status(404);

        let form = [("upstream", "up"), ("id", "each"), ("key", budgets[0]["key"].as_str().unwrap())];
        browser.submit("/console/callers/budgets/reset", &form).await.with_status(303);
        let line = json!({ "method": "budgets/reset", "issuer": "api-key", "subject": "operator", "holder": "alice" });
        gateway.audited(line).await;
        assert_eq!(each(&api.get("/budgets").await.body["budgets"], "holder"), ["operator", "blue"]);
        gateway.alice().call("read", json!({})).await.is("ok");
    }
}

#[tokio::test]
async fn many_counters_come_in_pages() {
    let mock = Mock::start().await;
    mock.declares(&["account"]);
    let budget = "budgets: [{ id: account, tools: [read], by: args.account, max: 5, per: 1h }]";
    let gateway = Setup::new(&mock).console().store(Store::Redis).open_policy(budget).start().await;
    for account in (0..105).chain([77]) {
        gateway.alice().call("read", json!({ "account": account })).await.is("ok");
    }
    let api = gateway.api("operator");
    let first = api.get("/budgets").await.body;
    let second = api.get(&format!("/budgets?after={}", first["next"].as_str().unwrap())).await.body;
    let holders = [each(&first["budgets"], "holder"), each(&second["budgets"], "holder")].concat();
    assert_eq!((holders[0].as_str(), holders.len(), &second["next"]), ("77", 105, &Value::Null));
    assert_eq!(std::collections::HashSet::<String>::from_iter(holders).len(), 105);
}

#[tokio::test]
async fn activity_leads_to_a_block_of_the_exact_subject_and_warns_of_a_similar_one() {
    let (mock, signer) = (Mock::start().await, Signer::new("ES256", "k"));
    let gateway = Setup::new(&mock).trusting(&signer).console().start().await;
    let [odd, plain] = ["a&b ", "agent-7"].map(|subject| gateway.client(&signer.token(json!({ "sub": subject }))));
    for client in [&odd, &plain] {
        client.call("read", json!({})).await.is("ok");
    }
    let (api, browser) = (gateway.api("operator"), gateway.signed_in("operator").await);
    eventually("the calls", async || api.get("/activity").await.body["searched"] == 2).await;

    let link = "/console/callers/block?subject=a%26b%20";
    assert_has(browser.get("/console/activity").await.text, link);
    assert!(!gateway.signed_in("auditor").await.get("/console/activity").await.text.contains("/callers/block"));
    assert_has(browser.get(link).await.text, r#"name="subject" value="a&#38;b ""#);
    browser.submit("/console/callers/block", &[("subject", "a&b ")]).await.with_status(303);
    odd.call("read", json!({})).await.is("FORBIDDEN");

    let warning = "a recent caller has the similar subject `agent-7`";
    assert_has(&api.post("/callers/block", json!({ "subject": "Agent-7" })).await.body["warning"], warning);
    assert_has(browser.submit("/console/callers/block", &[("subject", "AGENT-7")]).await.text, warning);
    assert_has(gateway.setup.cli("callers block aGent-7").await.err, warning);
    api.post("/callers/block", json!({ "subject": " unseen", "exact": true })).await.with_status(200);
}
