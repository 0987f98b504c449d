//! The gateway as an MCP client. Every transport and revision is behind one interface:
//! [`Upstream::prepare`] either fails with nothing sent, or returns an [`Exchange`] that ends in one [`SendOutcome`].

mod breaker;
mod client;
mod connector;
mod event;
mod link;
mod outcome;
mod pagination;
mod protocol;
mod redaction;
mod request;
mod transport;

pub(crate) use self::client::Upstream;
#[allow(unused_imports, reason = "a caller may pass a closure without naming its type")]
pub(crate) use self::event::EventSink;
pub(crate) use self::event::{ServerEvent, ServerQuestion};
pub(crate) use self::outcome::{Failure, FailureKind, SendOutcome};
pub(crate) use self::protocol::client_profile::{ClientProfile, ProfileKey};
pub(crate) use self::protocol::session::{Peer, RemoteSession, UpstreamSession};
pub(crate) use self::request::{Exchange, Outgoing};
pub(crate) use self::transport::stdio::ChildProcesses;
