//! Calls that need another person's approval.

mod deciding;
mod notifications;
mod offline;
mod recovery;
mod sameness;
mod using;

use crate::support::*;

const RULE: &str = r#"
  - id: large
    approve: { tools: [write, plain], resources: ["file:///secret/*"], prompts: [greet], by: { roles: [manager] } }
    reason: A manager must agree."#;

/// `rules` follows an allow for everything.
fn policy_with(rules: &str) -> String {
    format!(
        r#"tools: {{ read: {{ effect: read }}, write: {{ effect: write }} }}
rules:
  - {{ id: all, allow: {{ tools: ["*"], resources: ["*"], prompts: ["*"] }}, to: anyone }}{rules}"#
    )
}

/// No call waits for its decision.
fn setup(mock: &Mock) -> Setup {
    Setup::new(mock).console().policy(&policy_with(RULE)).config(json!({ "approvals": { "hold": "0s" } }))
}

fn holding(setup: Setup) -> Setup {
    setup.config(json!({ "approvals": { "hold": "50s" } }))
}

fn amount(amount: u32) -> Value {
    json!({ "amount": amount })
}

/// The id of the request for which a call waits.
fn pending(answer: &Answer) -> String {
    answer.is("APPROVAL_PENDING").refusal()["approvalId"].as_str().unwrap().to_owned()
}

async fn decide(gateway: &Gateway, person: &str, action: &str, id: &str) -> Answer {
    gateway.api(person).post(&format!("/approvals/{id}/{action}"), json!({})).await
}

async fn approve(gateway: &Gateway, id: &str) {
    decide(gateway, "manager", "approve", id).await.with_status(200);
}

async fn request(gateway: &Gateway, id: &str) -> Value {
    gateway.api("auditor").get(&format!("/approvals/{id}")).await.with_status(200).body.clone()
}

async fn pending_ids(gateway: &Gateway, person: &str) -> Vec<String> {
    each(&gateway.api(person).get("/approvals?state=pending").await.body["approvals"], "id")
}

/// Waits until a call has opened a request.
async fn next_request(gateway: &Gateway) -> String {
    until("a request", async || pending_ids(gateway, "manager").await.pop()).await
}
