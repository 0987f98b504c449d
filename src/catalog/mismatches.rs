//! Tells the operator, in the log and in gauges, where a server differs from its lock file.
//!
//! A server can show each profile of client something else, so what was last seen is kept for each. Nothing is decided
//! from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::pins::LockFile;
use super::tool::Tool;
use super::tool_list::Catalog;
use crate::cache::{BoundedMap, bounded_map, evict_stale};
use crate::crypto::digest::{self, Digest};
use crate::text::quoted;
use crate::upstream::{Peer, ProfileKey};

const MAX_PROFILES: usize = 4096;
const MAX_LOGGED_NAMES: usize = 20;
/// A profile that has made no request for this long stops counting, once another makes one. Otherwise a client that
/// never returns would keep an alert firing after the server has been put right.
const FORGET_AFTER: Duration = Duration::from_secs(15 * 60);
/// The least time between two warnings about the same tools, however many profiles see them and however often they change.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The differences between one upstream and one lock file.
pub(crate) struct PinMismatches {
    upstream: String,
    by_profile: BoundedMap<ProfileKey, Sighting>,
    /// When each set of tool names, by its digest, was last logged.
    logged: BoundedMap<Digest, Instant>,
}

/// What the server last showed one profile.
struct Sighting {
    at: Instant,
    /// The digest of the catalog that `withheld_tools` come from.
    catalog: Option<Digest>,
    withheld_tools: Vec<Arc<Tool>>,
    description_differs: bool,
}

impl PinMismatches {
    pub(crate) fn new(upstream: &str) -> Self {
        Self { upstream: upstream.to_owned(), by_profile: bounded_map(MAX_PROFILES), logged: bounded_map(256) }
    }

    /// Compares the tools with the lock file, unless the peer's profile last saw the same ones.
    pub(crate) fn note_tools(&self, peer: &Peer, catalog: &Catalog, lock: &LockFile) {
        if self.update(peer, |sighting| sighting.catalog == Some(catalog.digest)) {
            return;
        }
        let withheld: Vec<_> = catalog.iter().filter(|tool| !lock.admits(tool)).cloned().collect();
        self.log_tools(&withheld);
        self.update(peer, |sighting| {
            sighting.catalog = Some(catalog.digest);
            sighting.withheld_tools = withheld;
        });
    }

    pub(crate) fn note_description(&self, peer: &Peer, differs: bool) {
        if differs && !self.has_description() {
            tracing::warn!(
                upstream = self.upstream,
                "the server's instructions or its description of itself differ from the lock file, and are withheld; \
                 run `toolgate pin --check`"
            );
        }
        self.update(peer, |sighting| sighting.description_differs = differs);
    }

    /// The tools that are withheld from some profile, by name. Where profiles are shown different definitions of one, this is the latest seen.
    pub(crate) fn withheld_tools(&self) -> Vec<Arc<Tool>> {
        let by_profile = self.by_profile.lock();
        let oldest_first = by_profile.iter().rev().flat_map(|(_, sighting)| &sighting.withheld_tools);
        let mut by_name = BTreeMap::new();
        by_name.extend(oldest_first.map(|tool| (&tool.name, tool)));
        by_name.into_values().cloned().collect()
    }

    /// Whether a part of the server's description is withheld from some profile.
    pub(crate) fn has_description(&self) -> bool {
        self.by_profile.lock().iter().any(|(_, sighting)| sighting.description_differs)
    }

    fn update<T>(&self, peer: &Peer, change: impl FnOnce(&mut Sighting) -> T) -> T {
        let now = Instant::now();
        let mut by_profile = self.by_profile.lock();
        let sighting = by_profile.get_or_insert_mut_ref(peer.profile(), || Sighting {
            at: now,
            catalog: None,
            withheld_tools: Vec::new(),
            description_differs: false,
        });
        sighting.at = now;
        let result = change(sighting);
        evict_stale(&mut by_profile, |sighting| now.saturating_duration_since(sighting.at) > FORGET_AFTER);
        result
    }

    fn log_tools(&self, withheld: &[Arc<Tool>]) {
        let names = || withheld.iter().map(|tool| &tool.name);
        let key = digest::of_fields(names());
        if withheld.is_empty() || self.logged.lock().get(&key).is_some_and(|at| at.elapsed() < LOG_INTERVAL) {
            return;
        }
        self.logged.lock().put(key, Instant::now());
        let first: Vec<_> = names().take(MAX_LOGGED_NAMES).map(|name| quoted(name)).collect();
        tracing::warn!(
            upstream = self.upstream,
            count = withheld.len(),
            tools = first.join(", "),
            "tools are new or differ from the lock file, and are withheld; run `toolgate pin --check`"
        );
    }
}
