//! Config, policies and lock files, compiled into one value that a reload swaps whole.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use ipnet::IpNet;
use url::Url;

use super::backend::Backend;
use super::endpoint::Endpoint;
use super::lookup_cache::LookupCache;
use crate::auth::Authenticator;
use crate::catalog::pins::LockFile;
use crate::catalog::{CatalogCache, PinMismatches};
use crate::config::Config;
use crate::credentials::{LiveSecrets, Secrets};
use crate::crypto::digest;
use crate::login::{Connections, LoginTokens, Provider, VaultSlot};
use crate::names::UpstreamName;
use crate::net::forwarded::address_range;
use crate::notify::Receiver;
use crate::policy::Policies;
use crate::sandbox::find_exposures;
use crate::text::Pattern;
use crate::upstream::{ChildProcesses, Credentials, Upstream};
use crate::yaml::Problems;

/// The lock file of each upstream that has one.
type Locks = std::collections::HashMap<String, LockFile>;

pub(crate) struct Snapshot {
    /// Counts the reloads before this snapshot.
    pub(super) number: u64,
    pub config: Config,
    pub secrets: Arc<Secrets>,
    pub auth: Authenticator,
    /// Who is told of new approval requests.
    pub(in crate::gateway) receivers: Vec<Arc<Receiver>>,
    /// What clients type, without a slash at the end.
    pub public_url: String,
    /// Where the gateway is when the config names no `public_url`.
    local_url: String,
    allowed_origins: Vec<String>,
    /// `audit.mask`, in lower case.
    pub audit_mask: Vec<Pattern>,
    pub trusted_proxies: Vec<IpNet>,
    /// The same in every snapshot.
    pub(super) children: ChildProcesses,
    /// The same in every snapshot.
    pub live_secrets: LiveSecrets,
    /// The same in every snapshot.
    pub(super) vault: VaultSlot,
    pub(in crate::gateway) lookup_cache: LookupCache,
    endpoints: HashMap<String, Arc<Endpoint>>,
}

/// The endpoint that a request came to, in the snapshot under which the request is decided.
#[derive(Clone)]
pub(crate) struct Route {
    pub snapshot: Arc<Snapshot>,
    pub endpoint: Arc<Endpoint>,
}

impl Route {
    /// `None` if the snapshot has no such endpoint.
    pub(crate) fn new(snapshot: Arc<Snapshot>, name: &str) -> Option<Self> {
        Some(Self { endpoint: snapshot.endpoint(name)?.clone(), snapshot })
    }
}

impl Snapshot {
    pub(crate) fn first(
        config: Config,
        policies: Policies,
        locks: Locks,
        problems: Problems,
    ) -> Result<Self, Problems> {
        Self::build(config, policies, locks, None, problems)
    }

    /// Upstreams whose settings are the same keep their connections, processes, breakers and catalogs.
    pub(crate) fn next(
        &self,
        config: Config,
        policies: Policies,
        locks: Locks,
        problems: Problems,
    ) -> Result<Self, Problems> {
        let mut next = Self::build(config, policies, locks, Some(self), problems)?;
        next.serve_at(self.local_url.clone());
        Ok(next)
    }

    /// Says where the listener is. With port 0 that is known only once it is bound.
    pub(crate) fn serve_at(&mut self, local_url: String) {
        let url = self.config.public_url.as_ref().unwrap_or(&local_url);
        self.public_url = Url::parse(url).map_or(url.clone(), String::from).trim_end_matches('/').to_owned();
        self.allowed_origins = self.config.allowed_origins.iter().chain([url]).map(|url| origin(url)).collect();
        self.local_url = local_url;
    }

    /// The scheme, host and port of `public_url`.
    pub(crate) fn public_origin(&self) -> String {
        origin(&self.public_url)
    }

    /// The path of `public_url`, which is usually empty.
    pub(crate) fn public_path(&self) -> &str {
        self.public_url.match_indices('/').nth(2).map_or("", |(start, _)| &self.public_url[start..])
    }

    /// The console's page on which a person connects an account. It holds no secret, and names no caller.
    pub(crate) fn connect_url(&self, upstream: &str) -> String {
        format!("{}/console/connect/{upstream}", self.public_url)
    }

    pub(crate) fn endpoint(&self, name: &str) -> Option<&Arc<Endpoint>> {
        self.endpoints.get(name)
    }

    pub(crate) fn backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.endpoints.values().filter_map(|endpoint| endpoint.own_upstream())
    }

    pub(crate) fn backend(&self, name: &UpstreamName) -> Option<&Arc<Backend>> {
        self.endpoint(name.as_str())?.own_upstream()
    }

    pub(crate) fn allows_origin(&self, origin: &[u8]) -> bool {
        self.allowed_origins.iter().any(|allowed| allowed.as_bytes().eq_ignore_ascii_case(origin))
    }

    fn build(
        config: Config,
        policies: Policies,
        mut locks: Locks,
        old: Option<&Self>,
        mut problems: Problems,
    ) -> Result<Self, Problems> {
        let mut secrets = Secrets::load(&config, |_| true, &mut problems);
        if problems.errors() > 0 {
            return Err(problems.only_errors());
        }
        if let Some(old) = old {
            secrets.inherit(&old.secrets);
        }
        let secrets = Arc::new(secrets);
        let mut auth = Authenticator::new(&config, &secrets, &mut problems);
        if let Some(old) = old {
            auth.inherit(&old.auth);
        }
        let receivers = Receiver::all(&config, &secrets, &mut problems);
        let children = old.map(|old| old.children.clone()).unwrap_or_default();
        let live_secrets = old.map_or_else(|| LiveSecrets::new(secrets.clone()), |old| old.live_secrets.clone());
        let vault = old.map(|old| old.vault.clone()).unwrap_or_default();

        let mut endpoints = HashMap::<String, Arc<Endpoint>>::default();
        for (name, policy) in policies.by_upstream {
            let upstream_name = UpstreamName::new(&name);
            let lock = locks.remove(&name);
            let previous = old.and_then(|old| old.backend(&upstream_name));
            let settings = &config.upstreams[&name];
            let has_same_proxy = old.is_some_and(|old| old.config.proxy_for(settings) == config.proxy_for(settings));
            let (upstream, catalogs, login) = match previous
                .filter(|it| it.upstream.settings == *settings && has_same_proxy)
            {
                Some(unchanged) => (unchanged.upstream.clone(), unchanged.catalogs.clone(), unchanged.login.clone()),
                None => {
                    let provider = Provider::of(&config, settings);
                    let provider =
                        provider.map_err(|cause| config.at("/upstreams").key(&name).key("login").key_error(cause));
                    let Some(provider) = problems.ok_or_record(provider) else { continue };
                    let login = provider.map(|provider| Arc::new(Connections::new(&name, provider, vault.clone())));
                    let credentials = Credentials {
                        secrets: secrets.clone(),
                        live_secrets: live_secrets.clone(),
                        login: login.clone().map(LoginTokens::Stored),
                    };
                    for exposure in find_exposures(&config, &name) {
                        tracing::warn!(upstream = name.as_str(), problem = %exposure, "a sandbox does not confine its server");
                    }
                    let upstream = Upstream::new(&config, &name, credentials, &children);
                    let Some(upstream) = problems.ok_or_record(upstream).map(Arc::new) else { continue };
                    (upstream.clone(), Arc::new(CatalogCache::new(upstream)), login)
                }
            };
            let lock_digest = lock.as_ref().map(LockFile::digest);
            let list_digest = policy.digest.clone() + &lock_digest.as_ref().map(digest::short).unwrap_or_default();
            // What differed from the lock file still does, unless the upstream or the lock file is another.
            let mismatches = previous
                .filter(|it| {
                    Arc::ptr_eq(&it.upstream, &upstream) && it.lock.as_ref().map(LockFile::digest) == lock_digest
                })
                .map_or_else(|| Arc::new(PinMismatches::new(&name)), |it| it.mismatches.clone());
            let last_listings =
                previous.filter(|it| Arc::ptr_eq(&it.upstream, &upstream)).map(|it| it.last_listings.clone());
            let backend = Arc::new(Backend {
                name: upstream_name,
                policy,
                lock,
                list_digest,
                login,
                locked_tools: OnceLock::new(),
                upstream,
                catalogs,
                last_listings: last_listings.unwrap_or_default(),
                mismatches,
            });
            endpoints.insert(name.clone(), Arc::new(Endpoint::new(&name, None, vec![backend])));
        }
        for (name, merged) in &config.endpoints {
            // An upstream is missing only if it has a mistake, for which this snapshot is refused.
            let members = merged.upstreams.iter().filter_map(|member| endpoints.get(member)?.own_upstream().cloned());
            let endpoint = Endpoint::new(name, Some(merged.clone()), members.collect());
            endpoints.insert(name.clone(), Arc::new(endpoint));
        }
        let snapshot = Self {
            number: old.map_or(0, |old| old.number + 1),
            trusted_proxies: config.trusted_proxies.iter().filter_map(|range| address_range(range).ok()).collect(),
            audit_mask: config.audit.mask.iter().map(|name| Pattern::new(&name.to_lowercase())).collect(),
            config,
            secrets,
            auth,
            public_url: String::new(),
            local_url: String::new(),
            allowed_origins: Vec::new(),
            receivers,
            children,
            live_secrets,
            vault,
            lookup_cache: LookupCache::default(),
            endpoints,
        };
        problems.or_fail(Some(snapshot))
    }
}

/// The origin of `url` as a browser spells it. Schemes such as `vscode-webview` have no normal form.
fn origin(url: &str) -> String {
    match Url::parse(url).map(|url| url.origin()) {
        Ok(origin) if origin.is_tuple() => origin.ascii_serialization(),
        _ => url.trim_end_matches('/').to_owned(),
    }
}
