//! Who may decide a request, and what their decision does.

use super::*;
use crate::support::console::console_key;

/// Adds a console key with the text `key`.
fn with_person(setup: Setup, key: &str, entry: Value) -> Setup {
    let mut person = console_key(key, "manager");
    merge(&mut person, entry);
    let mut keys = setup.config["console"]["api_keys"].clone();
    keys.as_array_mut().unwrap().push(person);
    setup.config(json!({ "console": { "api_keys": keys } }))
}

#[tokio::test]
async fn neither_the_requester_nor_the_keys_owner_nor_an_outsider_may_decide() {
    let mock = Mock::start().await;
    let mut setup = with_person(setup(&mock), "alices", json!({ "subject": "alice" }));
    setup = with_person(setup, "in-capitals", json!({ "subject": "ALICE" }));
    setup.config["auth"]["api_keys"][0]["owner"] = "manager-2".into();
    let gateway = setup.config(json!({})).start().await;
    let id = pending(&gateway.alice().call("plain", amount(1)).await);
    for person in ["alices", "in-capitals", "manager-2", "operator", "auditor"] {
        for action in ["approve", "deny"] {
            decide(&gateway, person, action, &id).await.with_status(403);
        }
    }
    decide(&gateway, "alice", "approve", &id).await.with_status(401);
    gateway.audited(json!({ "method": "approvals/approve", "subject": "alice", "outcome": "FORBIDDEN" })).await;
    assert_eq!(pending_ids(&gateway, "alices").await, [id.as_str()]);
    assert!(pending_ids(&gateway, "manager-2").await.is_empty());
    assert_eq!(pending(&gateway.alice().call("plain", amount(1)).await), id);
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn every_rule_needs_its_count_of_different_people() {
    let mock = Mock::start().await;
    let rules = "
  - { id: two, approve: { tools: [plain], by: { roles: [manager] }, count: 2 } }
  - { id: security, approve: { tools: [plain], by: { roles: [security] } } }";
    let setup = with_person(setup(&mock), "second-key", json!({ "subject": "manager" }));
    let gateway = setup.policy(&policy_with(rules)).start().await;
    let id = pending(&gateway.alice().call("plain", amount(1)).await);
    for (person, status) in [("manager", 200), ("manager", 409), ("second-key", 409), ("manager-2", 200)] {
        decide(&gateway, person, "approve", &id).await.with_status(status);
        assert_eq!(pending(&gateway.alice().call("plain", amount(1)).await), id);
    }
    assert_eq!(decide(&gateway, "auditor", "approve", &id).await.body["state"], "approved");
    gateway.alice().call("plain", amount(1)).await.is("ok");
    gateway.audited(json!({ "outcome": "ok", "approved_by": ["manager", "manager-2", "auditor"] })).await;
}

#[tokio::test]
async fn a_denial_stands_and_a_revoked_request_is_asked_again() {
    let mock = Mock::start().await;
    let gateway = with_person(setup(&mock), "alices", json!({ "subject": "alice", "roles": [] })).start().await;
    let id = pending(&gateway.alice().write("k", amount(1)).await);
    gateway
        .api("manager")
        .post(&format!("/approvals/{id}/deny"), json!({ "note": "Too much." }))
        .await
        .with_status(200);
    for key in ["k", "another"] {
        let answer = gateway.alice().write(key, amount(1)).await;
        let refusal = answer.is("APPROVAL_DENIED").refusal();
        assert_eq!((&refusal["action"], &refusal["hint"]), (&json!("escalate"), &json!("Too much.")));
    }
    for action in ["approve", "deny", "revoke"] {
        decide(&gateway, "manager-2", action, &id).await.with_status(409);
    }

    let mut id = pending(&gateway.alice().write("k", amount(2)).await);
    for person in ["alices", "manager-2", "operator"] {
        approve(&gateway, &id).await;
        decide(&gateway, "auditor", "revoke", &id).await.with_status(403);
        assert_eq!(decide(&gateway, person, "revoke", &id).await.body["state"], "revoked");
        let next = pending(&gateway.alice().write("k", amount(2)).await);
        assert_ne!(std::mem::replace(&mut id, next.clone()), next);
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn an_approval_satisfies_only_the_rules_that_it_was_given_for() {
    let mock = Mock::start().await;
    let rule = |id: &str, more: &str| format!("\n  - {{ id: {id}, approve: {{ tools: [plain], {more} }} }}");
    let first = rule("a", "by: { roles: [manager] }");
    let gateway = setup(&mock).start().await;
    let reload = async |rules: &str| {
        gateway.setup.clone().policy(&policy_with(rules));
        gateway.reload().await;
    };
    let stricter = [
        first.clone() + &rule("b", "by: { roles: [manager] }"),
        rule("a", "by: { roles: [security] }"),
        rule("a", "by: { roles: [manager] }, count: 2"),
    ];
    for (index, rules) in (0..).zip(&stricter) {
        reload(&first).await;
        let id = pending(&gateway.alice().call("plain", amount(index)).await);
        approve(&gateway, &id).await;
        reload(rules).await;
        assert_ne!(pending(&gateway.alice().call("plain", amount(index)).await), id);
        assert_eq!(request(&gateway, &id).await["state"], "revoked");
    }

    // A pending request is decided by those whom the policy names now.
    reload(&first).await;
    let id = pending(&gateway.alice().call("plain", amount(9)).await);
    reload(&stricter[1]).await;
    decide(&gateway, "manager", "approve", &id).await.with_status(403);
    decide(&gateway, "auditor", "approve", &id).await.with_status(200);
    assert_eq!(mock.calls(), 0);
    gateway.alice().call("plain", amount(9)).await.is("ok");
}

#[tokio::test]
async fn a_block_voids_a_callers_requests_and_an_approvers_approvals_for_good() {
    let mock = Mock::start().await;
    let gateway = setup(&mock).start().await;
    for (index, subject) in (0..).zip(["alice", "manager"]) {
        let id = pending(&gateway.alice().call("plain", amount(index)).await);
        approve(&gateway, &id).await;
        for (command, blocked) in [("block", 1.0), ("unblock", 0.0)] {
            assert_eq!(gateway.setup.cli(&format!("callers {command} {subject}")).await.status, 0);
            eventually("the list", async || gateway.metric(&["toolgate_blocked_callers"]).await == blocked).await;
        }
        assert_ne!(pending(&gateway.alice().call("plain", amount(index)).await), id);
        assert_eq!(request(&gateway, &id).await["state"], "revoked");
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_block_ends_a_call_that_waits() {
    let mock = Mock::start().await;
    let gateway = holding(setup(&mock)).start().await;
    let blocking = async {
        next_request(&gateway).await;
        gateway.setup.cli("callers block alice").await
    };
    let alice = gateway.alice();
    tokio::join!(alice.call("plain", amount(1)), blocking).0.is("FORBIDDEN");
    assert!(pending_ids(&gateway, "manager").await.is_empty());
    assert_eq!(mock.calls(), 0);
}
