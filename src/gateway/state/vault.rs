//! Gives logins the gateway's store, seal key and metrics.

use async_trait::async_trait;
use serde_json::Value;

use super::gateway::Gateway;
use crate::crypto::digest::Digest;
use crate::login::Vault;
use crate::store::StoreClient;

#[async_trait]
impl Vault for Gateway {
    fn store(&self) -> &StoreClient {
        &self.store
    }

    async fn sync_key(&self, is_doubted: bool) -> Result<(), String> {
        if is_doubted || !self.seals.is_shared() { self.sync_seals_on_demand().await } else { Ok(()) }
    }

    fn seal(&self, binding: &Digest, content: &Value) -> String {
        self.seals.seal(binding, content)
    }

    fn open(&self, binding: &Digest, sealed: &str) -> Option<Value> {
        self.seals.open(binding, sealed)
    }

    fn count(&self, upstream: &str, event: &'static str) {
        self.metrics.logins.count(upstream, event);
    }
}
