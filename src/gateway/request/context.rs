//! Where a request is served, and for which client.

use std::borrow::Cow;
use std::sync::Arc;

use super::client::Client;
use crate::caller::Caller;
use crate::gateway::filter::Filter;
use crate::gateway::state::{Backend, Gateway, Route};
use crate::policy::UpstreamAccess;
use crate::upstream::Peer;

#[derive(Clone, Copy)]
pub(crate) struct RequestContext<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub route: &'a Route,
    pub client: &'a dyn Client,
}

impl<'a> RequestContext<'a> {
    pub(in crate::gateway) fn backend(&self) -> &'a Arc<Backend> {
        self.route.backend()
    }

    /// Whether a reload has replaced the snapshot that the request is served under.
    pub(in crate::gateway) fn is_outdated(&self) -> bool {
        !self.gateway.is_in_force(&self.route.snapshot)
    }

    /// Whether what was decided for `caller` must be decided again, because of a reload or because they are now blocked.
    pub(in crate::gateway) fn is_outdated_for(&self, caller: &Caller) -> bool {
        self.is_outdated() || self.gateway.blocks.is_blocked(&caller.issuer, &caller.subject)
    }

    /// `None` for a caller whom no rule allows anything.
    pub(in crate::gateway) fn access(&self, caller: &Caller) -> Option<UpstreamAccess> {
        UpstreamAccess::check(&self.backend().policy, caller)
    }

    pub(in crate::gateway) fn peer(&self, access: &UpstreamAccess, caller: &Arc<Caller>) -> Peer {
        let client = self.client;
        self.backend().upstream.peer(access, caller.clone(), client.profile().clone(), client.session().cloned())
    }

    /// The filter applies the policy that is in force now, which may be newer than the one that let the request in.
    pub(in crate::gateway) fn filter(&self, caller: &'a Caller) -> Filter<'a> {
        let newer = self.is_outdated().then(|| self.gateway.snapshot().backend(&self.backend().name).cloned());
        let backend = newer.flatten().map_or(Cow::Borrowed(self.backend()), Cow::Owned);
        Filter::new(backend, &self.route.snapshot.live_secrets, caller)
    }
}
