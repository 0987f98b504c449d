//! The client for which a lookup is made. It has the caller's profile and session, and is shown nothing.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::buffers::Room;
use crate::gateway::filter::Filtered;
use crate::gateway::refusal::{Refusal, RequestError};
use crate::gateway::request::{AuditRecord, Client, RequestContext};
use crate::gateway::state::Backend;
use crate::names::UpstreamName;
use crate::upstream::{ClientProfile, ServerEvent, UpstreamSessions};

pub(super) struct LookupClient<'a> {
    profile: Arc<ClientProfile>,
    sessions: Option<&'a UpstreamSessions>,
    cancellation: CancellationToken,
}

impl<'a> LookupClient<'a> {
    /// At an upstream of the request's own endpoint, a lookup takes the same session and process as the client's calls.
    /// A server that keeps its state there would otherwise not show what those have done.
    pub(super) fn new(context: RequestContext<'a>, asked: &Backend, cancellation: CancellationToken) -> Self {
        let profile = context.client.profile();
        if context.route.endpoint.members.iter().any(|member| member.name == asked.name) {
            return Self { profile: profile.clone(), sessions: context.client.sessions(), cancellation };
        }
        let profile = profile.without_session().limited_to(asked.settings().client_features());
        Self { profile, sessions: None, cancellation }
    }
}

impl Client for LookupClient<'_> {
    fn profile(&self) -> &Arc<ClientProfile> {
        &self.profile
    }

    fn sessions(&self) -> Option<&UpstreamSessions> {
        self.sessions
    }

    /// The request that needs the lookup has been counted, and waits for it.
    fn count_against(&self, _: &UpstreamName) -> Result<(), Box<Refusal>> {
        Ok(())
    }

    fn cancellation(&self) -> &CancellationToken {
        &self.cancellation
    }

    fn progress_token(&self) -> Option<&Bytes> {
        None
    }

    /// A notification could quote the value. A question that is dropped is answered with an error.
    fn deliver(&self, _: Filtered<ServerEvent>) {}

    fn last_owed_answer(&self) -> Option<Instant> {
        None
    }

    fn keep_until_sent(&self, _: Arc<Room>) {}

    /// Only a write is detached.
    fn detach(&self, _: RequestError, _: &AuditRecord) {}
}
