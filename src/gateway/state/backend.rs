//! One upstream, with the policy and the lock file that govern it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use crate::catalog::pins::LockFile;
use crate::catalog::{Catalog, CatalogCache, Freshness, LastListings, PinMismatches, Tool};
use crate::login::Connections;
use crate::names::UpstreamName;
use crate::policy::Policy;
use crate::upstream::{ClientProfile, Failure, Peer, Upstream};

pub(crate) struct Backend {
    pub name: UpstreamName,
    pub policy: Arc<Policy>,
    pub lock: Option<LockFile>,
    /// Digest of the policy and the lock file, which affect what lists show. When it changes, clients get
    /// `list_changed`.
    pub list_digest: String,
    /// `None` unless the server has its own login.
    pub login: Option<Arc<Connections>>,
    /// The lock file's tools, for a caller who cannot ask the server yet.
    pub(super) locked_tools: OnceLock<Arc<Catalog>>,
    /// Only the core can reach the upstream. A front sees the rest.
    pub(in crate::gateway) upstream: Arc<Upstream>,
    pub(in crate::gateway) catalogs: Arc<CatalogCache>,
    pub(in crate::gateway) last_listings: Arc<LastListings>,
    pub(in crate::gateway) mismatches: Arc<PinMismatches>,
}

/// What this gateway has seen of an upstream while it served its clients.
pub(crate) struct Health {
    /// The upstream's own breaker is open.
    pub is_unreachable: bool,
    pub was_tried: bool,
    pub has_answered: bool,
    /// The tools whose last call failed, and whether a breaker is open for each.
    pub failing_tools: BTreeMap<String, bool>,
    pub processes: usize,
    pub withheld_tools: Vec<Arc<Tool>>,
    pub is_description_withheld: bool,
}

impl Backend {
    pub(crate) fn settings(&self) -> &crate::config::upstream::Upstream {
        &self.upstream.settings
    }

    /// Whether the server is known to speak only the other generation of MCP than this client.
    pub(crate) fn translates(&self, client: &ClientProfile) -> bool {
        self.upstream.translates(client)
    }

    /// Whether a merged endpoint describes the server from its lock file, so that only a request for it starts a process.
    pub(in crate::gateway) fn starts_on_demand(&self) -> bool {
        self.lock.is_some() && self.settings().command.is_some()
    }

    /// The server's tools. Those that differ from the lock file are reported to the operator.
    pub(in crate::gateway) async fn catalog(&self, peer: &Peer, freshness: Freshness) -> Result<Arc<Catalog>, Failure> {
        let catalog = self.catalogs.get(peer, freshness).await?;
        if let Some(lock) = &self.lock {
            self.mismatches.note_tools(peer, &catalog, lock);
        }
        Ok(catalog)
    }

    /// `None` without a lock file.
    pub(in crate::gateway) fn locked_tools(&self) -> Option<Arc<Catalog>> {
        let lock = self.lock.as_ref()?;
        let compile = || {
            let texts = lock.definitions().filter_map(|(_, definition)| serde_json::to_vec(definition).ok());
            Arc::new(Catalog::new(self.name.as_str(), &Vec::from_iter(texts.map(Into::into))))
        };
        Some(self.locked_tools.get_or_init(compile).clone())
    }

    pub(crate) fn health(&self) -> Health {
        let mut failing_tools = self.upstream.breakers.states();
        Health {
            is_unreachable: failing_tools.remove("").unwrap_or_default(),
            was_tried: self.upstream.breakers.was_tried(),
            has_answered: self.upstream.breakers.has_answered(),
            failing_tools,
            processes: self.upstream.processes(),
            withheld_tools: self.mismatches.withheld_tools(),
            is_description_withheld: self.mismatches.has_description(),
        }
    }
}
