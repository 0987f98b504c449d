//! What a person has shown to get in. It is read again on every request, so a reload applies to open sessions.

use serde::{Deserialize, Serialize};

use super::person::Person;
use crate::caller::Caller;
use crate::clock::now_ms;
use crate::console::error::{ConsoleError, Result};
use crate::console::site::Site;
use crate::crypto::digest;
use crate::json::Object;

#[derive(Serialize, Deserialize)]
pub(in crate::console) enum Credential {
    Key {
        sha256: String,
    },
    /// An ID token that has been verified. `issuer` is its `iss`.
    IdToken {
        issuer: String,
        client_id: String,
        claims: Object,
    },
}

impl Credential {
    pub(in crate::console) fn of_key(key: &str) -> Self {
        Self::Key { sha256: const_hex::encode(digest::sha256(key.as_bytes())) }
    }

    /// Whose credential this is under the config in force.
    pub(in crate::console) fn person(&self, site: &Site) -> Result<Person> {
        let caller = match self {
            Self::Key { sha256 } => key_holder(site, sha256)?,
            Self::IdToken { issuer, client_id, claims } => token_holder(site, issuer, client_id, claims)?,
        };
        Ok(Person::new(site, caller))
    }
}

fn key_holder(site: &Site, sha256: &str) -> Result<Caller> {
    let Some(key) = site.settings().api_keys.iter().find(|key| key.sha256.eq_ignore_ascii_case(sha256)) else {
        return Err(ConsoleError::unauthenticated(
            "This is not a console key. An agent's key or token does not work here.",
        ));
    };
    let expires = key.expires.map(|time| time.0.timestamp_millis().try_into().unwrap_or(0));
    if expires.is_some_and(|expires| expires <= now_ms()) {
        return Err(ConsoleError::unauthenticated("This key has expired."));
    }
    // The identity is the one that the same subject has at an MCP endpoint.
    let provider = site.snapshot.config.auth.issuer_settings().find(|settings| settings.name == key.issuer());
    Ok(Caller {
        issuer: key.issuer().to_owned(),
        roles: key.roles.clone(),
        scopes: key.scopes.clone(),
        claims: key.claims.clone(),
        expires,
        ..Caller::new(provider.map_or(key.issuer(), |settings| settings.issuer), &key.subject)
    })
}

fn token_holder(site: &Site, issuer: &str, client_id: &str, claims: &Object) -> Result<Caller> {
    let login = site.settings().login.as_ref().filter(|login| login.client_id == client_id);
    if login.and_then(|login| login.provider(&site.snapshot.config.auth)).is_none_or(|it| it.issuer != issuer) {
        return Err(ConsoleError::unauthenticated("The console no longer uses the provider that you signed in with."));
    }
    let caller = site.snapshot.auth.read_caller(issuer, claims.clone()).map_err(|rejection| {
        tracing::warn!(?rejection, "an ID token does not say who has signed in to the console");
        ConsoleError::unauthenticated("The provider did not say who you are. The gateway's log has the cause.")
    })?;
    // An ID token's expiry bounds only the sign-in. The session has its own.
    Ok(Caller { expires: None, ..caller })
}
