//! Operator commands for write records and budgets. They work on either store, also while a gateway runs.

mod request;
mod service;
mod settlement;
mod socket;

pub(crate) use self::request::{AdminCommand, AdminRequest, BudgetFilter, Resolution};
pub(crate) use self::service::AdminService;
pub(crate) use self::socket::{listen, send_to_gateway};
