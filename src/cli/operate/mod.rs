//! Commands for a deployed gateway. Most of them inspect or change its store.

mod approvals;
mod budgets;
mod callers;
mod client;
mod wait;
mod writes;

pub(super) use self::approvals::ApprovalsCommand;
pub(super) use self::budgets::BudgetsCommand;
pub(super) use self::callers::CallersCommand;
pub(super) use self::wait::WaitCommand;
pub(super) use self::writes::WritesCommand;
