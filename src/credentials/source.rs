//! One entry of the config's `secrets`.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::dir::SecretDir;
use super::error::MissingSecret;
use super::file::SecretFile;
use super::oauth::{GrantType, TokenSource};
use crate::config::Config;
use crate::config::secret::Secret;
use crate::redact::MIN_LENGTH;
use crate::yaml::{Location, Problem};

pub(super) enum SecretSource {
    Env(Arc<SecretString>),
    File(SecretFile),
    Dir(SecretDir),
    OAuth(TokenSource),
}

impl SecretSource {
    pub(super) fn load(config: &Config, at: &Location, secret: &Secret) -> Result<Self, Problem> {
        let oauth = |settings, grant_type| {
            TokenSource::new(config, settings, grant_type).map(Self::OAuth).map_err(|cause| at.error(cause))
        };
        let source = match secret {
            Secret { env: Some(name), .. } => Self::Env(read_env(name).map_err(|cause| at.key("env").error(cause))?),
            Secret { file: Some(path), .. } => {
                Self::File(SecretFile::open(config.path(path)).map_err(|cause| at.key("file").error(cause))?)
            }
            Secret { dir: Some(path), .. } => {
                let dir = SecretDir::open(config.path(path), secret.caller_path().unwrap_or_default());
                Self::Dir(dir.map_err(|cause| at.key("dir").error(cause))?)
            }
            Secret { client_credentials: Some(settings), .. } => oauth(settings, GrantType::ClientCredentials)?,
            Secret { token_exchange: Some(settings), .. } => oauth(settings, GrantType::TokenExchange)?,
            _ => return Err(at.error("the secret has no source")),
        };
        if source.stored_value().is_ok_and(|value| value.expose_secret().len() < MIN_LENGTH) {
            tracing::warn!(at = at.origin(), "a secret shorter than {MIN_LENGTH} bytes is not redacted");
        }
        Ok(source)
    }

    pub(super) fn inherit(&mut self, old: &Self) {
        match (self, old) {
            (Self::File(file), Self::File(old)) => file.inherit(old),
            (Self::Dir(dir), Self::Dir(old)) => dir.inherit(old),
            (Self::OAuth(tokens), Self::OAuth(old)) => tokens.inherit(old),
            _ => {}
        }
    }

    /// The value of an `env` or `file` secret, which needs neither a caller nor a request to a provider.
    pub(super) fn stored_value(&self) -> Result<Arc<SecretString>, MissingSecret> {
        match self {
            Self::Env(value) => Ok(value.clone()),
            Self::File(file) => file.value().map_err(MissingSecret::Unavailable),
            Self::Dir(_) | Self::OAuth(_) => Err(MissingSecret::Unavailable("the secret needs a caller".to_owned())),
        }
    }
}

fn read_env(name: &str) -> Result<Arc<SecretString>, String> {
    match std::env::var(name) {
        Ok(value) if !value.trim().is_empty() => Ok(Arc::new(value.trim().into())),
        _ => Err(format!("the environment variable {name} is not set, or is empty")),
    }
}
