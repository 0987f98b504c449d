//! The commands that work on policies without a running gateway. Every decision here is made by
//! [`crate::gateway::decide`].

mod access;
mod decision;
mod lint;
mod pin;
mod policy_tests;
mod project;
mod scaffold;
mod simulate;
mod withheld;

pub(crate) use self::access::access_rows;
pub(crate) use self::decision::{CallerSpec, ConfirmAnswer, OfflineCall, decide_call, explain_limits, explain_rules};
pub(crate) use self::pin::{Reading, ToolChange, read_tools, server_diff, tool_changes};
pub(crate) use self::policy_tests::{TestFile, TestReport, run_tests};
pub(crate) use self::project::{PinnedTools, Project, unknown_upstream};
pub(crate) use self::scaffold::{Header, NewCallers, NewUpstream, Scaffold, why_unnameable};
pub(crate) use self::simulate::{Simulation, simulate};
