//! What the store holds of a session beyond its id, and how one replica's changes are merged into that.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::upstream::{RemoteSession, SessionSettings, UpstreamSession, UpstreamSessions};

/// The name under which the replica that issued a session's id holds the session.
pub(super) const ISSUER: &str = "issuer";
/// A replica that stops stays among the holders, so the oldest ones make room.
const MAX_HOLDERS: usize = 16;

/// A session that has nothing in the store has the state that its id implies.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SessionState {
    /// In Unix milliseconds. Using the session moves it.
    pub expires_at: u64,
    /// Its client has ended it.
    pub is_deleted: bool,
    #[serde(flatten)]
    pub own: AtServer,
    /// On a merged endpoint, by upstream.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<String, AtServer>,
    /// The replicas that have the session in memory. The last one to forget it closes the servers' sessions.
    pub holders: Vec<String>,
}

/// One upstream's side of the session.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct AtServer {
    pub settings: SessionSettings,
    pub remote: Option<RemoteSession>,
}

impl SessionState {
    pub(super) fn implied_by_id(expires_at: u64, remote: Option<RemoteSession>) -> Self {
        let own = AtServer { settings: SessionSettings::default(), remote };
        Self { expires_at, is_deleted: false, own, members: BTreeMap::new(), holders: vec![ISSUER.to_owned()] }
    }

    pub(super) fn is_over(&self, now: u64) -> bool {
        self.is_deleted || self.expires_at <= now
    }

    /// `member` is named as in [`UpstreamSessions`].
    pub(super) fn at(&self, member: &str) -> &AtServer {
        static UNUSED: AtServer =
            AtServer { settings: SessionSettings { log_level: None, subscriptions: BTreeSet::new() }, remote: None };
        if member == UpstreamSessions::OWN { &self.own } else { self.members.get(member).unwrap_or(&UNUSED) }
    }

    pub(super) fn at_each_server(&mut self) -> impl Iterator<Item = &mut AtServer> {
        self.members.values_mut().chain([&mut self.own])
    }

    /// Adds what a replica has changed at one server since it knew the state as `known`.
    pub(super) fn merge(&mut self, known: &Self, member: &str, here: &AtServer) {
        let known = known.at(member);
        if member == UpstreamSessions::OWN {
            self.own.merge(known, here);
        } else if known.lacks_changes_of(here) {
            self.members.entry(member.to_owned()).or_default().merge(known, here);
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

impl AtServer {
    pub(super) fn of(session: &UpstreamSession) -> Self {
        Self { settings: session.settings(), remote: session.remote() }
    }

    pub(super) fn remote_id(&self) -> Option<&str> {
        self.remote.as_ref()?.id()
    }

    /// Whether `other` has a session at the server that this does not name.
    pub(super) fn lacks_remote_of(&self, other: &Self) -> bool {
        other.remote_id().is_some_and(|id| Some(id) != self.remote_id())
    }

    pub(super) fn lacks_changes_of(&self, other: &Self) -> bool {
        self.settings != other.settings || self.lacks_remote_of(other)
    }

    /// If two replicas have each replaced the server's session, the one that was stored first is kept.
    fn merge(&mut self, known: &Self, here: &Self) {
        self.settings.apply_difference(&known.settings, &here.settings);
        if known.lacks_remote_of(here) && (self.remote_id() == known.remote_id() || self.remote_id().is_none()) {
            self.remote = here.remote.clone();
        }
    }
}

impl PartialEq for AtServer {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings && self.remote_id() == other.remote_id()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at_server(remote: &str, log_level: Option<&str>, uris: &[&str]) -> AtServer {
        let settings = json!({ "log_level": log_level, "subscriptions": uris });
        let remote = json!({ "epoch": 1, "revision": "V2025_11_25", "id": remote });
        serde_json::from_value(json!({ "settings": settings, "remote": remote })).unwrap()
    }

    #[test]
    fn a_merge_keeps_what_each_replica_has_changed() {
        let known = at_server("first", None, &["kept", "dropped here", "dropped there"]);
        let mut stored = at_server("first", Some("error"), &["kept", "dropped here", "added there"]);
        stored.merge(&known, &at_server("first", None, &["kept", "dropped there", "added here"]));
        assert!(stored == at_server("first", Some("error"), &["kept", "added here", "added there"]));
    }

    #[test]
    fn of_two_new_sessions_at_the_server_the_first_to_be_stored_is_kept() {
        let at = |remote| at_server(remote, None, &[]);
        for (stored, own, expected) in [("old", "own", "own"), ("theirs", "own", "theirs"), ("theirs", "old", "theirs")]
        {
            let mut merged = at(stored);
            merged.merge(&at("old"), &at(own));
            assert_eq!(merged.remote_id(), Some(expected));
        }
    }

    #[test]
    fn a_session_of_an_upstreams_own_endpoint_is_stored_as_earlier_releases_stored_it() {
        let stored = json!({
            "expires_at": 1,
            "is_deleted": false,
            "settings": { "log_level": "error", "subscriptions": ["doc://1"] },
            "remote": { "epoch": 1, "revision": "V2025_11_25", "id": "first" },
            "holders": ["issuer"],
        });
        let state: SessionState = serde_json::from_value(stored.clone()).unwrap();
        assert!(*state.at(UpstreamSessions::OWN) == at_server("first", Some("error"), &["doc://1"]));
        assert_eq!(json!(state), stored);
    }
}
