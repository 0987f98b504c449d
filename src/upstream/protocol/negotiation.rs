//! Remembers, for each profile, whether the server speaks the client's generation of the protocol.
//!
//! | State | A request | Left by |
//! |---|---|---|
//! | No entry | Negotiates | A success, or a generation mismatch |
//! | Accepted | Is sent | A generation mismatch, or [`Negotiations::forget`]. An outage changes nothing. |
//! | Refused | Fails for 30 s, then negotiates | A success |

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::client_profile::ProfileKey;
use crate::cache::{BoundedMap, bounded_map};
use crate::json::RawObject;
use crate::mcp::Revision;
use crate::upstream::outcome::{Failure, FailureKind};

/// How long a generation mismatch is remembered before the server is asked again.
const REFUSAL_TTL: Duration = Duration::from_secs(30);

/// A server's result for `initialize` or `server/discover`.
pub(crate) type ServerInfo = Arc<RawObject>;

#[derive(Clone)]
pub(crate) struct Negotiated {
    pub info: ServerInfo,
    /// The revision that the server chose.
    pub revision: Revision,
}

pub(crate) struct Negotiations(BoundedMap<ProfileKey, NegotiationState>);

enum NegotiationState {
    Accepted(ServerInfo),
    Refused { at: Instant },
}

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
    /// Fails while a refusal is remembered.
    pub(crate) fn status(&self, profile: &ProfileKey) -> Result<NegotiationStatus, Failure> {
        match self.0.lock().get(profile) {
            Some(NegotiationState::Accepted(_)) => Ok(NegotiationStatus::Done),
            Some(NegotiationState::Refused { at }) if at.elapsed() < REFUSAL_TTL => {
                Err(Failure::new(FailureKind::GenerationMismatch, "the server recently refused this revision"))
            }
            Some(NegotiationState::Refused { .. }) | None => Ok(NegotiationStatus::Needed),
        }
    }

    pub(crate) fn record_success(&self, profile: &ProfileKey, info: ServerInfo) {
        self.0.lock().put(profile.clone(), NegotiationState::Accepted(info));
    }

    pub(crate) fn record_failure(&self, profile: &ProfileKey, failure: &Failure) {
        if failure.kind == FailureKind::GenerationMismatch {
            self.0.lock().put(profile.clone(), NegotiationState::Refused { at: Instant::now() });
        }
    }

    pub(crate) fn forget(&self, profile: &ProfileKey) {
        self.0.lock().pop(profile);
    }

    /// The server's info after an attempt to refresh it. If that met an outage, the last good info is used.
    pub(crate) fn server_info(&self, profile: &ProfileKey, refresh: Result<(), Failure>) -> Result<RawObject, Failure> {
        let cached = match self.0.lock().get(profile) {
            Some(NegotiationState::Accepted(info)) => Some(RawObject::clone(info)),
            Some(NegotiationState::Refused { .. }) | None => None,
        };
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
        FailureKind::Unreachable | FailureKind::ServerError | FailureKind::Timeout | FailureKind::CircuitOpen(_)
    )
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use tokio::time::advance;

    use super::*;
    use crate::json::Object;
    use crate::mcp::{Reply, RpcError};
    use crate::upstream::protocol::client_profile::ClientProfile;
    use crate::upstream::protocol::stateless;

    fn client() -> Arc<ClientProfile> {
        Arc::new(ClientProfile::new(Revision::STATELESS, Object::new(), None))
    }

    fn profile() -> ProfileKey {
        ProfileKey::new(client(), None, None)
    }

    fn offering(revision: Revision) -> Result<Reply, Failure> {
        let mut info = RawObject::default();
        info.set("supportedVersions", vec![revision.as_str()]);
        Ok(Reply::Result(info))
    }

    /// One discovery, to which the server gives `reply`.
    async fn discover(
        negotiations: &Negotiations,
        reply: impl Future<Output = Result<Reply, Failure>>,
    ) -> Result<RawObject, FailureKind> {
        let refresh = match stateless::discover(&client(), |_| reply).await {
            Ok(info) => {
                negotiations.record_success(&profile(), info);
                Ok(())
            }
            Err(failure) => {
                negotiations.record_failure(&profile(), &failure);
                Err(failure)
            }
        };
        negotiations.server_info(&profile(), refresh).map_err(|failure| failure.kind)
    }

    fn status(negotiations: &Negotiations) -> Result<NegotiationStatus, FailureKind> {
        negotiations.status(&profile()).map_err(|failure| failure.kind)
    }

    #[tokio::test(start_paused = true)]
    async fn a_successful_discovery_holds_for_its_profile_until_it_is_forgotten() {
        let negotiations = Negotiations::default();
        assert_eq!(status(&negotiations), Ok(NegotiationStatus::Needed));
        discover(&negotiations, ready(offering(Revision::STATELESS))).await.unwrap();
        advance(Duration::from_secs(3600)).await;
        assert_eq!(status(&negotiations), Ok(NegotiationStatus::Done));
        let other = ProfileKey::new(client(), Some([1; 32]), None);
        assert_eq!(negotiations.status(&other).unwrap(), NegotiationStatus::Needed);
        negotiations.forget(&profile());
        assert_eq!(status(&negotiations), Ok(NegotiationStatus::Needed));
    }

    #[tokio::test(start_paused = true)]
    async fn each_kind_of_refusal_is_remembered_for_thirty_seconds() {
        let unknown_method = Ok(Reply::Error(RpcError::new(RpcError::METHOD_NOT_FOUND, "")));
        for reply in [unknown_method, offering(Revision::LAST_HANDSHAKE), Err(Failure::unusable("not JSON"))] {
            let negotiations = Negotiations::default();
            assert_eq!(discover(&negotiations, ready(reply)).await.unwrap_err(), FailureKind::GenerationMismatch);
            advance(Duration::from_secs(29)).await;
            assert_eq!(status(&negotiations), Err(FailureKind::GenerationMismatch));
            advance(Duration::from_secs(1)).await;
            assert_eq!(status(&negotiations), Ok(NegotiationStatus::Needed));
            discover(&negotiations, ready(offering(Revision::STATELESS))).await.unwrap();
            assert_eq!(status(&negotiations), Ok(NegotiationStatus::Done));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn ten_seconds_of_silence_are_a_refusal() {
        let negotiations = Negotiations::default();
        let started = Instant::now();
        assert_eq!(discover(&negotiations, pending()).await.unwrap_err(), FailureKind::GenerationMismatch);
        assert_eq!(started.elapsed().as_secs(), 10);
        assert_eq!(status(&negotiations), Err(FailureKind::GenerationMismatch));
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_good_info_outlives_an_outage_but_does_not_hide_a_rejection() {
        let negotiations = Negotiations::default();
        let failing = |kind| ready(Err(Failure::new(kind, "")));
        let without_cache = discover(&negotiations, failing(FailureKind::Unreachable)).await;
        assert_eq!(without_cache.unwrap_err(), FailureKind::Unreachable);
        assert_eq!(status(&negotiations), Ok(NegotiationStatus::Needed));

        let good = discover(&negotiations, ready(offering(Revision::STATELESS))).await.unwrap();
        for kind in [FailureKind::Unreachable, FailureKind::ServerError, FailureKind::Timeout] {
            assert_eq!(discover(&negotiations, failing(kind)).await.unwrap().to_bytes(), good.to_bytes());
        }
        assert_eq!(discover(&negotiations, failing(FailureKind::Rejected)).await.unwrap_err(), FailureKind::Rejected);
    }
}
