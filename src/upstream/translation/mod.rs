//! Lets a client reach a server that speaks only the other generation of MCP.
//!
//! The connector gives such a client's peer a counterpart in the server's generation, which the transports treat like
//! any peer. A session's counterpart is stateless. A stateless client's counterpart is in a [`HiddenSession`].

mod hidden_listen;
mod hidden_requests;
mod hidden_session;
mod hidden_stream;
mod messages;
mod open_calls;
mod session_listen;

pub(super) use self::hidden_listen::listen_in_hidden_session;
pub(super) use self::hidden_requests::{close_hidden_sessions, prepare_hidden_session};
pub(super) use self::hidden_session::{HiddenSession, HiddenSessions};
pub(super) use self::messages::{adapt_meta, reply_for_stateless_client, reply_to_setting, server_info_for};
pub(super) use self::open_calls::OpenCalls;
pub(super) use self::session_listen::listen_for_session;
