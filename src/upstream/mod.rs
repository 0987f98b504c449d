//! The gateway as an MCP client. Every transport and revision is behind one interface:
//! [`Upstream::prepare`] either fails with nothing sent, or returns an [`Exchange`] that ends in one [`SendOutcome`].
//!
//! Every method that reaches a server takes a [`Peer`], which is made only for a caller who may use the upstream. A
//! client's own request is sent only as a [`crate::clearance::Cleared`].

mod breaker;
mod client;
mod connector;
mod event;
mod link;
mod outcome;
mod pagination;
mod protocol;
mod queue;
mod redaction;
mod request;
mod shared_streams;
mod subscriptions;
mod translation;
mod transport;

pub(crate) use self::client::Upstream;
pub(crate) use self::connector::Credentials;
pub(crate) use self::event::{ServerEvent, ServerQuestion};
pub(crate) use self::outcome::{DroppedReply, Failure, FailureKind, SendOutcome};
pub(crate) use self::pagination::{ListNotes, Listing};
pub(crate) use self::protocol::client_profile::{ClientProfile, ProfileKey};
pub(crate) use self::protocol::peer::Peer;
pub(crate) use self::protocol::reply::ServerReply;
pub(crate) use self::protocol::session::{RemoteSession, SessionSettings, UpstreamSession};
pub(crate) use self::protocol::session_set::UpstreamSessions;
pub(crate) use self::request::Exchange;
pub(crate) use self::transport::progress::{StreamPosition, StreamStart};
pub(crate) use self::transport::stdio::{ChildProcesses, Isolation};
