//! Proof that something may be shown to a client.

use std::ops::Deref;

use crate::mcp::Reply;

/// A value that has passed the filter for the client that gets it.
pub(crate) struct Filtered<T>(pub(super) T);

impl<T> Filtered<T> {
    /// A front takes the value out to put it into its client's revision and transport.
    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}

impl Filtered<Reply> {
    /// It holds nothing to filter.
    pub(in crate::gateway) fn empty() -> Self {
        Self(Reply::empty())
    }
}

impl<T> Deref for Filtered<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
