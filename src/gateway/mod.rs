//! The core. It decides, sends and records requests, and knows neither a transport nor a protocol revision.
//!
//! A front hands an [`Operation`] to [`dispatch`] and gets a [`Step`] back. Tool calls, prompts and resource reads all
//! go down the one function in `call/pipeline.rs`.

pub(crate) mod approvals;
mod call;
mod dispatch;
mod filter;
mod held;
mod merged;
mod methods;
mod refusal;
mod request;
mod send;
mod state;

pub(crate) use self::call::{
    Decision, Environment, FactSource, authorize_and_count, decide, examine_write, label_list,
};
pub(crate) use self::dispatch::dispatch;
pub(crate) use self::filter::{Filtered, Happened, Origin, ResultPolicy};
pub(crate) use self::methods::{
    Subscription, check_generation, check_upstream, close_session, follow_session, forward_roots_change, has_access,
    restore_session,
};
pub(crate) use self::refusal::{Code, Refusal, RequestError, messages};
pub(crate) use self::request::{
    AuditRecord, CONTINUATION_LIFETIME, Client, Continuation, EndpointContext, Findings, InputRequest, Operation,
    ReplyKind, Resumption, Step,
};
pub(crate) use self::state::{Backend, Gateway, Load, Permit, Route, Seals, Snapshot};
