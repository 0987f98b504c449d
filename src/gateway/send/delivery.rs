//! What became of a request that the core set out to send.

use crate::upstream::{Failure, ServerReply};

/// Whether the server may have acted is told by type, because a write's record and its budget depend on it.
#[must_use]
pub(in crate::gateway) enum Delivery {
    Answered(ServerReply),
    /// The server has finished, but its reply was too large or found no room.
    ReplyDropped {
        is_error: bool,
        cause: Failure,
    },
    NotRun(NotRun),
    /// It was sent, and no usable answer came.
    Unknown(Failure),
    /// It was sent, and then its client cancelled it.
    Abandoned,
}

/// Why a request certainly had no effect.
pub(in crate::gateway) enum NotRun {
    /// It could not be sent, or the server rejected it unread.
    Failed(Failure),
    /// Its client cancelled it before it was sent.
    Cancelled,
    /// The decision to send it went out of date before it was sent.
    Outdated,
}
