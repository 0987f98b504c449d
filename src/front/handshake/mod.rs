//! The front for MCP 2025-03-26 to 2025-11-25, in which a client opens a session with `initialize`.

mod ask;
mod cancellations;
mod client;
mod mailbox;
mod messages;
mod notice_board;
mod notification_stream;
mod requests;
mod rounds;
mod session;
mod session_cache;
mod session_id;
mod session_state;
mod sessions;
mod stored_session;
mod upkeep;

pub(super) use self::messages::{end_session, notification, response};
pub(super) use self::notification_stream::notification_stream;
pub(super) use self::requests::serve;
pub(super) use self::sessions::Sessions;
pub(super) use self::upkeep::start_sessions;
