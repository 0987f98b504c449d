//! A call that has waited is decided again, for the caller's newest credential and under the policy then in force.

use crate::support::questions::{next_round, response_to};
use crate::support::tokens::Signer;
use crate::support::*;

const CONFIRMED: &str = "
tools: { write: { effect: write } }
rules:
  - { id: support, allow: { tools: [plain, write] }, to: { roles: [support] } }
  - { id: sure, confirm: { tools: [plain, write], with: user } }
";

const DENY_ALL: &str = r#"
tools: { write: { effect: write } }
rules: [{ id: closed, deny: { tools: ["*"], resources: ["*"], prompts: ["*"] } }]
"#;

/// An unkeyed call and a keyed one.
fn calls() -> [Value; 2] {
    [
        json!({ "name": "plain", "arguments": { "n": 5 } }),
        json!({ "name": "write", "arguments": { "n": 5, "idempotencyKey": "k" } }),
    ]
}

async fn reload_policy(gateway: &Gateway, policy: &str) {
    gateway.setup.clone().policy(policy);
    gateway.reload().await;
}

/// Alice's API key is the first.
async fn reload_keys(gateway: &Gateway, change: impl Fn(&mut Vec<Value>)) {
    let mut keys = gateway.setup.config["auth"]["api_keys"].as_array().unwrap().clone();
    change(&mut keys);
    gateway.setup.clone().config(json!({ "auth": { "api_keys": keys } }));
    gateway.reload().await;
}

async fn revoke_alices_key(gateway: &Gateway) {
    reload_keys(gateway, |keys| *keys = keys.split_off(1)).await;
}

async fn remove_alices_role(gateway: &Gateway) {
    reload_keys(gateway, |keys| keys[0]["roles"] = json!(["reporting"])).await;
}

/// A handshake client's call that waits for its confirmation.
struct Unconfirmed {
    session: Client,
    events: Events,
    yes: Value,
}

impl Unconfirmed {
    async fn call(client: Client, params: Value) -> Self {
        let session = client.interactive().initialize().await;
        let mut events = session.open(&session.message("tools/call", params)).await;
        let yes = response_to(&events.next_of("elicitation/create").await, "accept");
        Self { session, events, yes }
    }

    /// Says yes, and gives the call's response, which must be the next message on its stream.
    async fn confirm(mut self) -> Answer {
        self.session.post(&self.yes).await.with_status(202);
        let next = self.events.next().await.expect("a response");
        assert_eq!(next.get("method"), None, "the client was asked again");
        Answer { body: next, ..self.events.end().await }
    }

    async fn confirm_with(self, token: &str) -> Answer {
        Self { session: self.session.header("authorization", &format!("Bearer {token}")), ..self }.confirm().await
    }
}

/// Asserts that a call is forbidden if `change` happens between the question and the yes.
async fn forbidden_after(change: impl AsyncFn(&Gateway)) {
    for params in calls() {
        let mock = Mock::start().await;
        mock.declares(&["n"]);
        let gateway = Setup::new(&mock).policy(CONFIRMED).start().await;
        let call = Unconfirmed::call(gateway.alice(), params.clone()).await;
        change(&gateway).await;
        call.confirm().await.is("FORBIDDEN");
        assert_eq!(mock.calls(), 0);
        gateway.audited(json!({ "name": params["name"], "outcome": "FORBIDDEN" })).await;
    }
}

#[tokio::test]
async fn a_yes_does_not_run_a_tool_that_a_reload_has_denied() {
    forbidden_after(async |gateway| reload_policy(gateway, DENY_ALL).await).await;
}

#[tokio::test]
async fn a_yes_does_not_run_a_call_whose_arguments_fail_a_new_condition() {
    let stricter = format!("{CONFIRMED}  - {{ id: small, require: {{ tools: [plain, write] }}, when: args.n < 5 }}");
    forbidden_after(async |gateway| reload_policy(gateway, &stricter).await).await;
}

#[tokio::test]
async fn a_yes_does_not_run_a_tool_after_a_reload_has_taken_the_role_from_the_key() {
    forbidden_after(remove_alices_role).await;
}

#[tokio::test]
async fn a_no_stands_although_a_reload_has_removed_the_rule_that_asked() {
    let without_confirm = CONFIRMED.split("  - { id: sure").next().unwrap();
    for params in calls() {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).policy(CONFIRMED).start().await;
        let stateless = gateway.alice().interactive();
        let no = next_round(&params, &stateless.request("tools/call", params.clone()).await, "decline");
        let mut call = Unconfirmed::call(gateway.alice(), params).await;
        reload_policy(&gateway, without_confirm).await;

        call.yes["result"]["action"] = "decline".into();
        call.confirm().await.is("CONFIRMATION_DECLINED");
        stateless.request("tools/call", no).await.is("CONFIRMATION_DECLINED");
        gateway.audited(json!({ "outcome": "CONFIRMATION_DECLINED", "rule": "sure" })).await;
        assert_eq!(mock.calls(), 0);
    }
}

#[tokio::test]
async fn a_monitoring_rate_limit_is_in_the_audit_line_of_a_call_that_waited() {
    let mock = Mock::start().await;
    let limit = "rate_limits: [{ id: trial, tools: [plain], calls: 1, per: 1h, mode: monitor }]";
    let gateway = Setup::new(&mock).policy(&format!("{CONFIRMED}{limit}")).start().await;
    for _ in 0..2 {
        Unconfirmed::call(gateway.alice(), json!({ "name": "plain" })).await.confirm().await.is("ok");
    }
    gateway.audited(json!({ "outcome": "ok", "monitored": ["trial"] })).await;
}

#[tokio::test]
async fn a_caller_who_has_lost_all_access_can_still_end_the_servers_session() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    let session = gateway.alice().initialize().await;
    reload_policy(&gateway, DENY_ALL).await;
    session.verb("DELETE").await.with_status(200);
    assert_eq!(mock.seen("DELETE").len(), 1);
}

#[tokio::test]
async fn a_revoked_key_cannot_say_yes() {
    for params in calls() {
        let mock = Mock::start().await;
        let mut gateway = Setup::new(&mock).policy(CONFIRMED).start().await;
        let call = Unconfirmed::call(gateway.alice(), params).await;
        revoke_alices_key(&gateway).await;
        call.session.post(&call.yes).await.with_status(401).is("UNAUTHENTICATED");
        gateway.stop().await;
        assert_eq!(mock.calls(), 0);
    }
}

#[tokio::test]
async fn the_token_that_comes_with_the_yes_decides() {
    let signer = Signer::new("EdDSA", "k");
    let token = |role: &str, id: &str| signer.token(json!({ "roles": [role], "jti": id }));
    for params in calls() {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).trusting(&signer).policy(CONFIRMED).start().await;
        for (role, outcome, runs) in [("reporting", "FORBIDDEN", 0), ("support", "ok", 1)] {
            let call = Unconfirmed::call(gateway.client(&token("support", "older")), params.clone()).await;
            call.confirm_with(&token(role, "newer")).await.is(outcome);
            assert_eq!(mock.calls(), runs);
        }
    }
}

#[tokio::test]
async fn after_an_unrelated_reload_a_confirmed_call_is_asked_counted_charged_and_run_once() {
    const LIMITS: &str = "
rate_limits: [{ id: rate, tools: [plain, write], calls: 1, per: 1h }]
budgets: [{ id: budget, tools: [plain, write], max: 1, per: 1h }]";
    const UNRELATED: &str = "  - { id: reports, allow: { tools: [read] }, to: { roles: [reporting] } }";
    for store in STORES {
        for params in calls() {
            let mock = Mock::start().await;
            let gateway = Setup::new(&mock).store(store).policy(&format!("{CONFIRMED}{LIMITS}")).start().await;
            let call = Unconfirmed::call(gateway.alice(), params).await;
            reload_policy(&gateway, &format!("{CONFIRMED}{UNRELATED}{LIMITS}")).await;
            call.confirm().await.is("ok");
            assert_eq!(mock.calls(), 1);
            gateway.audited(json!({ "outcome": "ok", "confirmed": true })).await;
        }
    }
}

/// Makes `change` while a request waits for the upstream's answer to `slow`. Gives the request's outcome, and how
/// often the upstream got it.
async fn change_during(
    slow: &str,
    revision: &'static str,
    (method, params): (&str, Value),
    change: impl AsyncFn(&Gateway),
) -> (String, usize) {
    let mock = Mock::start().await;
    mock.answers("prompts/get", json!({ "messages": [] })).answers("resources/read", json!({ "contents": [] }));
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice().speaking(revision);
    let delay = mock.delay(slow);
    let (answer, ()) = tokio::join!(client.request(method, params), async {
        mock.awaits(slow, 1).await;
        change(&gateway).await;
        drop(delay);
    });
    (answer.outcome(), mock.seen(method).len())
}

async fn assert_calls_after_slow_list(change: impl AsyncFn(&Gateway), outcome: &str, runs: usize) {
    for revision in [STATELESS, HANDSHAKE] {
        for params in calls() {
            let found = change_during("tools/list", revision, ("tools/call", params.clone()), &change).await;
            assert_eq!(found, (outcome.to_owned(), runs), "{params}, {revision}");
        }
    }
}

#[tokio::test]
async fn a_call_that_is_denied_while_it_waits_for_the_tool_list_does_not_run() {
    assert_calls_after_slow_list(async |gateway| reload_policy(gateway, DENY_ALL).await, "FORBIDDEN", 0).await;
}

#[tokio::test]
async fn a_call_whose_key_is_revoked_while_it_waits_for_the_tool_list_does_not_run() {
    assert_calls_after_slow_list(revoke_alices_key, "UNAUTHENTICATED", 0).await;
}

#[tokio::test]
async fn an_unrelated_reload_does_not_disturb_a_call_that_waits_for_the_tool_list() {
    let unrelated = async |gateway: &Gateway| {
        gateway.setup.clone().open_policy("rate_limits: [{ id: other, tools: [read], calls: 1, per: 1h }]");
        gateway.reload().await;
    };
    assert_calls_after_slow_list(unrelated, "ok", 1).await;
}

#[tokio::test]
async fn a_prompt_or_resource_that_is_denied_during_a_slow_handshake_is_not_requested() {
    let deny = async |gateway: &Gateway| reload_policy(gateway, DENY_ALL).await;
    for (revision, slow) in [(STATELESS, "server/discover"), (HANDSHAKE, "initialize")] {
        for request in [("prompts/get", json!({ "name": "greet" })), ("resources/read", json!({ "uri": "x://a" }))] {
            let found = change_during(slow, revision, request.clone(), deny).await;
            assert_eq!(found, ("FORBIDDEN".to_owned(), 0), "{request:?}, {revision}");
        }
    }
}

#[tokio::test]
async fn a_duplicate_that_is_denied_while_it_waits_does_not_get_the_result() {
    for store in STORES {
        for revision in [STATELESS, HANDSHAKE] {
            let mock = Mock::start().await;
            let gateway = Setup::new(&mock).store(store).start().await;
            let client = gateway.alice().speaking(revision);
            let write = async || client.write("k", json!({ "hold": true })).await;
            let duplicate = async {
                mock.awaits("tools/call", 1).await;
                write().await
            };
            let (first, duplicate, ()) = tokio::join!(write(), duplicate, async {
                eventually("the duplicate", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 2.0).await;
                reload_policy(&gateway, DENY_ALL).await;
                mock.release();
            });
            first.is("ok");
            assert!(!duplicate.is("FORBIDDEN").text.contains("run 1"));
            assert_eq!(mock.calls(), 1);
        }
    }
}

#[tokio::test]
async fn a_declined_question_cannot_be_answered_again() {
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).store(store).policy(CONFIRMED).start().await;
        let alice = gateway.alice().interactive();
        for params in calls() {
            let asked = alice.request("tools/call", params.clone()).await;
            alice.request("tools/call", next_round(&params, &asked, "decline")).await.is("CONFIRMATION_DECLINED");
            alice.request("tools/call", next_round(&params, &asked, "accept")).await.is("input_required");
        }
        assert_eq!(mock.calls(), 0);
    }
}
