//! For which caller, and in which session, the gateway sends requests to an upstream.

use std::sync::{Arc, OnceLock};

use super::client_profile::{ClientProfile, ProfileKey};
use super::session::UpstreamSession;
use crate::caller::Caller;
use crate::upstream::translation::HiddenSession;

/// The caller and the client on whose behalf a request is sent.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(in crate::upstream) caller: Arc<Caller>,
    pub(in crate::upstream) client: Arc<ClientProfile>,
    /// `None` under the stateless revision.
    pub(in crate::upstream) session: Option<Arc<UpstreamSession>>,
    pub(in crate::upstream) profile: ProfileKey,
    pub(in crate::upstream) may_translate: bool,
    pub(in crate::upstream) may_start_process: bool,
    /// Stands for this peer at a server of the other generation. It is made when it is first needed.
    pub(in crate::upstream) counterpart: OnceLock<Arc<Peer>>,
    /// Set in the counterpart of a stateless client. `session` is then this one's.
    pub(in crate::upstream) hidden: Option<Arc<HiddenSession>>,
}

impl Peer {
    pub(in crate::upstream) fn new(
        caller: Arc<Caller>,
        client: Arc<ClientProfile>,
        session: Option<Arc<UpstreamSession>>,
        profile: ProfileKey,
    ) -> Self {
        let counterpart = OnceLock::new();
        Self {
            caller,
            client,
            session,
            profile,
            may_translate: true,
            may_start_process: true,
            counterpart,
            hidden: None,
        }
    }

    /// The peer that stands for a stateless client at a handshake server.
    pub(in crate::upstream) fn in_hidden_session(caller: Arc<Caller>, hidden: Arc<HiddenSession>) -> Self {
        let peer = Self::new(caller, hidden.client.clone(), Some(hidden.session.clone()), hidden.profile.clone());
        Self { hidden: Some(hidden), ..peer.without_translation() }
    }

    /// Its requests fail if the server does not speak the client's own generation.
    pub(crate) fn without_translation(self) -> Self {
        Self { may_translate: false, ..self }
    }

    /// It reaches a stdio server only through a process that is running already. Its streams wait for one.
    pub(crate) fn without_starting_process(self) -> Self {
        Self { may_start_process: false, counterpart: OnceLock::new(), ..self }
    }

    pub(crate) fn caller(&self) -> &Arc<Caller> {
        &self.caller
    }

    pub(crate) fn profile(&self) -> &ProfileKey {
        &self.profile
    }

    /// Makes the next request open a new session, unless the one with this epoch has already been replaced.
    pub(in crate::upstream) fn forget_remote_session(&self, epoch: u64) {
        if let Some(session) = &self.session {
            session.forget_remote(epoch);
        }
    }
}
