//! The authenticated caller of a request.

use secrecy::SecretString;
use serde_json::{Map, Value, json};

use crate::crypto::digest::{self, Digest};

#[derive(Debug)]
pub(crate) struct Caller {
    /// The issuer as policies name it.
    pub issuer: String,
    pub subject: String,
    pub roles: Vec<String>,
    pub scopes: Vec<String>,
    pub claims: Map<String, Value>,
    /// A digest of the issuer's own identifier and the subject. Sessions, write records and counters
    /// are keyed by it, so it stays the same when the token is renewed or the issuer is renamed.
    pub identity: Digest,
    /// When the credential expires, in Unix milliseconds.
    pub expires: Option<u64>,
    /// The identity provider's token. Only a token exchange reads it.
    pub token: Option<SecretString>,
}

impl Caller {
    pub(crate) fn new(issuer_id: &str, subject: &str) -> Self {
        Self {
            issuer: issuer_id.to_owned(),
            subject: subject.to_owned(),
            roles: Vec::new(),
            scopes: Vec::new(),
            claims: Map::new(),
            identity: digest::of_fields([issuer_id, subject]),
            expires: None,
            token: None,
        }
    }

    pub(crate) const FIELDS: [&str; 5] = ["issuer", "subject", "roles", "scopes", "claims"];

    /// One of [`Self::FIELDS`], as conditions and templates see it.
    pub(crate) fn field(&self, name: &str) -> Option<Value> {
        Some(match name {
            "issuer" => json!(self.issuer),
            "subject" => json!(self.subject),
            "roles" => json!(self.roles),
            "scopes" => json!(self.scopes),
            "claims" => self.claims.clone().into(),
            _ => return None,
        })
    }

    /// The value at a dotted path such as `claims.tenant`, as text. A list is joined by commas.
    pub(crate) fn text(&self, path: &str) -> Option<String> {
        let text = match path.strip_prefix("claims.") {
            Some(claim) => scalar_text(self.claim(claim)?),
            None => scalar_text(&self.field(path)?),
        };
        text.filter(|text| !text.is_empty())
    }

    /// The claim at a dotted path. A claim whose own name contains dots, as Auth0's do, takes
    /// precedence over a nested claim.
    pub(crate) fn claim(&self, path: &str) -> Option<&Value> {
        let nested = || {
            let (first, rest) = path.split_once('.')?;
            rest.split('.').try_fold(self.claims.get(first)?, |value, key| value.get(key))
        };
        self.claims.get(path).or_else(nested).filter(|value| !value.is_null())
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Array(items) => Some(items.iter().map(scalar_text).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Null | Value::Object(_) => None,
    }
}
