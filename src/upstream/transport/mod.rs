//! Moves messages to and from a server, over HTTP or a child process's pipes, within fixed limits.

pub(super) mod channel;
mod demux;
pub(super) mod http;
pub(super) mod inbound;
mod meter;
pub(super) mod progress;
pub(super) mod state;
pub(super) mod stdio;
