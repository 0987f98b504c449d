//! Where a request is served, and for which client.

use std::borrow::Cow;
use std::sync::Arc;

use super::client::Client;
use crate::caller::Caller;
use crate::gateway::filter::Filter;
use crate::gateway::state::{Backend, Gateway, Route};
use crate::policy::UpstreamAccess;
use crate::upstream::{Peer, UpstreamSession, UpstreamSessions};

/// What a front knows: the endpoint that a request came to.
#[derive(Clone, Copy)]
pub(crate) struct EndpointContext<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub route: &'a Route,
    pub client: &'a dyn Client,
}

/// The same, once the core has chosen one of the endpoint's upstreams.
#[derive(Clone, Copy)]
pub(in crate::gateway) struct RequestContext<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub route: &'a Route,
    pub client: &'a dyn Client,
    pub backend: &'a Arc<Backend>,
}

impl<'a> EndpointContext<'a> {
    pub(in crate::gateway) fn at(self, backend: &'a Arc<Backend>) -> RequestContext<'a> {
        RequestContext { gateway: self.gateway, route: self.route, client: self.client, backend }
    }

    /// The members at which some rule allows the caller something. No other member hears of the caller.
    pub(in crate::gateway) fn members_for(self, caller: &Caller) -> Vec<(RequestContext<'a>, UpstreamAccess)> {
        let members = self.route.endpoint.members.iter().map(|backend| self.at(backend));
        members.filter_map(|member| Some((member, member.access(caller)?))).collect()
    }
}

impl<'a> RequestContext<'a> {
    pub(in crate::gateway) fn backend(&self) -> &'a Arc<Backend> {
        self.backend
    }

    pub(in crate::gateway) fn is_merged(&self) -> bool {
        self.route.endpoint.merged.is_some()
    }

    /// This upstream's side of the client's session, if the client has one.
    pub(in crate::gateway) fn session(&self) -> Option<Arc<UpstreamSession>> {
        let member = if self.is_merged() { self.backend.name.as_str() } else { UpstreamSessions::OWN };
        Some(self.client.sessions()?.at(member))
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
        // On a merged endpoint the profile has the capabilities that any member may use.
        let profile = self.client.profile();
        let profile = if self.is_merged() {
            profile.limited_to(self.backend.settings().client_features())
        } else {
            profile.clone()
        };
        self.backend.upstream.peer(access, caller.clone(), profile, self.session())
    }

    /// The peer for what a client sends to all members of an endpoint alike, which must not start all their processes.
    pub(in crate::gateway) fn background_peer(&self, access: &UpstreamAccess, caller: &Arc<Caller>) -> Peer {
        let peer = self.peer(access, caller);
        if self.waits_for_first_request() { peer.without_starting_process() } else { peer }
    }

    /// Whether the upstream's process is left for a request to start. A subscription counts as one.
    pub(in crate::gateway) fn waits_for_first_request(&self) -> bool {
        self.is_merged()
            && self.backend.starts_on_demand()
            && self.session().is_none_or(|session| !session.has_subscriptions())
    }

    /// The filter applies the policy that is in force now, which may be newer than the one that let the request in.
    pub(in crate::gateway) fn filter(&self, caller: &'a Caller) -> Filter<'a> {
        let newer = self.is_outdated().then(|| self.gateway.snapshot().backend(&self.backend().name).cloned());
        let backend = newer.flatten().map_or(Cow::Borrowed(self.backend()), Cow::Owned);
        Filter::new(backend, &self.route.snapshot.live_secrets, caller, self.is_merged())
    }
}
