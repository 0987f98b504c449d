//! Lets each login come back from its provider only once, in whichever browser that is.
//!
//! Someone can begin a login and pass the provider's URL on. The person who logs in there is refused at the callback,
//! but the address of that error page holds a code for their account. If they pass it back, it must be worth nothing.

use crate::console::error::Result;
use crate::console::site::Site;
use crate::crypto::digest;
use crate::login::TIME_TO_LOG_IN;
use crate::store::{DocumentContent, DocumentId, Durability};

const UNUSED: &str = "unused";
const USED: &str = "used";

/// A document in the store, which is named after a login's `state`.
pub(in crate::console) struct ReturnTicket(DocumentId);

impl ReturnTicket {
    pub(super) fn of(state: &str) -> Self {
        Self(DocumentId::new("login-returns", &digest::sha256(state.as_bytes())))
    }

    /// `query` is that of the provider's URL, or of the callback. `None` if it has no `state`.
    pub(in crate::console) fn named_in(query: &str) -> Option<Self> {
        let (_, state) = url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "state").last()?;
        Some(Self::of(&state))
    }

    pub(super) async fn issue(&self, site: &Site) -> Result<()> {
        self.update(site, |_| (Some(content(UNUSED)), ())).await
    }

    /// Whether it was still unused. Nothing is stored for a ticket that was never issued.
    pub(in crate::console) async fn use_up(&self, site: &Site) -> Result<bool> {
        self.update(site, |stored| if stored == Some(UNUSED) { (Some(content(USED)), true) } else { (None, false) })
            .await
    }

    async fn update<T>(&self, site: &Site, change: impl Fn(Option<&str>) -> (Option<DocumentContent>, T)) -> Result<T> {
        Ok(site.gateway.store.update_document_with(Durability::Replicated, &self.0, change).await?)
    }
}

fn content(text: &str) -> DocumentContent {
    DocumentContent { text: text.to_owned(), keep: TIME_TO_LOG_IN }
}
