//! Keeps an issuer's keys current without letting bad tokens flood the provider.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::key_set::KeySet;
use crate::config::auth::Jwt;
use crate::config::{Config, Template, provider_url};
use crate::credentials::Secrets;
use crate::credentials::provider::ProviderClient;
use crate::yaml::{Location, Problem};
use crate::{json, text};

pub(super) struct KeyCache {
    origin: Origin,
    /// Held for the length of a fetch, so that one fetch serves all who wait.
    fetching: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<State>,
}

enum Origin {
    File(PathBuf),
    Remote(Box<Remote>),
}

struct Remote {
    provider: ProviderClient,
    issuer: String,
    jwks_url: Option<String>,
    token: Option<Template>,
    secrets: Arc<Secrets>,
}

#[derive(Default)]
struct State {
    /// The last good keys. They outlive an outage.
    set: Option<Arc<KeySet>>,
    /// When the last fetch ended, and whether it worked.
    tried: Option<(Instant, bool)>,
}

impl KeyCache {
    pub(super) fn new(
        config: &Config,
        settings: &Jwt,
        at: &Location,
        secrets: &Arc<Secrets>,
    ) -> Result<Arc<Self>, Problem> {
        let mut state = State::default();
        let origin = match &settings.jwks_file {
            Some(path) => {
                let path = config.path(path);
                let set = read(&path).and_then(KeySet::parse);
                let set =
                    set.map_err(|cause| at.key("jwks_file").error(format!("cannot use {}: {cause}", path.display())))?;
                state.set = Some(Arc::new(set));
                Origin::File(path)
            }
            None => Origin::Remote(Box::new(Remote {
                provider: ProviderClient::new(config, settings.ca_file.as_deref())
                    .map_err(|cause| at.key("ca_file").error(cause))?,
                issuer: settings.issuer.clone(),
                jwks_url: settings.jwks_url.clone(),
                token: settings.token.clone(),
                secrets: secrets.clone(),
            })),
        };
        Ok(Arc::new(Self { origin, fetching: Arc::default(), state: Mutex::new(state) }))
    }

    pub(super) fn inherit(&self, old: &Self) {
        if let (Origin::Remote(new), Origin::Remote(remote)) = (&self.origin, &old.origin)
            && (&new.issuer, &new.jwks_url) == (&remote.issuer, &remote.jwks_url)
        {
            self.state.lock().set = old.state.lock().set.clone();
        }
    }

    /// The keys at hand. Old ones are renewed in the background, which is how a key that the issuer
    /// has withdrawn stops working.
    pub(super) fn current(self: &Arc<Self>) -> Option<Arc<KeySet>> {
        let state = self.state.lock();
        let due =
            state.tried.is_none_or(|(at, worked)| at.elapsed() >= if worked { self.max_age() } else { self.min_gap() });
        if due && let Ok(fetching) = self.fetching.clone().try_lock_owned() {
            self.spawn_fetch(fetching);
        }
        state.set.clone()
    }

    /// The keys after a fetch, unless there was one too recently.
    pub(super) async fn refreshed(self: &Arc<Self>) -> Option<Arc<KeySet>> {
        let fetching = self.fetching.clone().lock_owned().await;
        let due = self.state.lock().tried.is_none_or(|(at, _)| at.elapsed() >= self.min_gap());
        if due {
            let _ = self.spawn_fetch(fetching).await;
        }
        self.state.lock().set.clone()
    }

    /// A task of its own, or a client that hangs up at once could start fetch after fetch.
    fn spawn_fetch(self: &Arc<Self>, fetching: tokio::sync::OwnedMutexGuard<()>) -> tokio::task::JoinHandle<()> {
        let keys = self.clone();
        tokio::spawn(async move {
            let document = match &keys.origin {
                Origin::File(path) => read(path).map_err(|cause| format!("{}: {cause}", path.display())),
                Origin::Remote(remote) => remote.fetch().await,
            };
            keys.adopt(document.and_then(KeySet::parse));
            drop(fetching);
        })
    }

    fn adopt(&self, fetched: Result<KeySet, String>) {
        let mut state = self.state.lock();
        state.tried = Some((Instant::now(), fetched.is_ok()));
        match fetched {
            Ok(set) if state.set.as_ref().is_some_and(|old| old.source == set.source) => {}
            Ok(set) => state.set = Some(Arc::new(set)),
            Err(cause) => tracing::warn!(cause, kept_old_keys = state.set.is_some(), "cannot get an issuer's keys"),
        }
    }

    fn min_gap(&self) -> Duration {
        Duration::from_secs(if matches!(self.origin, Origin::File(_)) { 1 } else { 10 })
    }

    fn max_age(&self) -> Duration {
        Duration::from_secs(if matches!(self.origin, Origin::File(_)) { 1 } else { 300 })
    }
}

fn read(path: &Path) -> Result<Value, String> {
    let text = text::read_file(path).map_err(|error| error.to_string())?;
    json::parse_rounding(text.as_bytes()).map_err(|error| error.to_string())
}

impl Remote {
    async fn fetch(&self) -> Result<Value, String> {
        let token = self
            .token
            .as_ref()
            .map(|token| self.secrets.render_own(token))
            .transpose()
            .map_err(|missing| missing.to_string())?;
        let url = match &self.jwks_url {
            Some(url) => url.clone(),
            None => self.discover(token.as_ref()).await?,
        };
        self.provider.get(&url, token.as_ref()).await
    }

    /// Tries OpenID Connect's place for the document, then RFC 8414's.
    async fn discover(&self, token: Option<&secrecy::SecretString>) -> Result<String, String> {
        let issuer = provider_url(&self.issuer)?;
        let (origin, path) = (issuer.origin().ascii_serialization(), issuer.path().trim_end_matches('/'));
        let document = match self.provider.get(&format!("{origin}{path}/.well-known/openid-configuration"), token).await
        {
            Ok(document) => document,
            Err(first) => {
                let url = format!("{origin}/.well-known/oauth-authorization-server{path}");
                self.provider.get(&url, token).await.map_err(|second| format!("{first}; {second}"))?
            }
        };
        if document["issuer"] != self.issuer {
            let found = text::quoted(document["issuer"].as_str().unwrap_or_default());
            return Err(format!("the discovery document is for the issuer {found}, not `{}`", self.issuer));
        }
        let url = document["jwks_uri"].as_str().ok_or("the discovery document has no jwks_uri")?;
        provider_url(url).map(String::from).map_err(|fault| format!("the discovery document's jwks_uri {fault}"))
    }
}
