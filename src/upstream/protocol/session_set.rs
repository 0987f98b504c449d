//! The servers' sides of one client session. On a merged endpoint there is one for each member that the client has used.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::session::UpstreamSession;

pub(crate) struct UpstreamSessions {
    /// The session at the endpoint's own upstream. On a merged endpoint it is never opened, and holds only the log level.
    pub own: Arc<UpstreamSession>,
    /// By upstream.
    members: Mutex<BTreeMap<String, Arc<UpstreamSession>>>,
}

impl UpstreamSessions {
    /// Names [`Self::own`] where a member's name is expected. No upstream has this name.
    pub(crate) const OWN: &str = "";

    pub(crate) fn new(own: UpstreamSession) -> Self {
        Self { own: Arc::new(own), members: Mutex::default() }
    }

    /// A member's session has the same id at every replica.
    pub(crate) fn at(&self, member: &str) -> Arc<UpstreamSession> {
        if member == Self::OWN {
            return self.own.clone();
        }
        let mut members = self.members.lock();
        if let Some(session) = members.get(member) {
            return session.clone();
        }
        let session = Arc::new(UpstreamSession::resume(format!("{}/{member}", self.own.id), None));
        members.insert(member.to_owned(), session.clone());
        session
    }

    /// Each session with its member's name, and [`Self::own`] too.
    pub(crate) fn all(&self) -> Vec<(String, Arc<UpstreamSession>)> {
        let mut all = vec![(Self::OWN.to_owned(), self.own.clone())];
        all.extend(self.members.lock().iter().map(|(member, session)| (member.clone(), session.clone())));
        all
    }

    pub(crate) fn is_subscribed(&self, uri: &str) -> bool {
        self.any(|_, session| session.is_subscribed(uri))
    }

    /// Whether `holds` for any of [`Self::all`].
    pub(crate) fn any(&self, holds: impl Fn(&str, &UpstreamSession) -> bool) -> bool {
        holds(Self::OWN, &self.own) || self.members.lock().iter().any(|(member, session)| holds(member, session))
    }
}
