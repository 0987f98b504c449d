//! The console of one gateway, under the config that was in force when a request came.

use std::net::IpAddr;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use url::Url;

use super::error::{ConsoleError, Result};
use crate::config::console::Console as Settings;
use crate::crypto::digest::Digest;
use crate::gateway::{Gateway, Seals, Snapshot};
use crate::offline::Project;

/// A longer address would not fit in a cookie with the rest of a sign-in.
const MAX_RETURN_ADDRESS_BYTES: usize = 2000;

#[derive(Clone)]
pub(super) struct Site {
    pub gateway: Arc<Gateway>,
    pub snapshot: Arc<Snapshot>,
    /// Where the request came from, for its audit lines.
    pub client_address: Option<IpAddr>,
}

impl Site {
    /// `None` if the config in force has no console.
    pub(super) fn of(gateway: &Arc<Gateway>) -> Option<Self> {
        let snapshot = gateway.snapshot();
        snapshot.config.console.is_some().then(|| Self { gateway: gateway.clone(), snapshot, client_address: None })
    }

    pub(super) fn settings(&self) -> &Settings {
        self.snapshot.config.console.as_ref().expect("a site is made only of a config with a console")
    }

    /// The path by which a browser reaches a page such as `/writes`.
    pub(super) fn link(&self, page: &str) -> String {
        format!("{}/console{page}", self.snapshot.public_path())
    }

    /// Where to go after signing in. Anyone can choose `wanted`, so it counts only if it is a page of this console.
    pub(super) fn return_address(&self, wanted: Option<&str>) -> String {
        let own_page = || {
            let public_url = Url::parse(&self.snapshot.public_url).ok()?;
            let url = public_url.join(wanted?).ok()?;
            let is_own = url.origin() == public_url.origin() && url.path().starts_with(&self.link("/"));
            let address = &url[url::Position::BeforePath..url::Position::AfterQuery];
            (is_own && address.len() <= MAX_RETURN_ADDRESS_BYTES).then(|| address.to_owned())
        };
        own_page().unwrap_or_else(|| self.link(""))
    }

    /// Runs `work` on the policies and lock files in force. Compiling their schemas can take long, so it gets a thread.
    pub(super) async fn with_project<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Project) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let snapshot = self.snapshot.clone();
        let task = tokio::task::spawn_blocking(move || work(&Project::in_force(&snapshot)));
        task.await.map_err(ConsoleError::internal)?
    }

    /// Opens what any replica has sealed. It fails if the seal may be under a key that cannot be had just now.
    pub(super) async fn unseal<T: DeserializeOwned>(&self, binding: &Digest, sealed: &str) -> Result<Option<T>> {
        let seals = &self.gateway.seals;
        if let Some(content) = seals.open(binding, sealed) {
            return Ok(Some(content));
        }
        if !Seals::is_well_formed(sealed.as_bytes()) {
            return Ok(None);
        }
        self.gateway.sync_seals_on_demand().await.map_err(|cause| ConsoleError::store_unavailable(&cause))?;
        Ok(seals.open(binding, sealed))
    }
}
