//! What the store holds of a session beyond its id, and how one replica's changes are merged into that.

use serde::{Deserialize, Serialize};

use crate::upstream::{RemoteSession, SessionSettings};

/// The name under which the replica that issued a session's id holds the session.
pub(super) const ISSUER: &str = "issuer";
/// A replica that stops stays among the holders, so the oldest ones make room.
const MAX_HOLDERS: usize = 16;

/// A session that has nothing in the store has the state that its id implies.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SessionState {
    /// In Unix milliseconds. Using the session moves it.
    pub expires_at: u64,
    /// Its client has ended it.
    pub is_deleted: bool,
    pub settings: SessionSettings,
    pub remote: Option<RemoteSession>,
    /// The replicas that have the session in memory. The last one to forget it closes `remote`.
    pub holders: Vec<String>,
}

impl SessionState {
    pub(super) fn implied_by_id(expires_at: u64, remote: Option<RemoteSession>) -> Self {
        let holders = vec![ISSUER.to_owned()];
        Self { expires_at, is_deleted: false, settings: SessionSettings::default(), remote, holders }
    }

    pub(super) fn is_over(&self, now: u64) -> bool {
        self.is_deleted || self.expires_at <= now
    }

    /// Whether `remote` is a session at the server that this state does not name.
    pub(super) fn lacks_remote(&self, remote: Option<&RemoteSession>) -> bool {
        remote_id(remote).is_some_and(|id| Some(id) != self.remote_id())
    }

    pub(super) fn remote_id(&self) -> Option<&str> {
        remote_id(self.remote.as_ref())
    }

    /// Adds what a replica has changed since it knew the state as `known`. If two replicas have each replaced the
    /// server's session, the one that was stored first is kept.
    pub(super) fn merge(&mut self, known: &Self, settings: &SessionSettings, remote: Option<&RemoteSession>) {
        self.settings.apply_difference(&known.settings, settings);
        if known.lacks_remote(remote) && (self.remote_id() == known.remote_id() || self.remote_id().is_none()) {
            self.remote = remote.cloned();
        }
    }

    pub(super) fn add_holder(&mut self, holder: &str) {
        if self.holders.iter().any(|known| known == holder) {
            return;
        }
        if self.holders.len() >= MAX_HOLDERS {
            self.holders.remove(0);
        }
        self.holders.push(holder.to_owned());
    }
}

impl PartialEq for SessionState {
    fn eq(&self, other: &Self) -> bool {
        self.expires_at == other.expires_at
            && self.is_deleted == other.is_deleted
            && self.settings == other.settings
            && self.remote_id() == other.remote_id()
            && self.holders == other.holders
    }
}

pub(super) fn remote_id(remote: Option<&RemoteSession>) -> Option<&str> {
    remote?.id()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn settings(log_level: Option<&str>, uris: &[&str]) -> SessionSettings {
        serde_json::from_value(json!({ "log_level": log_level, "subscriptions": uris })).unwrap()
    }

    fn state(remote: &str, settings: SessionSettings) -> SessionState {
        let remote = serde_json::from_value(json!({ "epoch": 1, "revision": "V2025_11_25", "id": remote })).unwrap();
        SessionState { settings, ..SessionState::implied_by_id(1, Some(remote)) }
    }

    #[test]
    fn a_merge_keeps_what_each_replica_has_changed() {
        let known = state("first", settings(None, &["kept", "dropped here", "dropped there"]));
        let mut stored = state("first", settings(Some("error"), &["kept", "dropped here", "added there"]));
        stored.merge(&known, &settings(None, &["kept", "dropped there", "added here"]), None);
        assert!(stored == state("first", settings(Some("error"), &["kept", "added here", "added there"])));
    }

    #[test]
    fn of_two_new_sessions_at_the_server_the_first_to_be_stored_is_kept() {
        let at = |remote| state(remote, SessionSettings::default());
        for (stored, own, expected) in [("old", "own", "own"), ("theirs", "own", "theirs"), ("theirs", "old", "theirs")]
        {
            let mut merged = at(stored);
            merged.merge(&at("old"), &SessionSettings::default(), at(own).remote.as_ref());
            assert_eq!(merged.remote_id(), Some(expected));
        }
    }
}
