//! Access to the latest config's secrets, for streams and processes that outlive a reload.

use std::sync::Arc;

use parking_lot::RwLock;

use super::secrets::Secrets;
use crate::caller::Caller;
use crate::redact::Redactor;

/// Offers redaction only, because after a reload a secret's name may refer to a credential that is meant
/// for another server.
#[derive(Clone)]
pub(crate) struct LiveSecrets(Arc<RwLock<Arc<Secrets>>>);

impl LiveSecrets {
    pub(crate) fn new(secrets: Arc<Secrets>) -> Self {
        Self(Arc::new(RwLock::new(secrets)))
    }

    pub(crate) fn replace(&self, secrets: Arc<Secrets>) {
        *self.0.write() = secrets;
    }

    pub(crate) fn redactor(&self, caller: &Caller) -> Redactor {
        // Building the redactor may read files, so the lock is released first.
        let secrets = self.0.read().clone();
        secrets.redactor(Some(caller))
    }
}
