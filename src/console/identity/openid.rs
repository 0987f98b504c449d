//! Signing in with OpenID Connect: the authorization code flow, with PKCE, a state and a nonce.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::discovery::Provider;
use crate::auth::{ExpectedIdToken, Rejection};
use crate::clock::now_ms;
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, SealedCookie, redirect};
use crate::console::site::Site;
use crate::credentials::provider::{OAuthClient, ProviderResponse};
use crate::crypto::{digest, random};
use crate::store::{DocumentContent, DocumentId};
use crate::text::quoted;

/// Ties a sign-in to the browser that began it. Nothing is stored until the provider has vouched for someone.
/// Each sign-in has a cookie of its own, so that those of several tabs do not replace each other.
const PENDING_SIGN_IN: SealedCookie<PendingSignIn> = SealedCookie::named("sign_in_");
/// A new sign-in keeps this many earlier ones, in this many bytes. Proxies commonly refuse a header of over 8 KiB.
const MAX_EARLIER_SIGN_INS: (usize, usize) = (7, 4 << 10);
/// This much of a state names its cookie: the time, by which the cookies sort, and some of the random part.
const COOKIE_SUFFIX_BYTES: usize = 20;
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(10 * 60);

#[derive(Serialize, Deserialize)]
pub(in crate::console) struct PendingSignIn {
    state: String,
    nonce: String,
    code_verifier: String,
    /// The page that was asked for.
    pub return_address: String,
}

/// The query with which the provider sends the browser back.
#[derive(Default, Deserialize)]
pub(in crate::console) struct Callback {
    state: Option<String>,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
}

impl Callback {
    /// The cookie of the sign-in that this answers.
    pub(in crate::console) fn cookie(&self) -> SealedCookie<PendingSignIn> {
        cookie_of(self.state.as_deref().unwrap_or_default())
    }
}

fn cookie_of(state: &str) -> SealedCookie<PendingSignIn> {
    PENDING_SIGN_IN.with_suffix(state.get(..COOKIE_SUFFIX_BYTES).unwrap_or_default())
}

/// Sends the browser to the provider.
pub(in crate::console) fn begin_sign_in(
    site: &Site,
    headers: &HeaderMap,
    provider: &Provider,
    return_address: String,
) -> Result<Response> {
    let state = format!("{:012x}{}", now_ms(), random::hex::<32>());
    let [nonce, code_verifier] = [(); 2].map(|()| random::hex::<32>());
    let mut scopes = vec!["openid"];
    scopes.extend(provider.login.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid"));
    let mut url = provider.authorization_endpoint.clone();
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("client_id", &provider.login.client_id),
        ("redirect_uri", &redirect_uri(site)),
        ("scope", &scopes.join(" ")),
        ("state", &state),
        ("nonce", &nonce),
        ("code_challenge", &BASE64.encode(digest::sha256(code_verifier.as_bytes()))),
        ("code_challenge_method", "S256"),
    ]);
    let mut response = redirect(url.as_str())?;
    let pending = PendingSignIn { state, nonce, code_verifier, return_address };
    PENDING_SIGN_IN.keep_last(site, headers, &mut response, MAX_EARLIER_SIGN_INS);
    cookie_of(&pending.state).set(site, &mut response, &pending, TIME_TO_SIGN_IN);
    Ok(response)
}

/// Exchanges the callback's code for an ID token, and checks that.
pub(in crate::console) async fn finish_sign_in(
    site: &Site,
    provider: &Provider,
    pending: Option<&PendingSignIn>,
    callback: Callback,
) -> Result<Credential> {
    let Some(pending) = pending.filter(|pending| callback.state.as_ref() == Some(&pending.state)) else {
        return Err(ConsoleError::unauthenticated("This sign-in is no longer open, or was not begun in this browser."));
    };
    // Some providers leave `iss` out of an error. Without a code, nothing can be sent to the wrong provider.
    let needs_issuer = provider.names_itself && callback.code.is_some();
    if callback.iss.map_or(needs_issuer, |issuer| issuer != provider.issuer) {
        return Err(refused("the redirect does not name the issuer in `iss`"));
    }
    let Some(code) = callback.code else {
        return Err(ConsoleError::unauthenticated(match callback.error.as_deref().unwrap_or("no code") {
            "access_denied" => "The sign-in was cancelled, or the provider denied it.".to_owned(),
            error => format!("The provider did not sign you in, and answered {}.", quoted(error)),
        }));
    };
    let already_used = || ConsoleError::unauthenticated("This sign-in has already been used.");
    let store = &site.gateway.store;
    let mark = DocumentId::new("console-sign-in", &digest::sha256(pending.state.as_bytes()));
    if store.count_error(store.backend.document(&mark).await)?.is_some() {
        return Err(already_used());
    }

    let id_token = redeem(site, provider, &code, &pending.code_verifier).await?;
    let (issuer, client_id) = (provider.issuer.clone(), provider.login.client_id.clone());
    let expected = ExpectedIdToken { issuer: &issuer, client_id: &client_id, nonce: &pending.nonce };
    let claims =
        site.snapshot.auth.verify_id_token(&id_token, &expected).await.map_err(|rejection| match rejection {
            Rejection::Invalid(cause) => refused(&cause),
            Rejection::Unverifiable(cause) => unreachable_provider(&cause),
            Rejection::Overloaded | Rejection::NoCredential => {
                unreachable_provider("too many requests wait for its keys")
            }
        })?;

    // The mark outlives the cookie, also where the replicas' clocks differ.
    let set_mark = |found: Option<&str>| match found {
        None => (Some(DocumentContent { text: "used".to_owned(), keep: 2 * TIME_TO_SIGN_IN }), true),
        Some(_) => (None, false),
    };
    if !store.update_document(&mark, set_mark).await? {
        return Err(already_used());
    }
    Ok(Credential::IdToken { issuer, client_id, claims })
}

/// Returns the ID token. The access token is dropped, so it can never be used at an MCP endpoint.
async fn redeem(site: &Site, provider: &Provider, code: &str, code_verifier: &str) -> Result<String> {
    let (login, url) = (&provider.login, provider.token_endpoint.as_str());
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("redirect_uri", &redirect_uri(site)),
        ("code_verifier", code_verifier),
    ];
    let response = match &login.client_secret {
        Some(template) => {
            let secret = site.snapshot.secrets.render_own(template);
            let secret = secret.map_err(|missing| unreachable_provider(&missing.to_string()))?;
            let client = OAuthClient { id: &login.client_id, secret, auth: login.client_auth };
            provider.client.post(url, client, &fields).await
        }
        None => provider.client.post_as_public_client(url, &login.client_id, &fields).await,
    };
    let ProviderResponse { status, body } = response.map_err(|cause| unreachable_provider(&cause))?;
    if let Some(id_token) = body["id_token"].as_str().filter(|_| status.is_success()) {
        return Ok(id_token.to_owned());
    }
    let error = site.snapshot.secrets.redactor(None).text(body["error"].as_str().unwrap_or("no id_token")).into_owned();
    let cause = format!("{url} answered {status} with {}", quoted(&error));
    Err(if status.is_server_error() { unreachable_provider(&cause) } else { refused(&cause) })
}

fn redirect_uri(site: &Site) -> String {
    format!("{}/console/callback", site.snapshot.public_url)
}

fn refused(cause: &str) -> ConsoleError {
    tracing::warn!(cause, "a sign-in to the console is refused");
    ConsoleError::unauthenticated("The provider's answer could not be accepted. The gateway's log says why.")
}

fn unreachable_provider(cause: &str) -> ConsoleError {
    tracing::warn!(cause, "the console cannot reach its identity provider");
    ConsoleError::unavailable("The identity provider cannot be reached. Try again in a moment.")
}
