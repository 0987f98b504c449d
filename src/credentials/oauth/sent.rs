//! Lets a server's 401 reach the cached tokens that the request carried.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

/// Whether a server has rejected one access token.
pub(crate) struct TokenStanding {
    is_rejected: AtomicBool,
    /// A rejection before this time is ignored. That bounds how often a server can make the gateway ask for a token.
    protected_until: Instant,
}

/// The OAuth tokens that one request carries.
#[derive(Clone, Default)]
pub(crate) struct SentTokens(Vec<Arc<TokenStanding>>);

impl TokenStanding {
    pub(crate) fn new(protected_until: Instant) -> Self {
        Self { is_rejected: AtomicBool::new(false), protected_until }
    }

    pub(crate) fn is_rejected(&self) -> bool {
        self.is_rejected.load(Relaxed)
    }
}

impl SentTokens {
    pub(crate) fn add(&mut self, standing: Arc<TokenStanding>) {
        self.0.push(standing);
    }

    /// Has the tokens renewed before their next use. Returns false if none of them will be.
    pub(crate) fn reject(&self) -> bool {
        let now = Instant::now();
        for standing in self.0.iter().filter(|standing| now >= standing.protected_until) {
            if !standing.is_rejected.swap(true, Relaxed) {
                tracing::info!("an upstream rejected an OAuth token, so a new one is requested");
            }
        }
        self.any_is_rejected()
    }

    pub(crate) fn any_is_rejected(&self) -> bool {
        self.0.iter().any(|standing| standing.is_rejected())
    }
}
