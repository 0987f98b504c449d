//! Adds a server to a config, with an API key where one is wanted, and leaves the rest of its text as it is.

use std::path::Path;

use chrono::{DateTime, FixedOffset};
use serde_json::{Value, json};

use crate::auth::GeneratedApiKey;
use crate::config::auth::{API_KEY_ISSUER, CERTIFICATE_ISSUER};
use crate::config::{Config, Environment};
use crate::error::Error;
use crate::yaml::splice::{append, flow, scalar};
use crate::yaml::{Document, Problems};

const NEW_CONFIG: &str =
    "version: 1\nlisten: 127.0.0.1:8080\nstrict: true\naudit: { file: audit.jsonl, claims: true }\n";

pub(crate) struct NewUpstream {
    pub url: Option<String>,
    pub command: Vec<String>,
    /// The variable that holds its bearer token.
    pub token_env: Option<String>,
    /// Variables that its command needs.
    pub env: Vec<String>,
}

/// Who may use the new server.
pub(crate) struct NewCallers {
    /// Default: a new role that is named after the server.
    pub role: Option<String>,
    /// Adds an API key also to a config whose callers all authenticate in other ways.
    pub wants_key: bool,
    pub key_expires: Option<DateTime<FixedOffset>>,
}

pub(crate) struct Scaffold {
    pub name: String,
    pub role: String,
    /// The issuers whose callers are granted the role's reads. It is empty if that is all of them.
    pub(super) issuers: Vec<String>,
    pub key: Option<String>,
    pub config: Config,
}

impl Scaffold {
    /// The config at `path`, or a new one, with the server added. Nothing is written.
    pub(crate) fn new(path: &Path, name: &str, server: &NewUpstream, callers: &NewCallers) -> Result<Self, Error> {
        let old =
            if path.try_exists()? { Document::read(path)? } else { Document::parse(path, NEW_CONFIG.to_owned())? };
        if old.value["upstreams"].get(name).is_some() {
            return Err(format!("{} has an upstream `{name}` already", path.display()).into());
        }
        let role = callers.role.clone().unwrap_or_else(|| format!("{name}-reader"));
        let mut text = old.text().to_owned();
        let mut key = None;
        if callers.wants_key || !has_only_other_credentials(&old.value["auth"]) {
            let mut generated = GeneratedApiKey::new(&format!("{name}-agent"), std::slice::from_ref(&role), &[]);
            if let Some(expires) = callers.key_expires {
                generated.entry["expires"] = json!(expires.to_rfc3339());
            }
            text = append(&text, &["auth", "api_keys"], &format!("- {}", flow(&generated.entry)));
            key = Some(generated.key);
        }
        for variable in server.token_env.iter().chain(&server.env) {
            let secret = format!("{}: {}", scalar(&secret_name(name, variable)), flow(&json!({ "env": variable })));
            text = append(&text, &["secrets"], &secret);
        }
        text = append(&text, &["upstreams"], &server.entry(name));

        let is_intact = |new: &Document| contains(&new.value, &old.value) && new.value["upstreams"].get(name).is_some();
        let Some(new) = Document::parse(path, text).ok().filter(is_intact) else {
            let cause = "write `auth`, `api_keys`, `secrets` and `upstreams` as blocks, not in braces or brackets";
            return Err(format!("cannot add to {}: {cause}", path.display()).into());
        };
        let mut problems = Problems::default();
        let config = Config::from_document(new, Environment::Optional, &mut problems);
        let config = problems.or_fail(config)?;
        let issuers = granted_issuers(&config, key.is_some() && callers.role.is_none());
        Ok(Self { name: name.to_owned(), role, issuers, key, config })
    }
}

/// Whether a config's `auth` takes tokens or certificates, and no API key. A key would be a new way in, past the
/// identity provider, to all that any upstream allows to `anyone`.
fn has_only_other_credentials(auth: &Value) -> bool {
    let has = |key: &str| !auth[key].is_null() && auth[key] != json!([]);
    !has("api_keys") && ["jwt", "introspection", "client_certificates"].into_iter().any(has)
}

/// Where the role was made up for the new key, a role of the same name from elsewhere must not match. Otherwise it counts
/// from every issuer, and an allow has to list those if there are several providers.
fn granted_issuers(config: &Config, is_role_of_key: bool) -> Vec<String> {
    let auth = &config.auth;
    let mut issuers = auth.providers();
    let has_certificates = auth.client_certificates.is_some();
    if is_role_of_key && (has_certificates || !issuers.is_empty()) {
        return vec![API_KEY_ISSUER.to_owned()];
    }
    if issuers.len() <= 1 {
        return Vec::new();
    }
    issuers.extend((!auth.api_keys.is_empty()).then_some(API_KEY_ISSUER));
    issuers.extend(has_certificates.then_some(CERTIFICATE_ISSUER));
    issuers.into_iter().map(str::to_owned).collect()
}

impl NewUpstream {
    /// The upstream's entry in the config.
    fn entry(&self, name: &str) -> String {
        let reference = |variable: &str| format!("${{secrets.{}}}", secret_name(name, variable));
        let mut entry = match &self.url {
            Some(url) => format!("{}:\n  url: {}\n", scalar(name), flow(&json!(url))),
            None => format!("{}:\n  command: {}\n", scalar(name), flow(&json!(self.command))),
        };
        if let Some(variable) = &self.token_env {
            let authorization = scalar(&format!("Bearer {}", reference(variable)));
            entry += &format!("  headers:\n    Authorization: {authorization}\n");
        }
        if !self.env.is_empty() {
            entry += "  env:\n";
        }
        for variable in &self.env {
            entry += &format!("    {}: {}\n", scalar(variable), scalar(&reference(variable)));
        }
        entry
    }
}

fn secret_name(upstream: &str, variable: &str) -> String {
    format!("{upstream}_{}", variable.to_lowercase())
}

/// Whether `new` has all that `old` has, with additions only.
fn contains(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| contains(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => new.starts_with(old),
        _ => new == old || old.is_null(),
    }
}
