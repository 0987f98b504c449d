//! Where logins are kept: documents in the store, sealed with the key that all replicas share.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::LoginError;
use crate::crypto::digest::Digest;
use crate::store::{DocumentContent, DocumentId, Durability, StoreClient};

/// What logins need of the running gateway.
#[async_trait]
pub(crate) trait Vault: Send + Sync {
    fn store(&self) -> &StoreClient;

    /// Makes sure that the seal key is the replicas' shared one. With `is_doubted`, it is fetched again.
    async fn sync_key(&self, is_doubted: bool) -> Result<(), String>;

    fn seal(&self, binding: &Digest, content: &Value) -> String;

    fn open(&self, binding: &Digest, sealed: &str) -> Option<Value>;

    fn count(&self, upstream: &str, event: &'static str);
}

/// The gateway puts itself here once it has started, which is after its upstreams have been made.
#[derive(Clone, Default)]
pub(crate) struct VaultSlot(Arc<OnceLock<Weak<dyn Vault>>>);

impl VaultSlot {
    pub(crate) fn fill(&self, vault: Weak<dyn Vault>) {
        self.0.get_or_init(|| vault);
    }

    pub(super) fn get(&self) -> Result<Arc<dyn Vault>, LoginError> {
        self.0.get().and_then(Weak::upgrade).ok_or_else(|| LoginError::Store("the gateway is not running".to_owned()))
    }
}

/// One sealed document. Content that does not open counts as none, so a lost key only means connecting again.
#[derive(Clone)]
pub(super) struct SealedDocument {
    pub vault: Arc<dyn Vault>,
    pub id: DocumentId,
    /// Stands for all that must be the same when the content is read.
    pub binding: Digest,
    /// How long it is kept after each change.
    pub keep: Duration,
}

impl SealedDocument {
    pub(super) async fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, LoginError> {
        let store = self.vault.store();
        let Some(document) = store.count_error(store.backend.document(&self.id).await)? else { return Ok(None) };
        if self.vault.open(&self.binding, &document.content).is_none() {
            // Another replica may have sealed it under a key that this one has yet to take up.
            self.vault.sync_key(true).await.map_err(LoginError::Store)?;
        }
        Ok(self.open(&document.content))
    }

    /// Lets `change` edit the content, and stores it if `change` says that it has. It runs again if another writer was
    /// quicker. No failover undoes the change.
    pub(super) async fn update<T: Serialize + DeserializeOwned, R>(
        &self,
        mut change: impl FnMut(&mut Option<T>) -> Edit<R>,
    ) -> Result<R, LoginError> {
        self.vault.sync_key(false).await.map_err(LoginError::Store)?;
        let update = |text: Option<&str>| {
            let mut content = text.and_then(|text| self.open(text));
            match change(&mut content) {
                Edit::Keep(result) => (None, result),
                Edit::Store(result) => {
                    let text = self.vault.seal(&self.binding, &serde_json::json!(content));
                    let keep = if content.is_some() { self.keep } else { Duration::from_secs(1) };
                    (Some(DocumentContent { text, keep }), result)
                }
            }
        };
        Ok(self.vault.store().update_document_with(Durability::Replicated, &self.id, update).await?)
    }

    fn open<T: DeserializeOwned>(&self, sealed: &str) -> Option<T> {
        serde_json::from_value::<Option<T>>(self.vault.open(&self.binding, sealed)?).ok()?
    }
}

/// Whether a change is to be stored, and what it has found.
pub(super) enum Edit<R> {
    Keep(R),
    Store(R),
}
