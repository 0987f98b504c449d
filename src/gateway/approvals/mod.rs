//! Approval requests: calls that wait for another person than their caller.
//!
//! All requests for the same call are in one store document, its `history`. Every change of state is one
//! compare-and-swap of that document, which is why an approval is used at most once. `asking` and `using` are the side of
//! the call, and `deciding` and `listing` are the side of the console.

mod asking;
mod deciding;
mod documents;
mod error;
mod history;
mod index;
mod listing;
mod request;
mod using;

pub(in crate::gateway) use self::asking::{AskError, Draft};
pub(crate) use self::documents::{Approvals, ShownArguments};
pub(crate) use self::error::ApprovalError;
pub(in crate::gateway) use self::history::{CallKey, Needs, Standing};
pub(crate) use self::listing::{ApprovalQuery, RuleProgress, Viewer};
pub(crate) use self::request::{ApprovalAction, ApprovalRequest, ApprovalState, RequestedRule};
pub(in crate::gateway) use self::using::UsedApproval;
