//! The secrets of one config, and the rendering of templates that refer to them.

use std::sync::Arc;

use foldhash::HashMap;
use secrecy::{ExposeSecret, SecretString};

use super::error::MissingSecret;
use super::oauth::{GrantType, SentTokens};
use super::source::SecretSource;
use crate::caller::Caller;
use crate::config::{Config, Template, TemplatePart, proxy};
use crate::crypto::digest::Hasher;
use crate::redact::Redactor;
use crate::yaml::Problems;

pub(crate) struct Secrets {
    sources: HashMap<String, SecretSource>,
    /// Holds the `env` secrets and proxies' credentials, which never change. Every other redactor starts as a clone of it.
    env_redactor: Redactor,
}

impl Secrets {
    /// Reads the secrets whose names `wanted` accepts, so that a missing one is reported at start-up.
    pub(crate) fn load(config: &Config, wanted: impl Fn(&str) -> bool, problems: &mut Problems) -> Self {
        let mut sources = HashMap::default();
        let mut env_redactor = Redactor::default();
        for (name, secret) in config.secrets.iter().filter(|(name, _)| wanted(name)) {
            let loaded = SecretSource::load(config, &config.at("/secrets").key(name), secret);
            let Some(source) = problems.ok_or_record(loaded) else { continue };
            if let SecretSource::Env(value) = &source {
                env_redactor.add_with_embedded(value.clone());
            }
            sources.insert(name.clone(), source);
        }
        let proxies = config.upstreams.values().filter_map(|upstream| proxy::rules(config.proxy_for(upstream)).ok());
        for credentials in proxies.filter_map(|rules| rules.credentials_in_requests()) {
            env_redactor.add(Arc::new(credentials));
        }
        Self { sources, env_redactor }
    }

    /// Keeps what the previous config's secrets of the same names had cached, where it is still valid: OAuth
    /// tokens, and the previous values of files. `old` is not changed, so the reload may still be refused.
    pub(crate) fn inherit(&mut self, old: &Self) {
        for (name, source) in &mut self.sources {
            if let Some(old_source) = old.sources.get(name) {
                source.inherit(old_source);
            }
        }
    }

    /// Renders a template for `caller`, and adds the secrets that it used to `redactor` and the OAuth tokens
    /// among them to `sent`.
    pub(crate) async fn render(
        &self,
        template: &Template,
        caller: &Caller,
        redactor: &mut Redactor,
        sent: &mut SentTokens,
    ) -> Result<String, MissingSecret> {
        let mut text = String::new();
        for part in &template.0 {
            match part {
                TemplatePart::Text(literal) => text += literal,
                TemplatePart::Env(name) => {
                    return Err(MissingSecret::Unavailable(format!("the environment variable {name} is not set")));
                }
                TemplatePart::Caller(path) => {
                    text += &caller.borrowed_text(path).ok_or_else(|| MissingSecret::no_caller_value(path))?;
                }
                TemplatePart::Secret(name) => {
                    let secret = self.value(name, caller, sent).await?;
                    text += secret.expose_secret();
                    redactor.add(secret);
                }
            }
        }
        Ok(text)
    }

    /// Renders one of the gateway's own credentials, which may refer only to `env` and `file` secrets.
    pub(crate) fn render_own(&self, template: &Template) -> Result<SecretString, MissingSecret> {
        let mut text = String::new();
        for part in &template.0 {
            match part {
                TemplatePart::Text(literal) => text += literal,
                TemplatePart::Secret(name) => text += self.source(name)?.stored_value()?.expose_secret(),
                TemplatePart::Env(name) | TemplatePart::Caller(name) => {
                    return Err(MissingSecret::Unavailable(format!("`{name}` has no value")));
                }
            }
        }
        Ok(text.into())
    }

    /// Hashes everything about `caller` that the template's value depends on, without reading any secret.
    pub(crate) fn hash_caller_inputs(&self, template: &Template, caller: &Caller, hasher: &mut Hasher) {
        for part in &template.0 {
            let caller_path = match part {
                TemplatePart::Caller(path) => path,
                TemplatePart::Secret(name) => match self.sources.get(name) {
                    Some(SecretSource::Dir(dir)) => &dir.caller_path,
                    Some(SecretSource::OAuth(tokens)) if tokens.grant_type() == GrantType::TokenExchange => {
                        // Two tokens of one caller may have different scopes, and so be shown different things.
                        hasher.field(caller.token.as_ref().map_or(caller.identity, |token| token.digest));
                        continue;
                    }
                    _ => continue,
                },
                TemplatePart::Text(_) | TemplatePart::Env(_) => continue,
            };
            hasher.field(caller.borrowed_text(caller_path).unwrap_or_default().as_bytes());
        }
    }

    /// A redactor for the secrets that all callers share, and for those that belong to `caller`.
    pub(crate) fn redactor(&self, caller: Option<&Caller>) -> Redactor {
        let mut redactor = self.env_redactor.clone();
        for source in self.sources.values() {
            match (source, caller) {
                (SecretSource::File(file), _) => file.add_to(&mut redactor),
                (SecretSource::Dir(dir), Some(caller)) => dir.add_to(&mut redactor, caller),
                (SecretSource::OAuth(tokens), _) => tokens.add_to(&mut redactor, caller),
                (SecretSource::Env(_), _) | (SecretSource::Dir(_), None) => {}
            }
        }
        redactor
    }

    async fn value(
        &self,
        name: &str,
        caller: &Caller,
        sent: &mut SentTokens,
    ) -> Result<Arc<SecretString>, MissingSecret> {
        match self.source(name)? {
            SecretSource::Dir(dir) => dir.value(caller),
            SecretSource::OAuth(tokens) => {
                let token = match tokens.fresh_token(caller) {
                    Some(token) => token,
                    // Boxed, to keep this rare case out of the size of every call's future.
                    None => Box::pin(tokens.renew(caller, self.render_own(tokens.client_secret()))).await?,
                };
                sent.add(token.standing);
                Ok(token.value)
            }
            stored => stored.stored_value(),
        }
    }

    fn source(&self, name: &str) -> Result<&SecretSource, MissingSecret> {
        self.sources
            .get(name)
            .ok_or_else(|| MissingSecret::Unavailable(format!("the secret `{name}` could not be read")))
    }
}
