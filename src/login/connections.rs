//! The connected accounts of one upstream, and the access token that each caller's requests carry.
//!
//! The store is read for every request. A login, a refresh or a disconnection at one replica then holds at all of them.

use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::error::LoginError;
use super::grant::Grant;
use super::provider::Provider;
use super::refresh::{CLAIM_LIFETIME, Refresh};
use super::vault::{Edit, SealedDocument, VaultSlot};
use super::{scopes, stored_client};
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;
use crate::clock::now_ms;
use crate::config::login::LoginBy;
use crate::credentials::{Secrets, SentTokens, TokenStanding};
use crate::crypto::digest::{self, Digest};
use crate::redact::Redactor;
use crate::store::DocumentId;

/// A grant or a registration that has not changed for this long is forgotten.
const KEEP: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_STANDINGS: usize = 20_000;
const MAX_REDACTORS: usize = 20_000;
/// How often a request looks at a grant that another is refreshing.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often a stream looks whether its connection is still there.
const STREAM_CHECK_INTERVAL: Duration = Duration::from_secs(2);

const NOT_CONNECTED: LoginError = LoginError::Required("no account is connected");
const ENDED: LoginError = LoginError::Required("the login has expired, was revoked, or could not be refreshed");

/// Where an upstream's requests get their access token.
#[derive(Clone)]
pub(crate) enum LoginTokens {
    Stored(Arc<Connections>),
    /// The token of the operator who runs `init` or `pin`.
    Fixed(Arc<SecretString>),
}

pub(crate) struct Connections {
    pub(super) upstream: String,
    pub(super) provider: Arc<Provider>,
    pub(super) vault: VaultSlot,
    /// Whether the server has rejected an access token, by the token's digest.
    standings: BoundedMap<Digest, Arc<TokenStanding>>,
    /// The tokens of each connection as this replica has last used it, by its owner.
    redactors: BoundedMap<Vec<u8>, Redactor>,
}

/// What a person may know of a connection.
pub(crate) struct Connection {
    /// New with each login.
    pub id: String,
    pub connected_at: u64,
    pub connected_by: String,
    pub scopes: Vec<String>,
    pub has_ended: bool,
    /// The server has asked for scopes that the login did not.
    pub lacks_scopes: bool,
}

/// What a request carries of a login.
pub(crate) struct LoginHeader {
    /// Of the `Authorization` header.
    pub value: String,
    /// The [id](Connection::id) of the connection. What a server has opened for one must not serve the next, which may be
    /// another account.
    pub connection: Option<String>,
}

impl LoginTokens {
    /// The login's secrets are added to `redactor`, and the token to `sent`.
    pub(crate) async fn header(
        &self,
        caller: &Caller,
        secrets: &Arc<Secrets>,
        redactor: &mut Redactor,
        sent: &mut SentTokens,
    ) -> Result<LoginHeader, LoginError> {
        let connections = match self {
            Self::Stored(connections) => connections,
            Self::Fixed(token) => {
                redactor.add(token.clone());
                return Ok(LoginHeader { value: format!("Bearer {}", token.expose_secret()), connection: None });
            }
        };
        let Grant { id, tokens, previous_tokens, .. } = connections.usable_grant(caller, secrets).await?;
        sent.add(connections.standing(&tokens.access));
        let header = LoginHeader { value: format!("Bearer {}", tokens.access), connection: Some(id) };
        let mut of_connection = Redactor::default();
        for token in previous_tokens.into_iter().chain([tokens.access]).chain(tokens.refresh) {
            of_connection.add(Arc::new(token.into()));
        }
        redactor.extend(&of_connection);
        connections.redactors.lock().put(connections.owner(caller).to_vec(), of_connection);
        Ok(header)
    }

    /// Adds the tokens that the caller's requests have last carried. A stream can be older than they are.
    pub(crate) fn add_latest_to(&self, redactor: &mut Redactor, caller: &Caller) {
        if let Self::Stored(connections) = self
            && let Some(latest) = connections.redactors.lock().get(connections.owner(caller))
        {
            redactor.extend(latest);
        }
    }
}

impl Connections {
    pub(crate) fn new(upstream: &str, provider: Provider, vault: VaultSlot) -> Self {
        Self {
            upstream: upstream.to_owned(),
            provider: provider.into(),
            vault,
            standings: bounded_map(MAX_STANDINGS),
            redactors: bounded_map(MAX_REDACTORS),
        }
    }

    /// Whether each caller has an account of their own.
    pub(crate) fn is_personal(&self) -> bool {
        self.provider.settings.by == LoginBy::Caller
    }

    pub(crate) fn server_host(&self) -> &str {
        self.provider.server.host_str().unwrap_or_default()
    }

    /// Fails unless the caller's requests have a token. It is refreshed if that is due.
    pub(crate) async fn require(&self, caller: &Caller, secrets: &Arc<Secrets>) -> Result<(), LoginError> {
        self.usable_grant(caller, secrets).await.map(drop)
    }

    /// The connection that the caller's requests use.
    pub(crate) async fn connection(&self, caller: &Caller) -> Result<Option<Connection>, LoginError> {
        Ok(self.grant_document(caller)?.read().await?.map(|grant: Grant| Connection {
            has_ended: grant.has_ended(now_ms()),
            lacks_scopes: grant.lacks_scopes(),
            id: grant.id,
            connected_at: grant.connected_at,
            connected_by: grant.connected_by,
            scopes: grant.tokens.scopes,
        }))
    }

    /// Returns once the connection `id` is gone or replaced, at any replica. A store that is down changes nothing.
    pub(crate) async fn until_disconnected(&self, caller: &Caller, id: &str) {
        loop {
            tokio::time::sleep(STREAM_CHECK_INTERVAL).await;
            if self.connection(caller).await.is_ok_and(|present| present.is_none_or(|present| present.id != id)) {
                return;
            }
        }
    }

    /// What a caller is told whose token the server has rejected for good. While the provider cannot be reached, a refresh
    /// may yet help.
    pub(crate) async fn explain_rejection(&self, caller: &Caller) -> LoginError {
        let grant = async { self.grant_document(caller)?.read::<Grant>().await };
        match grant.await.map(|grant| grant.and_then(|grant| grant.outage)) {
            Ok(Some(outage)) => LoginError::Unreachable(outage),
            Ok(None) => LoginError::Required("the server has rejected the login's token"),
            Err(error) => error,
        }
    }

    /// Has the next login ask for these scopes too. They are separated by spaces.
    pub(crate) async fn want_scopes(&self, caller: &Caller, missing: &str) -> Result<(), LoginError> {
        let add = |stored: &mut Option<Grant>| {
            let Some(grant) = stored else { return Edit::Keep(()) };
            let before = grant.wanted_scopes.len();
            // Scopes are shown in the console and go into a URL, where an echoed token would not be redacted.
            scopes::add(&mut grant.wanted_scopes, missing.split(' ').filter(|it| !it.contains(&grant.tokens.access)));
            if grant.wanted_scopes.len() > before { Edit::Store(()) } else { Edit::Keep(()) }
        };
        self.grant_document(caller)?.update(add).await
    }

    /// Removes the connection, and says whether the provider has revoked it. `None` if there was none.
    pub(crate) async fn disconnect(&self, person: &Caller, secrets: &Secrets) -> Result<Option<bool>, LoginError> {
        let document = self.grant_document(person)?;
        // Reading takes up a newer seal key, under which alone the grant may open.
        document.read::<Grant>().await?;
        let take =
            |stored: &mut Option<Grant>| stored.take().map_or(Edit::Keep(None), |grant| Edit::Store(Some(grant)));
        let Some(grant) = document.update(take).await? else { return Ok(None) };
        document.vault.count(&self.upstream, "disconnected");
        Ok(Some(self.provider.revoke(&grant.issuer, secrets, &grant.tokens).await))
    }

    /// For a provider that has lost the gateway's registration, and so never sends anyone back to say so.
    pub(crate) async fn forget_registration(&self) -> Result<(), LoginError> {
        stored_client::forget_registration(&self.client_document()?, None).await
    }

    pub(super) fn grant_document(&self, caller: &Caller) -> Result<SealedDocument, LoginError> {
        self.document("login", self.owner(caller), KEEP)
    }

    /// Whose connection the caller's requests use.
    fn owner<'a>(&self, caller: &'a Caller) -> &'a [u8] {
        if self.is_personal() { &caller.identity } else { b"gateway" }
    }

    pub(super) fn client_document(&self) -> Result<SealedDocument, LoginError> {
        self.document("login-client", b"", KEEP)
    }

    /// Under another URL or another configured client, it is another document.
    pub(super) fn document(
        &self,
        kind: &'static str,
        owner: &[u8],
        keep: Duration,
    ) -> Result<SealedDocument, LoginError> {
        let settings = &self.provider.settings;
        let [client_id, token_url] =
            [&settings.client_id, &settings.token_url].map(|it| it.as_deref().unwrap_or_default());
        let names = [kind, &self.upstream, self.provider.server.as_str(), client_id, token_url].map(str::as_bytes);
        let binding = digest::of_fields(names.into_iter().chain([owner]));
        Ok(SealedDocument { vault: self.vault.get()?, id: DocumentId::new(kind, &binding), binding, keep })
    }

    /// A rejected token that cannot be replaced just now is used again, since a 401 may have come from one tool's handler.
    async fn usable_grant(&self, caller: &Caller, secrets: &Arc<Secrets>) -> Result<Grant, LoginError> {
        let document = self.grant_document(caller)?;
        let give_up_at = Instant::now() + CLAIM_LIFETIME + POLL_INTERVAL * 2;
        let mut has_tried = false;
        loop {
            let grant: Grant = document.read().await?.ok_or(NOT_CONNECTED)?;
            let now = now_ms();
            let is_rejected = self.standing(&grant.tokens.access).is_rejected();
            let needs_new_token = is_rejected || grant.has_expired(now);
            let may_refresh = grant.tokens.refresh.is_some() && grant.no_refresh_before <= now && !has_tried;
            if may_refresh && (needs_new_token || grant.is_due(now)) {
                has_tried = true;
                match self.refresh(&document, &grant, is_rejected, secrets).await {
                    Err(error) if needs_new_token => return Err(error),
                    _ => continue,
                }
            }
            if needs_new_token && grant.is_being_refreshed(now) && Instant::now() < give_up_at {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            return match &grant.outage {
                _ if !grant.has_expired(now) => Ok(grant),
                _ if grant.has_ended(now) => Err(ENDED),
                Some(cause) => Err(LoginError::Unreachable(cause.clone())),
                None => Err(LoginError::Unreachable("the provider has given no token that is still good".to_owned())),
            };
        }
    }

    async fn refresh(
        &self,
        document: &SealedDocument,
        grant: &Grant,
        is_rejected: bool,
        secrets: &Arc<Secrets>,
    ) -> Result<(), LoginError> {
        let refresh = Refresh {
            upstream: self.upstream.clone(),
            provider: self.provider.clone(),
            secrets: secrets.clone(),
            grant_document: document.clone(),
            client_document: self.client_document()?,
            replaces: grant.tokens.access.clone(),
            is_rejected,
        };
        // A shutdown waits for these tasks.
        let task = document.vault.store().retry_tasks.spawn(refresh.run());
        let finished = tokio::time::timeout(CLAIM_LIFETIME, task).await.ok().and_then(Result::ok);
        finished.unwrap_or_else(|| Err(LoginError::Store("a refreshed login has not been stored yet".to_owned())))
    }

    fn standing(&self, access_token: &str) -> Arc<TokenStanding> {
        let new = || Arc::new(TokenStanding::new(Instant::now()));
        self.standings.lock().get_or_insert(digest::sha256(access_token.as_bytes()), new).clone()
    }
}
