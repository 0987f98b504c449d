//! Reads the provider's discovery document, and refuses a provider that would give a person two subjects.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use crate::config::auth::Jwt;
use crate::config::console::Login;
use crate::config::provider_url;
use crate::console::error::{ConsoleError, Result};
use crate::console::site::Site;
use crate::credentials::provider::ProviderClient;
use crate::gateway::Snapshot;

const KEEP_DOCUMENT: Duration = Duration::from_secs(300);
/// Anyone can start a sign-in, so a provider that fails is not asked for each of them.
const KEEP_FAILURE: Duration = Duration::from_secs(2);

/// The last answer of the provider. A reload makes it ask again.
#[derive(Default)]
pub(in crate::console) struct Discovery(Mutex<Option<Answer>>);

struct Answer {
    snapshot: Weak<Snapshot>,
    expires: Instant,
    provider: Result<Arc<Provider>>,
}

pub(in crate::console) struct Provider {
    pub login: Login,
    /// The exact value of `iss`.
    pub issuer: String,
    pub client: ProviderClient,
    pub authorization_endpoint: Url,
    pub token_endpoint: Url,
    /// The provider promises to add `iss` to its redirects (RFC 9207).
    pub names_itself: bool,
}

impl Discovery {
    pub(in crate::console) async fn provider(&self, site: &Site) -> Result<Arc<Provider>> {
        let login = site.settings().login.as_ref();
        let Some((login, settings)) = login.and_then(|it| Some((it, it.provider(&site.snapshot.config.auth)?))) else {
            return Err(ConsoleError::not_found("This console has no identity provider."));
        };
        let snapshot = Arc::downgrade(&site.snapshot);
        let mut last = self.0.lock().await;
        if let Some(answer) = last.as_ref().filter(|it| it.snapshot.ptr_eq(&snapshot) && it.expires > Instant::now()) {
            return answer.provider.clone();
        }
        let provider = discover(site, login, settings).await.map(Arc::new);
        let expires = Instant::now() + if provider.is_ok() { KEEP_DOCUMENT } else { KEEP_FAILURE };
        last.insert(Answer { snapshot, expires, provider }).provider.clone()
    }
}

async fn discover(site: &Site, login: &Login, settings: &Jwt) -> Result<Provider> {
    let issuer = &settings.issuer;
    let unusable = |cause: String| {
        tracing::error!(issuer, cause, "nobody can sign in to the console with this provider");
        ConsoleError::unavailable("The identity provider cannot be used just now. The gateway's log says why.")
    };
    let client = ProviderClient::new(&site.snapshot.config, settings.ca_file.as_deref()).map_err(unusable)?;
    let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let document = client.get(&url, None).await.map_err(unusable)?;
    if document["issuer"] != *issuer {
        return Err(unusable("the discovery document is for another issuer".to_owned()));
    }
    if let Some(fault) = subject_fault(&document, settings) {
        tracing::error!(issuer, cause = fault, "nobody can sign in to the console with this provider");
        return Err(ConsoleError::unavailable(format!("Signing in with this provider is refused: {fault}.")));
    }
    let endpoint = |name: &str| {
        let url = provider_url(document[name].as_str().unwrap_or_default());
        url.map_err(|fault| unusable(format!("the discovery document's {name} {fault}")))
    };
    Ok(Provider {
        login: login.clone(),
        issuer: issuer.clone(),
        authorization_endpoint: endpoint("authorization_endpoint")?,
        token_endpoint: endpoint("token_endpoint")?,
        names_itself: document["authorization_response_iss_parameter_supported"] == true,
        client,
    })
}

/// With pairwise subjects, the console would not recognize a person as the requester of their own agent's call.
fn subject_fault(document: &Value, settings: &Jwt) -> Option<&'static str> {
    let offers =
        |name: &str| document["subject_types_supported"].as_array().is_some_and(|it| it.contains(&name.into()));
    match &settings.subject_claim {
        Some(claim) if claim.keys() != ["sub"] => None,
        _ if offers("pairwise") && !offers("public") => Some(
            "its subjects are pairwise, so a person would have another one in the console than in an agent; set the \
             issuer's `subject_claim` to a claim that all applications share, such as `oid`",
        ),
        None if offers("pairwise") || !offers("public") => Some(
            "its subjects may be pairwise, so a person may have another one in the console than in an agent; set the \
             issuer's `subject_claim` to a claim that all applications share, or to `sub` if no client is pairwise",
        ),
        _ => None,
    }
}
