//! API keys. The config holds only their hashes.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::config::auth::{API_KEY_ISSUER, ApiKey};
use crate::crypto::digest::{self, Digest};
use crate::crypto::random;

/// Starts every key that `toolgate api-key` makes, so that secret scanners can recognize a leaked one.
pub(super) const API_KEY_PREFIX: &str = "tg_";

/// A generated API key, and the config entry that holds its hash.
pub(crate) struct GeneratedApiKey {
    pub key: String,
    pub entry: Value,
}

impl GeneratedApiKey {
    pub(crate) fn new(subject: &str, roles: &[String], scopes: &[String]) -> Self {
        Self::with_prefix(API_KEY_PREFIX, subject, roles, scopes)
    }

    /// A key for `console.api_keys`. Its prefix tells people which kind it is.
    pub(crate) fn for_console(subject: &str, roles: &[String], scopes: &[String]) -> Self {
        Self::with_prefix(&format!("{API_KEY_PREFIX}console_"), subject, roles, scopes)
    }

    fn with_prefix(prefix: &str, subject: &str, roles: &[String], scopes: &[String]) -> Self {
        let key = format!("{prefix}{}", random::hex::<24>());
        let mut entry = json!({ "subject": subject, "sha256": const_hex::encode(digest::sha256(key.as_bytes())) });
        if !roles.is_empty() {
            entry["roles"] = roles.into();
        }
        if !scopes.is_empty() {
            entry["scopes"] = scopes.into();
        }
        Self { key, entry }
    }
}

/// The caller of each key, by the key's SHA-256.
pub(super) fn callers_by_digest(keys: &[ApiKey]) -> HashMap<Digest, Arc<Caller>> {
    let mut callers = HashMap::default();
    for key in keys {
        // The config's own checks report a malformed hash.
        let Ok(digest) = const_hex::decode_to_array(&key.sha256) else { continue };
        callers.insert(digest, Arc::new(caller_of_key(key)));
    }
    callers
}

pub(crate) fn caller_of_key(key: &ApiKey) -> Caller {
    Caller {
        owner: key.owner.clone(),
        roles: key.roles.clone(),
        scopes: key.scopes.clone(),
        claims: key.claims.clone(),
        expires: key.expires.map(|time| time.0.timestamp_millis().try_into().unwrap_or(0)),
        ..Caller::new(API_KEY_ISSUER, &key.subject)
    }
}
