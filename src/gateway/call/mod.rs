//! The path of a call: a tool call, a prompt or a resource read. `pipeline.rs` has the whole path, a stage to a line.

mod answer;
mod approval_subject;
mod approve;
mod confirm;
mod consult;
mod decide;
mod held_round;
mod holds;
mod labelling;
mod live;
mod live_facts;
mod login;
mod lookup;
mod lookup_client;
mod lookup_value;
mod pipeline;
mod question_text;
mod quota;
pub(super) mod rounds;
mod stages;
#[cfg(test)]
mod tests;
mod tool_operations;
mod unknown_charge;
mod url_elicitation;
mod verify;

pub(crate) use self::consult::{FactSource, examine_write};
pub(super) use self::decide::usable_schema;
pub(crate) use self::decide::{Decision, Environment, authorize_and_count, decide, label_list};
pub(super) use self::live::LiveEnvironment;
pub(super) use self::live_facts::LiveFacts;
pub(super) use self::login::with_login_link;
pub(super) use self::pipeline::call;
