//! The path of a call: a tool call, a prompt or a resource read. `pipeline.rs` has the whole path, a stage to a line.

mod answer;
mod approval_subject;
mod approve;
mod confirm;
mod decide;
mod held_round;
mod holds;
mod live;
mod login;
mod pipeline;
mod question_text;
mod quota;
pub(super) mod rounds;
mod stages;
#[cfg(test)]
mod tests;
mod tool_operations;
mod url_elicitation;

pub(super) use self::decide::usable_schema;
pub(crate) use self::decide::{Environment, authorize_and_count, decide};
pub(super) use self::live::LiveEnvironment;
pub(super) use self::pipeline::call;
