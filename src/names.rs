//! The two kinds of name that the config gives. They are separate types so that one cannot be used for the other.

use std::sync::Arc;

/// Names a server. Policies, counters, write records and audit lines belong to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct UpstreamName(Arc<str>);

/// Names what clients connect to, at `/mcp/NAME`. Token audiences, sessions and request state belong to it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EndpointName(Arc<str>);

impl UpstreamName {
    pub(crate) fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The value of the `upstream` label in metrics.
    pub(crate) fn label(&self) -> &Arc<str> {
        &self.0
    }
}

impl EndpointName {
    /// Stands in for [`UpstreamName::label`] while a request has no upstream. An upstream's own endpoint has the same
    /// one, and a merged endpoint has one that no upstream has.
    pub(crate) fn label(&self) -> &Arc<str> {
        &self.0
    }

    pub(crate) fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}
