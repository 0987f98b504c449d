//! Config, policies and lock files, compiled into one value that a reload swaps whole.

use std::sync::Arc;

use foldhash::HashMap;
use url::Url;

use crate::auth::Authenticator;
use crate::catalog::CatalogCache;
use crate::catalog::pins::LockFile;
use crate::config::Config;
use crate::credentials::{LiveSecrets, Secrets};
use crate::crypto::digest;
use crate::policy::{Policies, Policy};
use crate::text::Pattern;
use crate::upstream::{ChildProcesses, Upstream};
use crate::yaml::Problems;

pub(crate) struct Snapshot {
    pub config: Config,
    pub secrets: Arc<Secrets>,
    /// What clients type, without a slash at the end.
    pub public_url: String,
    /// Where the gateway is when the config names no `public_url`.
    local_url: String,
    origins: Vec<String>,
    pub(super) auth: Authenticator,
    pub(super) mask: Vec<Pattern>,
    /// These two are the same in every snapshot.
    pub(super) children: ChildProcesses,
    pub(super) in_force: LiveSecrets,
    endpoints: HashMap<String, Arc<Endpoint>>,
}

/// One upstream and what governs it.
pub(crate) struct Endpoint {
    pub name: Arc<str>,
    pub policy: Arc<Policy>,
    pub lock: Option<LockFile>,
    /// Changes when what a caller is shown may have.
    pub digest: String,
    pub upstream: Arc<Upstream>,
    pub catalogs: Arc<CatalogCache>,
}

impl Snapshot {
    pub(crate) fn first(config: Config, problems: Problems) -> Result<Self, Problems> {
        Self::build(config, None, problems)
    }

    /// Upstreams whose settings are the same keep their connections, processes, breakers and catalogs.
    pub(crate) fn next(&self, config: Config, problems: Problems) -> Result<Self, Problems> {
        let mut next = Self::build(config, Some(self), problems)?;
        next.serve_at(self.local_url.clone());
        Ok(next)
    }

    /// Says where the listener is. With port 0 that is known only once it is bound.
    pub(crate) fn serve_at(&mut self, local_url: String) {
        let url = self.config.public_url.as_ref().unwrap_or(&local_url);
        self.public_url = Url::parse(url).map_or(url.clone(), String::from).trim_end_matches('/').to_owned();
        self.origins = self.config.allowed_origins.iter().chain([url]).map(|url| origin(url)).collect();
        self.local_url = local_url;
    }

    /// The path of `public_url`, which is usually empty.
    pub(crate) fn public_path(&self) -> &str {
        self.public_url.match_indices('/').nth(2).map_or("", |(start, _)| &self.public_url[start..])
    }

    pub(crate) fn endpoint(&self, name: &str) -> Option<&Arc<Endpoint>> {
        self.endpoints.get(name)
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Arc<Endpoint>> {
        self.endpoints.values()
    }

    pub(crate) fn allows_origin(&self, origin: &http::HeaderValue) -> bool {
        self.origins.iter().any(|allowed| allowed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    }

    fn build(config: Config, old: Option<&Self>, mut problems: Problems) -> Result<Self, Problems> {
        let policies = Policies::load(&config, &mut problems);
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
        let children = old.map(|old| old.children.clone()).unwrap_or_default();
        let in_force = old.map_or_else(|| LiveSecrets::new(secrets.clone()), |old| old.in_force.clone());
        let mut endpoints = HashMap::default();
        for (name, policy) in policies.by_upstream {
            let lock = problems.note(LockFile::read(&LockFile::path(&config, &name))).flatten();
            let kept = old.and_then(|old| old.endpoint(&name));
            let (upstream, catalogs) = match kept.filter(|kept| kept.upstream.settings == config.upstreams[&name]) {
                Some(kept) => (kept.upstream.clone(), kept.catalogs.clone()),
                None => {
                    let upstream = Upstream::new(&config, &name, secrets.clone(), in_force.clone(), &children);
                    let Some(upstream) = problems.note(upstream).map(Arc::new) else { continue };
                    (upstream.clone(), Arc::new(CatalogCache::new(upstream)))
                }
            };
            let digest = policy.digest.clone() + &lock.as_ref().map_or(String::new(), |it| digest::short(&it.digest()));
            let endpoint = Endpoint { name: name.as_str().into(), policy, lock, digest, upstream, catalogs };
            endpoints.insert(name, Arc::new(endpoint));
        }
        let mask = config.audit.mask.iter().map(|name| Pattern::new(&name.to_lowercase())).collect();
        let (public_url, local_url, origins) = Default::default();
        let snapshot =
            Self { config, secrets, public_url, local_url, origins, auth, mask, children, in_force, endpoints };
        problems.or_fail(Some(snapshot))
    }
}

/// As a browser spells it. Schemes such as `vscode-webview` have no normal form.
pub(super) fn origin(url: &str) -> String {
    match Url::parse(url).map(|url| url.origin()) {
        Ok(origin) if origin.is_tuple() => origin.ascii_serialization(),
        _ => url.trim_end_matches('/').to_owned(),
    }
}
