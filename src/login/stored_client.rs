//! Chooses the gateway's client at a provider, and keeps what all replicas must agree on about it.

use serde::{Deserialize, Serialize};

use super::discovery::Discovered;
use super::error::LoginError;
use super::provider::Provider;
use super::registration::{Client, ClientSecret, Registration};
use super::vault::{Edit, SealedDocument};
use crate::clock::now_ms;
use crate::text::quoted;

/// A registration is replaced this long before its secret expires, so that a login which begins with it can end.
const EXPIRY_MARGIN_MS: u64 = 3_600_000;

/// What is kept of an upstream's client.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredClient {
    /// The provider that has issued the client, or with which the configured one was first used.
    issuer: String,
    redirect_uri: String,
    /// `None` for the configured client.
    registration: Option<Registration>,
}

/// Where the gateway can be reached, for one upstream.
pub(crate) struct Addresses {
    pub redirect_uri: String,
    pub metadata_document: String,
}

/// In the specification's order: the configured client, a metadata document, a dynamic registration.
pub(super) async fn client_for(
    provider: &Provider,
    document: &SealedDocument,
    discovered: &Discovered,
    addresses: &Addresses,
    scopes: &[String],
) -> Result<Client, LoginError> {
    let issuer = discovered.issuer.as_ref().unwrap_or(&discovered.token.url);
    let redirect_uri = &addresses.redirect_uri;
    let to_store =
        |registration| StoredClient { issuer: issuer.clone(), redirect_uri: redirect_uri.clone(), registration };
    let stored: Option<StoredClient> = document.read().await?;
    if let Some(client) = provider.configured_client(discovered) {
        // A server could otherwise name a provider of its own, and so be sent the secret.
        if client.secret == ClientSecret::Configured && provider.settings.token_url.is_none() {
            let first =
                document.update(|it| Edit::Store(it.get_or_insert_with(|| to_store(None)).issuer.clone())).await?;
            if first != *issuer {
                return Err(LoginError::Unusable(format!(
                    "the server now names the provider {}, but `client_id` has been used with {}; if the change is \
                     expected, give `token_url` in the config",
                    quoted(issuer),
                    quoted(&first)
                )));
            }
        }
        return Ok(client);
    }
    if let Some(client) = provider.document_client(discovered, &addresses.metadata_document) {
        return Ok(client);
    }

    let usable = |stored: &StoredClient| {
        let registration = stored.registration.as_ref()?;
        let fits = stored.issuer == *issuer
            && stored.redirect_uri == *redirect_uri
            && scopes.iter().all(|scope| registration.scopes.contains(scope))
            && registration.expires_at.is_none_or(|at| at > now_ms() + EXPIRY_MARGIN_MS);
        fits.then(|| registration.client.clone())
    };
    if let Some(client) = stored.as_ref().and_then(usable) {
        return Ok(client);
    }
    let earlier_scopes = stored.iter().flat_map(|it| &it.registration).flat_map(|it| &it.scopes);
    let all_scopes = Vec::from_iter(scopes.iter().chain(earlier_scopes).cloned());
    let registration = provider.register(discovered, redirect_uri, &all_scopes).await?;
    // If another replica has registered meanwhile, its registration is the one that all use.
    let keep_first = |stored: &mut Option<StoredClient>| match stored.as_ref().and_then(usable) {
        Some(client) => Edit::Keep(client),
        None => {
            *stored = Some(to_store(Some(registration.clone())));
            Edit::Store(registration.client.clone())
        }
    };
    document.update(keep_first).await
}

/// Makes the next login register again. With a `client_id`, only if that is still the registered client's.
pub(super) async fn forget_registration(document: &SealedDocument, client_id: Option<&str>) -> Result<(), LoginError> {
    let is_meant = |stored: &mut StoredClient| {
        stored.registration.as_ref().is_some_and(|it| client_id.is_none_or(|id| id == it.client.id))
    };
    document.update(|stored| if stored.take_if(is_meant).is_some() { Edit::Store(()) } else { Edit::Keep(()) }).await
}
