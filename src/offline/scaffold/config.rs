//! Adds a server and an API key to a config, and leaves the rest of its text as it is.

use std::path::Path;

use serde_json::{Value, json};

use crate::auth::GeneratedApiKey;
use crate::config::{Config, Environment};
use crate::error::Error;
use crate::yaml::splice::{append, flow, scalar};
use crate::yaml::{Document, Problems};

const NEW_CONFIG: &str = "version: 1\nlisten: 127.0.0.1:8080\naudit: { file: audit.jsonl, claims: true }\n";

pub(crate) struct NewUpstream {
    pub url: Option<String>,
    pub command: Vec<String>,
    /// The variable that holds its bearer token.
    pub token_env: Option<String>,
    /// Variables that its command needs.
    pub env: Vec<String>,
}

pub(crate) struct Scaffold {
    pub name: String,
    pub role: String,
    pub key: String,
    pub config: Config,
}

impl Scaffold {
    /// The config at `path`, or a new one, with the server and an API key added. Nothing is written.
    pub(crate) fn new(path: &Path, name: &str, server: &NewUpstream) -> Result<Self, Error> {
        let old =
            if path.try_exists()? { Document::read(path)? } else { Document::parse(path, NEW_CONFIG.to_owned())? };
        if old.value["upstreams"].get(name).is_some() {
            return Err(format!("{} has an upstream `{name}` already", path.display()).into());
        }
        let role = format!("{name}-reader");
        let GeneratedApiKey { key, entry } =
            GeneratedApiKey::new(&format!("{name}-agent"), std::slice::from_ref(&role), &[]);

        let mut text = append(old.text(), &["auth", "api_keys"], &format!("- {}", flow(&entry)));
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
        Ok(Self { name: name.to_owned(), role, key, config: problems.or_fail(config)? })
    }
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
