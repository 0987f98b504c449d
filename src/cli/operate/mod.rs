//! Commands for inspecting and changing the store of a deployed gateway.

mod approvals;
mod budgets;
mod callers;
mod client;
mod writes;

pub(super) use self::approvals::ApprovalsCommand;
pub(super) use self::budgets::BudgetsCommand;
pub(super) use self::callers::CallersCommand;
pub(super) use self::writes::WritesCommand;
