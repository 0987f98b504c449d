//! What clients connect to, at `/mcp/NAME`: one upstream, or several that are merged.

use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use crate::config::endpoint::MergedEndpoint;
use crate::mcp::capabilities::ClientFeature;
use crate::names::EndpointName;

pub(crate) struct Endpoint {
    pub name: EndpointName,
    /// `None` for an upstream's own endpoint.
    pub merged: Option<MergedEndpoint>,
    /// In the order of the config.
    pub members: Vec<Arc<Backend>>,
    /// What any member may ask of a client.
    pub client_features: Vec<ClientFeature>,
}

impl Endpoint {
    pub(super) fn new(name: &str, merged: Option<MergedEndpoint>, members: Vec<Arc<Backend>>) -> Self {
        let is_used =
            |feature: &ClientFeature| members.iter().any(|it| it.settings().client_features().contains(feature));
        // An upstream's own order is kept, since it is part of the keys of its processes and caches.
        let client_features = match &members[..] {
            [only] => only.settings().client_features().to_vec(),
            _ => ClientFeature::ALL.into_iter().filter(is_used).collect(),
        };
        Self { name: EndpointName::new(name), merged, members, client_features }
    }

    /// `None` for a merged endpoint, even one with a single member.
    pub(crate) fn own_upstream(&self) -> Option<&Arc<Backend>> {
        self.members.first().filter(|_| self.merged.is_none())
    }

    /// Whether both have the same members, and reach each over the same connections and processes.
    pub(crate) fn has_same_servers(&self, other: &Self) -> bool {
        self.members.len() == other.members.len()
            && self.members.iter().zip(&other.members).all(|(one, other)| Arc::ptr_eq(&one.upstream, &other.upstream))
    }

    /// Whether both give a caller the same lists, as long as the servers do.
    pub(crate) fn has_same_lists(&self, other: &Self) -> bool {
        self.has_same_servers(other)
            && self.merged == other.merged
            && self.members.iter().zip(&other.members).all(|(one, other)| one.list_digest == other.list_digest)
    }

    /// The longest that a call to any member may take.
    pub(crate) fn max_duration(&self) -> Duration {
        self.members.iter().map(|member| member.settings().max_duration()).max().unwrap_or_default()
    }
}
