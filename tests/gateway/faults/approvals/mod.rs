//! Calls that need approval, which go on beside the writes and suffer the same faults.
//!
//! A case is one call of the tool `refund`, with all its copies. The verdict on it comes from what the server ran and
//! what the approvers sent.

mod audit;
mod cases;
mod traffic;

pub(super) use self::audit::check_lines;
pub(super) use self::cases::Cases;
pub(super) use self::traffic::Traffic;
use crate::support::console::console_key;
use crate::support::*;

pub(super) const RULE: &str = "{ id: refunds, approve: { tools: [refund], by: { roles: [manager] }, count: 2 } }";
/// A request needs the approvals of both.
const MANAGERS: [&str; 2] = ["manager", "manager-2"];
/// The cases take turns among this many callers. A request whose answer was lost stays pending, and a caller may have
/// only twenty. Every fifth case goes over stdio, so with a multiple of five only a fifth of them need a process.
const AGENTS: usize = 65;
/// Every case asks for this amount. No request for another is ever approved.
const AMOUNT: u64 = 100;

/// Adds the agents' keys and the console.
pub(super) fn configure(setup: Setup) -> Setup {
    let mut keys = setup.config["auth"]["api_keys"].as_array().unwrap().clone();
    keys.extend((0..AGENTS).map(|number| console_key(&agent_of(number), "agent")));
    setup.console().config(json!({ "auth": { "api_keys": keys }, "approvals": { "hold": "100ms" } }))
}

fn agent_of(case: usize) -> String {
    format!("agent-{}", case % AGENTS)
}
