//! The authenticated caller of a request.

use std::borrow::Cow;

use secrecy::SecretString;
use serde_json::{Map, Value, json};

use crate::crypto::digest::{self, Digest};

#[derive(Debug)]
pub(crate) struct Caller {
    /// The issuer as policies name it.
    pub issuer: String,
    pub subject: String,
    /// The subject of the person who is responsible for this API key. They cannot approve its calls.
    pub owner: Option<String>,
    pub roles: Vec<String>,
    /// The provider withheld the roles, or sent them in a form that cannot be read. The caller may have any role.
    pub roles_in_doubt: bool,
    pub scopes: Vec<String>,
    pub claims: Map<String, Value>,
    /// A digest of the issuer's own identifier and the subject. Sessions, write records and counters
    /// are keyed by it, so it stays the same when the token is renewed or the issuer is renamed.
    pub identity: Digest,
    /// The identity that an earlier version gave this credential, where that differs. Write records may be under it.
    pub former_identity: Option<Digest>,
    /// When the credential expires, in Unix milliseconds.
    pub expires: Option<u64>,
    /// The identity provider's token. Only a token exchange reads it.
    pub token: Option<BearerToken>,
}

#[derive(Debug)]
pub(crate) struct BearerToken {
    pub text: SecretString,
    /// The SHA-256 of `text`, which is the token's key in caches.
    pub digest: Digest,
}

impl Caller {
    pub(crate) fn new(issuer_id: &str, subject: &str) -> Self {
        Self {
            issuer: issuer_id.to_owned(),
            subject: subject.to_owned(),
            owner: None,
            roles: Vec::new(),
            roles_in_doubt: false,
            scopes: Vec::new(),
            claims: Map::new(),
            identity: digest::of_fields([issuer_id, subject]),
            former_identity: None,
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
        self.borrowed_text(path).map(Cow::into_owned)
    }

    /// Like [`Self::text`], but does not copy a value that is already a string.
    pub(crate) fn borrowed_text(&self, path: &str) -> Option<Cow<'_, str>> {
        let text: Cow<'_, str> = match path {
            "issuer" => Cow::Borrowed(&self.issuer),
            "subject" => Cow::Borrowed(&self.subject),
            "roles" => Cow::Owned(self.roles.join(",")),
            "scopes" => Cow::Owned(self.scopes.join(",")),
            _ => claim_text(self.claim(path.strip_prefix("claims.")?)?)?,
        };
        (!text.is_empty()).then_some(text)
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

/// The names of the claims that a token says it has left out. OpenID Connect lists them in `_claim_names`. Entra uses that
/// for a user with too many groups, or `hasgroups` where the token must fit in a URL.
pub(crate) fn withheld_claims(claims: &Map<String, Value>) -> impl Iterator<Item = &str> {
    let elsewhere = claims.get("_claim_names").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    let has_groups = claims.get("hasgroups").is_some_and(|flag| *flag == true || *flag == "true");
    elsewhere.map(String::as_str).chain(has_groups.then_some("groups"))
}

fn claim_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        Value::Array(items) => Some(items.iter().map(claim_text).collect::<Option<Vec<_>>>()?.join(",").into()),
        Value::Null | Value::Object(_) => None,
    }
}
