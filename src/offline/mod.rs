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

pub(crate) use self::decision::{CallerSpec, ConfirmAnswer, OfflineCall};
pub(crate) use self::pin::{ToolChange, read_tools, tool_changes};
pub(crate) use self::policy_tests::{TestFile, TestReport};
pub(crate) use self::project::{Project, unknown_upstream};
pub(crate) use self::scaffold::{NewUpstream, Scaffold};
pub(crate) use self::simulate::Simulation;
