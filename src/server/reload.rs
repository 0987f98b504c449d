//! Reloads changed config, policy and lock files.
//!
//! The files are polled through their paths. That follows a ConfigMap's swapped symlink, and works on
//! file systems that send no events.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::signal::unix::Signal;

use super::check_errors::CheckErrors;
use super::file_changes::config_fingerprint;
use super::tls::ServerTls;
use crate::catalog::Coverage;
use crate::catalog::pins::LockFile;
use crate::config::{Config, Environment};
use crate::crypto::digest::Digest;
use crate::gateway::{Gateway, Snapshot};
use crate::offline::Project;
use crate::yaml::Problems;

/// A change is loaded once the files have been stable for this long, because a half-written policy can be valid.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// These settings take effect only at start-up.
const RESTART_ONLY_SETTINGS: [&str; 9] = [
    "/listen",
    "/tls",
    "/admin",
    "/store/file",
    "/store/redis",
    "/audit/file",
    "/audit/signing_key_file",
    "/limits/buffered",
    "/auth/client_certificates/ca_file",
];

/// A refused reload logs at most this many of its errors.
const MAX_LOGGED_PROBLEMS: usize = 20;

pub(crate) struct Reloader {
    gateway: Arc<Gateway>,
    tls: Option<Arc<ServerTls>>,
    /// The values of [`RESTART_ONLY_SETTINGS`] at start-up.
    started_with: [String; RESTART_ONLY_SETTINGS.len()],
    /// Where the latest config looks for policies, even if it was refused.
    policies: PathBuf,
    /// The fingerprint of the files at the last reload, whether or not it succeeded.
    last_attempted: Digest,
    last_polled: Digest,
    /// The errors of the files that are in force.
    check_errors: CheckErrors,
}

impl Reloader {
    pub(crate) fn new(
        gateway: Arc<Gateway>,
        tls: Option<Arc<ServerTls>>,
        fingerprint: Digest,
        check_errors: CheckErrors,
    ) -> Self {
        let snapshot = gateway.snapshot();
        let started_with = restart_only_settings(&snapshot.config);
        let policies = snapshot.config.policy_path();
        Self {
            gateway,
            tls,
            started_with,
            policies,
            last_attempted: fingerprint,
            last_polled: fingerprint,
            check_errors,
        }
    }

    pub(crate) async fn watch(mut self, mut hangup: Signal) {
        loop {
            let forced = tokio::time::timeout(POLL_INTERVAL, hangup.recv()).await.is_ok();
            let polling = tokio::task::spawn_blocking(move || {
                self.poll(forced);
                self
            });
            let Ok(reloader) = polling.await else {
                tracing::error!("reloading has stopped; restart the gateway");
                return;
            };
            self = reloader;
        }
    }

    fn poll(&mut self, forced: bool) {
        if let Some(tls) = &self.tls {
            tls.refresh();
        }
        let old = self.gateway.snapshot();
        let path = old.config.source().path();
        let policies = self.policies.clone();
        let fingerprint = config_fingerprint(path, &policies);
        let is_stable = std::mem::replace(&mut self.last_polled, fingerprint) == fingerprint;
        if !forced && (!is_stable || fingerprint == self.last_attempted) {
            return;
        }
        let next = self.load(&old);
        // If the files changed while they were being read, a later poll loads them again.
        if config_fingerprint(path, &policies) != fingerprint {
            return;
        }
        self.last_attempted = fingerprint;
        let ok = next.is_ok();
        match next {
            Ok((snapshot, check_errors)) => {
                warn_of_lost_pins(&old, &snapshot);
                self.check_errors = check_errors;
                self.adopt(snapshot);
            }
            Err(problems) => {
                for problem in problems.sorted().into_iter().take(MAX_LOGGED_PROBLEMS) {
                    tracing::error!(%problem, "the reload is refused, and the old config and policies stay in force");
                }
                self.gateway.audit.write_reload(false, policy_digests(&old));
            }
        }
        self.gateway.metrics.reloaded(ok);
    }

    fn load(&mut self, old: &Snapshot) -> Result<(Snapshot, CheckErrors), Problems> {
        let mut problems = Problems::default();
        let Some(config) = Config::load(old.config.source().path(), Environment::Required, &mut problems) else {
            return Err(problems.only_errors());
        };
        self.policies = config.policy_path();
        let mut project = Project::of(config, &mut problems);
        let check_errors = CheckErrors::find(&mut project, Some(&self.check_errors), &mut problems);
        Ok((old.next(project.config, project.policies, project.locks, problems)?, check_errors))
    }

    fn adopt(&self, snapshot: Snapshot) {
        let values = restart_only_settings(&snapshot.config);
        for (index, setting) in RESTART_ONLY_SETTINGS.iter().enumerate() {
            if values[index] != self.started_with[index] {
                tracing::warn!(setting, "this setting has changed, and takes effect only after a restart");
            }
        }
        let policies = policy_digests(&snapshot);
        // The line comes before that of any request which the new policies decide.
        self.gateway.audit.write_reload(true, policies.clone());
        self.gateway.adopt(snapshot);
        tracing::info!(%policies, "reloaded");
    }
}

/// The digest of each upstream's policy, by the upstream's name.
pub(super) fn policy_digests(snapshot: &Snapshot) -> Value {
    let digests = snapshot.backends().map(|backend| (backend.name.as_str(), backend.policy.digest.as_str()));
    BTreeMap::from_iter(digests).into_iter().collect()
}

/// A new upstream without a lock file is reported too, since it may be a pinned one under another name.
fn warn_of_lost_pins(old: &Snapshot, new: &Snapshot) {
    for backend in new.backends() {
        let upstream = backend.name.as_str();
        let before = old.backend(&backend.name).map(|previous| previous.lock.as_ref().map(LockFile::coverage));
        match (before, backend.lock.as_ref().map(LockFile::coverage)) {
            (Some(Some(_)), None) => {
                tracing::warn!(upstream, "the lock file is gone, so this upstream's tools are no longer pinned");
            }
            (None, None) => tracing::warn!(upstream, "this new upstream has no lock file, so its tools are not pinned"),
            (Some(Some(Coverage::Full)), Some(Coverage::Basic)) => {
                tracing::warn!(upstream, "the lock file is now of version 1, which pins less; run `toolgate pin`");
            }
            _ => {}
        }
    }
}

fn restart_only_settings(config: &Config) -> [String; RESTART_ONLY_SETTINGS.len()] {
    RESTART_ONLY_SETTINGS
        .map(|pointer| config.source().value().pointer(pointer).map(ToString::to_string).unwrap_or_default())
}
