//! What the gateway says to a server under each generation of MCP, and what it remembers of the replies.

pub(super) mod client_profile;
pub(super) mod discovery;
pub(super) mod encoding;
pub(super) mod generations;
pub(super) mod handshake;
pub(super) mod negotiation;
pub(super) mod peer;
pub(super) mod reply;
mod request_id;
pub(super) mod session;
pub(super) mod session_set;
pub(super) mod stateless;
