//! The values that pass between a front and the core for one request.

mod audit;
mod client;
mod context;
mod continuation;
mod findings;
mod operation;
mod step;

pub(crate) use self::audit::AuditRecord;
pub(crate) use self::client::Client;
pub(crate) use self::context::EndpointContext;
pub(super) use self::context::RequestContext;
pub(crate) use self::continuation::{CONTINUATION_LIFETIME, Continuation, Resumption};
pub(super) use self::continuation::{Consent, Payment};
pub(crate) use self::findings::Findings;
pub(super) use self::findings::add_id;
pub(crate) use self::operation::Operation;
pub(super) use self::operation::required_text;
pub(crate) use self::step::{Asker, InputRequest, ReplyKind, Step};
