//! Approvals when a failover undoes changes, a document is lost, or a key is used again.

use super::*;

async fn reaches_state(gateway: &Gateway, id: &str, state: &str) {
    let has_state = async || gateway.api("manager").get(&format!("/approvals/{id}")).await.body["state"] == state;
    eventually(&format!("the request to be {state}"), has_state).await;
}

/// The two halves of a failover, as a gateway sees them at one address.
struct Failover {
    primary: Redis,
    replica: Redis,
}

impl Failover {
    fn new() -> Self {
        let primary = Redis::start("");
        Self { replica: primary.replica(), primary }
    }

    fn store(&self) -> Value {
        json!({ "store": { "redis": { "url": self.primary.url(), "wait_replicas": 1 } } })
    }

    /// The primary goes on taking changes, which reach no replica.
    fn begin(&self) {
        self.replica.ask("REPLICAOF NO ONE");
    }

    /// Those changes are lost.
    fn end(&self) {
        for (follower, leader) in [(&self.primary, &self.replica), (&self.replica, &self.primary)] {
            leader.ask("REPLICAOF NO ONE");
            follower.ask(&format!("REPLICAOF 127.0.0.1 {}", leader.port));
            wait_for("the data to be copied", || follower.is_replicating());
        }
    }
}

#[tokio::test]
async fn a_revocation_is_not_reported_as_made_while_a_failover_can_undo_it() {
    let (mock, failover) = (Mock::start().await, Failover::new());
    let gateway = setup(&mock).config(failover.store()).start().await;
    let id = pending(&gateway.alice().call("plain", json!({})).await);
    eventually("the approval", async || decide(&gateway, "manager", "approve", &id).await.status != 503).await;

    failover.begin();
    for _ in 0..2 {
        decide(&gateway, "manager", "revoke", &id).await.with_status(503);
    }
    failover.end();
    reaches_state(&gateway, &id, "approved").await;
    eventually("the revocation", async || decide(&gateway, "manager", "revoke", &id).await.status != 503).await;
    assert_has(&decide(&gateway, "manager", "revoke", &id).await.with_status(409).text, "already revoked");
    gateway.alice().call("plain", json!({})).await.is("APPROVAL_PENDING");
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn an_approval_that_is_given_back_during_a_failover_is_not_lost() {
    let (mock, failover) = (Mock::start().await, Failover::new());
    mock.declares(&["hold"]);
    let one_at_a_time = json!({ "concurrency": 1, "timeout": "60s" });
    let gateway = setup(&mock).config(failover.store()).upstream(one_at_a_time).start().await;
    let id = pending(&gateway.alice().call("plain", json!({})).await);
    eventually("the approval", async || decide(&gateway, "manager", "approve", &id).await.status != 503).await;

    // The approved call waits behind another, until its client hangs up.
    let (alice, bob) = (gateway.alice(), gateway.client("bob"));
    let ahead = tokio::spawn(async move { bob.call("read", json!({ "hold": true })).await });
    mock.awaits("tools/call", 1).await;
    let waiting = tokio::spawn(async move { alice.call("plain", json!({})).await });
    let is_used = async || gateway.metric(&["toolgate_approvals_total", "\"used\""]).await == 1.0;
    eventually("the approval to be used", is_used).await;
    failover.begin();
    waiting.abort();
    reaches_state(&gateway, &id, "approved").await;
    failover.end();

    reaches_state(&gateway, &id, "approved").await;
    mock.release();
    ahead.await.unwrap().is("ok");
    eventually("the call to run", async || gateway.alice().call("plain", json!({})).await.outcome() == "ok").await;
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn lost_arguments_come_back_when_the_call_is_sent_again() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let gateway = setup(&mock).redis(&redis).start().await;
    let id = pending(&gateway.alice().call("plain", json!({})).await);
    let keys: Vec<String> = redis::cmd("KEYS").arg("*approval-arguments*").query(&mut redis.connection()).unwrap();
    redis::cmd("DEL").arg(keys).exec(&mut redis.connection()).unwrap();
    decide(&gateway, "manager", "approve", &id).await.with_status(409);

    assert_eq!(pending(&gateway.alice().call("plain", json!({})).await), id);
    decide(&gateway, "manager", "approve", &id).await.with_status(200);
    gateway.alice().call("plain", json!({})).await.is("ok");
}

/// A gateway that is killed between its claim and its use of the approval leaves the same record as the policy does here.
#[tokio::test]
async fn a_key_that_is_used_again_does_not_inherit_the_approval_of_its_first_write() {
    let policy = |rules: &str| {
        policy_with(rules).replace("effect: write", "effect: write, idempotency: { ttl: 1s, on_unknown: retry }")
    };
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = setup(&mock).store(store).policy(&policy(RULE)).start().await;
        let write = async || gateway.alice().write("k", json!({})).await;
        decide(&gateway, "manager", "approve", &pending(&write().await)).await.with_status(200);

        // A retry after an unknown outcome goes on under the same approval.
        mock.on_async("tools/call", async |_| None);
        write().await.is("UPSTREAM_UNAVAILABLE");
        mock.behaves_as_usual();
        write().await.is("ok");
        eventually("the record to expire", async || write().await.outcome() == "APPROVAL_PENDING").await;

        gateway.setup.clone().policy(&policy(""));
        gateway.reload().await;
        mock.on_async("tools/call", async |_| None);
        write().await.is("UPSTREAM_UNAVAILABLE");
        mock.behaves_as_usual();
        gateway.setup.clone().policy(&policy(RULE));
        gateway.reload().await;
        write().await.is("APPROVAL_PENDING");
        assert_eq!(mock.calls(), 3);
    }
}

#[tokio::test]
async fn a_retry_carries_the_approval_only_until_it_expires_or_its_approver_is_blocked() {
    for is_blocked in [true, false] {
        let mock = Mock::start().await;
        let rule = RULE.replace("by:", if is_blocked { "by:" } else { "expires: 5s, by:" });
        let policy = policy_with(&rule).replace("effect: write", "effect: write, idempotency: { on_unknown: retry }");
        let gateway = setup(&mock).policy(&policy).start().await;
        let id = pending(&gateway.alice().write("k", json!({})).await);
        approve(&gateway, &id).await;
        mock.on_async("tools/call", async |_| None);
        gateway.alice().write("k", json!({})).await.is("UPSTREAM_UNAVAILABLE");
        if is_blocked {
            gateway.setup.cli("callers block manager").await;
            eventually("the block", async || gateway.metric(&["toolgate_blocked_callers"]).await == 1.0).await;
        } else {
            eventually("the expiry", async || {
                gateway.api("auditor").get(&format!("/approvals/{id}")).await.status == 404
            })
            .await;
        }
        assert_ne!(pending(&gateway.alice().write("k", json!({})).await), id);
        assert_eq!(mock.calls(), 1);
    }
}

#[tokio::test]
async fn the_log_shows_the_use_of_an_approval_before_its_call_has_ended() {
    let mock = Mock::start().await;
    let gateway = setup(&mock).start().await;
    let id = pending(&gateway.alice().call("plain", json!({})).await);
    approve(&gateway, &id).await;
    let delay = mock.delay("tools/call");
    let logged = async {
        gateway.audited(json!({ "method": "approvals/use", "approval_id": id, "subject": "alice" })).await;
        drop(delay);
    };
    let alice = gateway.alice();
    tokio::join!(alice.call("plain", json!({})), logged).0.is("ok");
}
