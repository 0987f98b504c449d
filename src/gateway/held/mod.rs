//! Calls that wait at a handshake server for a stateless client's answer.
//!
//! Such a server asks in the middle of a request and keeps its handler waiting. The client expects the request to end with
//! the question, and sends the answer in a new one. So the first request's task answers its client early and holds the
//! call open, with the write's claim and lease. The next request only hands over the answers and takes the outcome: the
//! call is never sent again. If that request comes to another replica, the two talk through a document in the store.

mod call;
mod document;
mod holder;
mod keeper;
mod resume;
mod view;

pub(super) use self::call::{HeldCalls, HeldSlot};
pub(super) use self::holder::{Holder, HoldingClient, next_round};
pub(super) use self::resume::{Resumed, resume};
pub(super) use self::view::Consents;
