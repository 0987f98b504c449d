//! Credentials: reading them, obtaining them, and keeping them out of what leaves the gateway.

mod file;
mod oauth;
pub(crate) mod provider;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};

use self::file::{SecretDir, SecretFile};
use self::oauth::TokenSource;
use crate::caller::Caller;
use crate::config::secret::Secret;
use crate::config::{Config, Part, Template};
use crate::crypto::digest::Hasher;
use crate::redact::{
    Redactor, {self},
};
use crate::yaml::{Location, Problem, Problems};

pub(crate) struct Secrets {
    sources: HashMap<String, Source>,
}

/// The secrets of the latest config, for whatever outlives a reload. They are only for redacting: what
/// a name now stands for may be meant for another server.
#[derive(Clone)]
pub(crate) struct LiveSecrets(Arc<RwLock<Arc<Secrets>>>);

enum Source {
    Env(Arc<SecretString>),
    File(SecretFile),
    Dir(SecretDir),
    OAuth(Box<TokenSource>),
}

/// Why a template has no value. The text is for the operator and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum MissingSecret {
    /// Nothing will change until someone gives this caller a claim, a file or a grant.
    #[error("{0}")]
    ForCaller(String),
    #[error("{0}")]
    Unavailable(String),
}

impl Secrets {
    /// Reads the secrets that `wanted` picks, so that a missing one stops start-up.
    pub(crate) fn load(config: &Config, wanted: impl Fn(&str) -> bool, problems: &mut Problems) -> Self {
        let sources = config.secrets.iter().filter(|(name, _)| wanted(name)).filter_map(|(name, secret)| {
            Some((name.clone(), problems.note(Source::load(config, &config.at("/secrets").key(name), secret))?))
        });
        Self { sources: sources.collect() }
    }

    /// Fills in a template for `caller`. The secrets that went into it are added to `redactor`.
    pub(crate) async fn render(
        &self,
        template: &Template,
        caller: &Caller,
        redactor: &mut Redactor,
    ) -> Result<String, MissingSecret> {
        let mut text = String::new();
        for part in &template.0 {
            match part {
                Part::Text(literal) => text += literal,
                Part::Env(name) => {
                    return Err(MissingSecret::Unavailable(format!("the environment variable {name} is not set")));
                }
                Part::Caller(path) => text += &caller_text(caller, path)?,
                Part::Secret(name) => {
                    let secret = match self.source(name)? {
                        Source::Dir(dir) => dir.read(caller)?,
                        Source::OAuth(tokens) => Box::pin(tokens.token(self, caller)).await?,
                        stored => stored.stored()?,
                    };
                    text += secret.expose_secret();
                    redactor.add(secret);
                }
            }
        }
        Ok(text)
    }

    /// Fills in a credential of the gateway's own, which holds only secrets from `env` and `file`.
    pub(crate) fn render_own(&self, template: &Template) -> Result<SecretString, MissingSecret> {
        let parts = template.0.iter().map(|part| match part {
            Part::Text(literal) => Ok(literal.clone()),
            Part::Secret(name) => Ok(self.source(name)?.stored()?.expose_secret().to_owned()),
            Part::Env(name) | Part::Caller(name) => Err(MissingSecret::Unavailable(format!("`{name}` has no value"))),
        });
        parts.collect::<Result<String, _>>().map(SecretString::from)
    }

    /// Hashes what makes a template's value this caller's, without reading any secret.
    pub(crate) fn distinguish(&self, template: &Template, caller: &Caller, hasher: &mut Hasher) {
        for part in &template.0 {
            match (part, template_source(self, part)) {
                (Part::Caller(path), _) => hasher.field(caller.text(path).unwrap_or_default()),
                (_, Some(Source::Dir(dir))) => hasher.field(caller.text(&dir.by).unwrap_or_default()),
                (_, Some(Source::OAuth(tokens))) if tokens.is_exchange => hasher.field(caller.identity),
                _ => hasher,
            };
        }
    }

    /// Knows every secret that is the same for all callers, and what was obtained for `caller`.
    pub(crate) fn redactor(&self, caller: Option<&Caller>) -> Redactor {
        let mut redactor = Redactor::default();
        for source in self.sources.values() {
            match source {
                Source::Env(value) => redactor.add(value.clone()),
                Source::File(file) => file.known().into_iter().for_each(|value| redactor.add(value)),
                Source::Dir(dir) => {
                    caller.and_then(|caller| dir.read(caller).ok()).into_iter().for_each(|value| redactor.add(value))
                }
                Source::OAuth(tokens) => tokens.known(caller).into_iter().for_each(|value| redactor.add(value)),
            }
        }
        redactor
    }

    fn source(&self, name: &str) -> Result<&Source, MissingSecret> {
        self.sources
            .get(name)
            .ok_or_else(|| MissingSecret::Unavailable(format!("the secret `{name}` could not be read")))
    }
}

impl LiveSecrets {
    pub(crate) fn new(secrets: Arc<Secrets>) -> Self {
        Self(Arc::new(RwLock::new(secrets)))
    }

    pub(crate) fn replace(&self, secrets: Arc<Secrets>) {
        *self.0.write() = secrets;
    }

    pub(crate) fn redactor(&self, caller: &Caller) -> Redactor {
        self.0.read().redactor(Some(caller))
    }
}

fn template_source<'a>(secrets: &'a Secrets, part: &Part) -> Option<&'a Source> {
    if let Part::Secret(name) = part { secrets.sources.get(name) } else { None }
}

fn caller_text(caller: &Caller, path: &str) -> Result<String, MissingSecret> {
    caller.text(path).ok_or_else(|| MissingSecret::ForCaller(format!("caller.{path} has no value")))
}

impl Source {
    fn load(config: &Config, at: &Location, secret: &Secret) -> Result<Self, Problem> {
        let source = match secret {
            Secret { env: Some(name), .. } => match std::env::var(name).ok().filter(|value| !value.trim().is_empty()) {
                Some(value) => Self::Env(Arc::new(value.trim().into())),
                None => {
                    return Err(at
                        .key("env")
                        .error(format!("the environment variable {name} is not set, or is empty")));
                }
            },
            Secret { file: Some(path), .. } => {
                Self::File(SecretFile::open(config.path(path)).map_err(|cause| at.key("file").error(cause))?)
            }
            Secret { dir: Some(path), .. } => {
                let dir = SecretDir::open(config.path(path), secret.caller_path().unwrap_or_default());
                Self::Dir(dir.map_err(|cause| at.key("dir").error(cause))?)
            }
            Secret { client_credentials, token_exchange, .. } => {
                let oauth = client_credentials
                    .as_ref()
                    .or(token_exchange.as_ref())
                    .ok_or_else(|| at.error("the secret has no source"))?;
                let tokens = TokenSource::new(config, oauth, token_exchange.is_some());
                Self::OAuth(Box::new(tokens.map_err(|cause| at.error(cause))?))
            }
        };
        if source.stored().is_ok_and(|value| value.expose_secret().len() < redact::MIN_LENGTH) {
            tracing::warn!(at = at.origin(), "a secret shorter than {} bytes is not redacted", redact::MIN_LENGTH);
        }
        Ok(source)
    }

    fn stored(&self) -> Result<Arc<SecretString>, MissingSecret> {
        match self {
            Self::Env(value) => Ok(value.clone()),
            Self::File(file) => file.read().map_err(MissingSecret::Unavailable),
            Self::Dir(_) | Self::OAuth(_) => Err(MissingSecret::Unavailable("the secret needs a caller".to_owned())),
        }
    }
}
