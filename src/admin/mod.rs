//! Operator commands for write records, budgets, blocks and labels. They work on either store, also while a gateway runs.

mod block_request;
mod blocking;
mod change;
mod hand_over;
mod label_target;
mod labels;
mod pick_up;
mod request;
mod rows;
mod service;
mod settlement;
mod socket;
mod waiting_lines;

pub(crate) use self::block_request::BlockRequest;
pub(crate) use self::change::{ChangeError, SignedInLog};
pub(crate) use self::hand_over::{HandOver, LineDelivery};
pub(crate) use self::label_target::LabelTarget;
pub(crate) use self::pick_up::log_waiting_lines;
pub(crate) use self::request::{AdminCommand, AdminRequest, BudgetFilter, Resolution};
pub(crate) use self::rows::Rows;
pub(crate) use self::service::AdminService;
pub(crate) use self::settlement::{RecordError, may_still_run_for};
pub(crate) use self::socket::{listen, send_to_gateway};
