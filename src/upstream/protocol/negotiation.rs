//! Remembers, for each profile, the server's last good answer to `initialize` or `server/discover`.

use std::sync::Arc;

use super::client_profile::ProfileKey;
use crate::cache::{BoundedMap, bounded_map};
use crate::json::RawObject;
use crate::mcp::Revision;
use crate::upstream::outcome::{Failure, FailureKind};

/// A server's result for `initialize` or `server/discover`.
pub(crate) type ServerInfo = Arc<RawObject>;

#[derive(Clone)]
pub(crate) struct Negotiated {
    pub info: ServerInfo,
    /// The revision that the server chose.
    pub revision: Revision,
}

pub(crate) struct Negotiations(BoundedMap<ProfileKey, ServerInfo>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NegotiationStatus {
    Done,
    Needed,
}

impl Default for Negotiations {
    fn default() -> Self {
        Self(bounded_map(4096))
    }
}

impl Negotiations {
    pub(crate) fn status(&self, profile: &ProfileKey) -> NegotiationStatus {
        if self.0.lock().get(profile).is_some() { NegotiationStatus::Done } else { NegotiationStatus::Needed }
    }

    pub(crate) fn record_success(&self, profile: &ProfileKey, info: ServerInfo) {
        self.0.lock().put(profile.clone(), info);
    }

    /// Makes the profile's next request negotiate again.
    pub(crate) fn forget(&self, profile: &ProfileKey) {
        self.0.lock().pop(profile);
    }

    /// The server's info after an attempt to refresh it. If that met an outage, the last good info is used.
    pub(crate) fn server_info(&self, profile: &ProfileKey, refresh: Result<(), Failure>) -> Result<RawObject, Failure> {
        let cached = self.0.lock().get(profile).map(|info| RawObject::clone(info));
        match refresh {
            Ok(()) => cached.ok_or_else(|| Failure::unusable("the server's info is missing from the cache")),
            Err(failure) if is_outage(failure.kind) => cached.ok_or(failure),
            Err(failure) => Err(failure),
        }
    }
}

fn is_outage(kind: FailureKind) -> bool {
    matches!(
        kind,
        FailureKind::NoConnection
            | FailureKind::Unreachable
            | FailureKind::HandshakeFailed
            | FailureKind::Timeout
            | FailureKind::CircuitOpen(_)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Object;
    use crate::upstream::protocol::client_profile::ClientProfile;

    fn profile(credentials: u8) -> ProfileKey {
        let client = Arc::new(ClientProfile::new(Revision::STATELESS, Object::new(), None));
        ProfileKey::new(client, Some([credentials; 32]), None)
    }

    #[test]
    fn a_success_holds_for_its_profile_until_it_is_forgotten() {
        let negotiations = Negotiations::default();
        negotiations.record_success(&profile(1), ServerInfo::default());
        assert_eq!(negotiations.status(&profile(1)), NegotiationStatus::Done);
        assert_eq!(negotiations.status(&profile(2)), NegotiationStatus::Needed);
        negotiations.forget(&profile(1));
        assert_eq!(negotiations.status(&profile(1)), NegotiationStatus::Needed);
    }

    #[test]
    fn the_last_good_info_outlives_an_outage_but_does_not_hide_a_rejection() {
        let negotiations = Negotiations::default();
        let info_after = |kind| negotiations.server_info(&profile(1), Err(Failure::new(kind, "")));
        assert!(info_after(FailureKind::Unreachable).is_err());
        negotiations.record_success(&profile(1), ServerInfo::default());
        for kind in [FailureKind::NoConnection, FailureKind::HandshakeFailed, FailureKind::Timeout] {
            assert!(info_after(kind).is_ok());
        }
        assert!(info_after(FailureKind::Rejected).is_err());
    }
}
