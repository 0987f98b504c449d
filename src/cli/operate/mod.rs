//! Commands for inspecting and changing the store of a deployed gateway.

mod budgets;
mod client;
mod writes;

pub(super) use self::budgets::BudgetsCommand;
pub(super) use self::writes::WritesCommand;
