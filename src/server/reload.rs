//! Takes up changed config, policy and lock files.
//!
//! The files are polled through their paths. That follows a ConfigMap's swapped symlink, and works on
//! file systems that send no events.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;

use super::changes::fingerprint;
use super::tls::Tls;
use crate::config::{Config, Environment};
use crate::crypto::digest::Digest;
use crate::gateway::{Gateway, Snapshot};
use crate::yaml::Problems;

/// A change is taken up once it has stood this long, because half a policy can be a valid one.
const POLL: Duration = Duration::from_secs(1);

pub(crate) struct Reloader {
    gateway: Arc<Gateway>,
    tls: Option<Arc<Tls>>,
    /// Settings that need a restart are compared with these.
    started_with: Vec<(&'static str, String)>,
    /// Where the latest config looks for policies, even if it was refused.
    policies: PathBuf,
    tried: Digest,
    polled: Digest,
}

impl Reloader {
    pub(crate) fn new(gateway: Arc<Gateway>, tls: Option<Arc<Tls>>, seen: Digest) -> Self {
        let snapshot = gateway.snapshot();
        let (started_with, policies) = (fixed_settings(&snapshot.config), snapshot.config.policy_path());
        Self { gateway, tls, started_with, policies, tried: seen, polled: seen }
    }

    pub(crate) async fn watch(mut self, mut hangup: Signal) {
        loop {
            let forced = tokio::time::timeout(POLL, hangup.recv()).await.is_ok();
            let step = tokio::task::spawn_blocking(move || {
                self.step(forced);
                self
            });
            let Ok(stepped) = step.await else { return tracing::error!("reloading has stopped; restart the gateway") };
            self = stepped;
        }
    }

    fn step(&mut self, forced: bool) {
        self.tls.iter().for_each(|tls| tls.refresh());
        let old = self.gateway.snapshot();
        let (path, policies) = (old.config.source().path(), self.policies.clone());
        let now = fingerprint(path, &policies);
        let settled = std::mem::replace(&mut self.polled, now) == now;
        if !forced && (!settled || now == self.tried) {
            return;
        }
        let next = self.load(&old);
        if fingerprint(path, &policies) != now {
            return;
        }
        self.tried = now;
        let ok = next.is_ok();
        match next {
            Ok(snapshot) => self.adopt(snapshot),
            Err(problems) => problems.sorted().into_iter().take(20).for_each(|problem| {
                tracing::error!(%problem, "the reload is refused, and the old config and policies stay in force");
            }),
        }
        self.gateway.metrics.reloaded(ok);
    }

    fn load(&mut self, old: &Snapshot) -> Result<Snapshot, Problems> {
        let mut problems = Problems::default();
        let Some(config) = Config::load(old.config.source().path(), Environment::Required, &mut problems) else {
            return Err(problems.only_errors());
        };
        self.policies = config.policy_path();
        old.next(config, problems)
    }

    fn adopt(&self, snapshot: Snapshot) {
        for ((setting, now), (_, then)) in fixed_settings(&snapshot.config).iter().zip(&self.started_with) {
            if now != then {
                tracing::warn!(setting, "this setting has changed, and takes effect only after a restart");
            }
        }
        self.gateway.adopt(snapshot);
        tracing::info!("reloaded");
    }
}

fn fixed_settings(config: &Config) -> Vec<(&'static str, String)> {
    let settings = [
        "/listen",
        "/tls",
        "/admin",
        "/store/file",
        "/store/redis",
        "/audit/file",
        "/limits/buffered",
        "/auth/client_certificates/ca_file",
    ];
    let value = |pointer| config.source().value.pointer(pointer).map(ToString::to_string).unwrap_or_default();
    settings.into_iter().map(|pointer| (pointer, value(pointer))).collect()
}
