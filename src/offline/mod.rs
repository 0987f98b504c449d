//! The commands that work on policies and audit logs without a running gateway. Every decision here is made by
//! [`crate::gateway::decide`].

mod access;
mod audit;
mod decision;
mod flows;
mod likely_operations;
mod lint;
mod pin;
mod policy_tests;
mod project;
mod scaffold;
mod simulate;
mod withheld;

pub(crate) use self::access::{access_rows, endpoint_access_rows};
pub(crate) use self::audit::{AuditFiles, Filter, FoundLine, Remarks, Strictness, Verdict, search, verify};
pub(crate) use self::decision::{
    CallerSpec, ConfirmAnswer, GivenResult, OfflineCall, OfflineDecision, Resolution, check_given, decide_call,
    explain_filters, explain_labels, explain_limits, explain_rules, filter_result, given_facts, parse_arguments,
    resolve_call,
};
pub(crate) use self::flows::{AudienceFlows, Exit, FlowReport, FlowTarget, FlowVerdict, find_flows};
pub(crate) use self::pin::{Reading, ToolChange, read_tools, server_diff, tool_changes};
pub(crate) use self::policy_tests::{TestFile, TestReport, run_tests};
pub(crate) use self::project::{PinnedTools, Project, unknown_upstream};
pub(crate) use self::scaffold::{
    ClientFile, ConfigDraft, Header, IMPORT_ENDPOINT, ImportPlan, NewCallers, NewServer, NewUpstream, Planned,
    RegisteredApp, SECRETS_FOLDER, Scaffold, SecretFile, why_unnameable,
};
pub(crate) use self::simulate::{Simulation, simulate};
