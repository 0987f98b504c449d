//! The first files for a server: its place in the config, a policy that grants only reads, and tests.

use std::path::Path;

use serde_json::{Value, json};

use crate::auth::GeneratedApiKey;
use crate::catalog::pins::LockFile;
use crate::config::{Config, Environment};
use crate::error::Error;
use crate::json::Object;
use crate::text::{escape_invisible, truncate};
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
        let old = match path.try_exists()? {
            true => Document::read(path)?,
            false => Document::parse(path, NEW_CONFIG.to_owned())?,
        };
        if old.value["upstreams"].get(name).is_some() {
            return Err(format!("{} has an upstream `{name}` already", path.display()).into());
        }
        let role = format!("{name}-reader");
        let GeneratedApiKey { key, entry } =
            GeneratedApiKey::new(&format!("{name}-agent"), std::slice::from_ref(&role), &[]);
        let (upstream, secrets) = server.entries(name);
        let mut additions = vec![(&["auth", "api_keys"][..], format!("- {}", flow(&entry)))];
        additions.extend(secrets.into_iter().map(|secret| (&["secrets"][..], secret)));
        additions.push((&["upstreams"], upstream));

        let text = additions.iter().fold(old.text().to_owned(), |text, (path, entry)| append(&text, path, entry));
        let kept = |new: &Document| contains(&new.value, &old.value) && new.value["upstreams"].get(name).is_some();
        let Some(new) = Document::parse(path, text).ok().filter(kept) else {
            let cause = "write `auth`, `api_keys`, `secrets` and `upstreams` as blocks, not in braces or brackets";
            return Err(format!("cannot add to {}: {cause}", path.display()).into());
        };
        let mut problems = Problems::default();
        let config = Config::from_document(new, Environment::Optional, &mut problems);
        Ok(Self { name: name.to_owned(), role, key, config: problems.or_fail(config)? })
    }

    /// The server's hints are a proposal for a person to check. Nothing trusts them later.
    pub(crate) fn policy(&self, lock: &LockFile) -> String {
        let (name, role) = (scalar(&self.name), scalar(&self.role));
        let (reads, writes): (Vec<_>, Vec<_>) = nameable(lock).partition(|(_, definition)| is_read(definition));
        let issuers = if self.config.auth.jwt.is_empty() { "" } else { ", issuers: [api-key]" };
        let mut text = format!(
            "# What is not allowed here is refused. After each edit: toolgate check && toolgate test\nversion: 1\nupstream: {name}\n\n"
        );
        text += if reads.is_empty() {
            "# The server marks no tool as read-only, so nothing is granted yet.\n# rules:\n"
        } else {
            "rules:\n"
        };
        if !reads.is_empty() {
            text += &format!(
                "  # REVIEW: the server says that these only read. Take out what agents do not need.\n  - id: {}\n",
                scalar(&format!("{}-read", self.name))
            );
            text += &format!("    to: {{ roles: [{role}]{issuers} }}\n    allow:\n      tools:\n");
            text.extend(reads.iter().map(|(tool, _)| format!("        - {}\n", scalar(tool))));
        }
        if let Some((tool, _)) = writes.first() {
            text += &format!(
                "\n  # No write is granted. To grant one, start from this:\n  # - id: {}\n  #   to: {{ roles: [{role}]{issuers} }}\n  #   allow: {{ tools: [{}] }}\n",
                scalar(&format!("{}-write", self.name)),
                scalar(tool)
            );
        }
        text += "\n# A write needs an idempotency key, and runs at most once for each.\n";
        text += if reads.len() + writes.len() == 0 { "" } else { "tools:\n" };
        for (tool, definition) in reads.iter().chain(&writes) {
            let about =
                definition.get("description").and_then(Value::as_str).and_then(|text| text.trim().lines().next());
            let (effect, basis) = match definition.get("annotations").map(|hints| &hints["readOnlyHint"]) {
                Some(Value::Bool(true)) => ("read", "the server's hint"),
                Some(Value::Bool(false)) => ("write", "the server's hint"),
                _ => ("write", "no hint"),
            };
            text.extend(about.map(|about| format!("  # {}\n", escape_invisible(&truncate(about, 100)))));
            text += &format!("  {}: {{ effect: {effect} }} # REVIEW: {basis}\n", scalar(tool));
        }
        text + &format!(
            "\nrate_limits:\n  - {{ id: {}, tools: [\"*\"], calls: 600, per: 1m }}\n",
            scalar(&format!("{}-per-caller", self.name))
        )
    }

    /// Tests that hold whatever the tools' arguments are.
    pub(crate) fn tests(&self, lock: &LockFile) -> String {
        let test = |name: String, roles: &[&str], tool: &str, expect: &str| {
            let caller = flow(&json!({ "issuer": "api-key", "subject": "someone", "roles": roles }));
            format!(
                "\n  - name: {}\n    caller: {caller}\n    tool: {}\n    expect: {expect}\n",
                scalar(&name),
                scalar(tool)
            )
        };
        let mut text = format!("version: 1\nupstream: {}\ntests:", scalar(&self.name));
        let (reads, writes): (Vec<_>, Vec<_>) = nameable(lock).partition(|(_, definition)| is_read(definition));
        let takes_nothing = |definition: &Object| {
            let tool = crate::catalog::Tool::new(definition.clone());
            tool.is_some_and(|tool| tool.schema.is_ok_and(|schema| schema.validator.is_valid(&json!({}))))
        };
        let usable =
            |definition: &Object| crate::catalog::Tool::new(definition.clone()).is_some_and(|it| it.schema.is_ok());
        if let Some((tool, _)) = reads.iter().find(|(_, definition)| takes_nothing(definition)) {
            text += &test(format!("a reader may call {tool}"), &[&self.role], tool, "allow");
        } else if let Some((tool, _)) = reads.iter().find(|(_, definition)| usable(definition)) {
            text += &test(
                format!("a reader may call {tool}, but not without arguments"),
                &[&self.role],
                tool,
                "VALIDATION_ERROR",
            );
        }
        text.extend(
            reads
                .first()
                .map(|(tool, _)| test(format!("a caller without the role cannot call {tool}"), &[], tool, "FORBIDDEN")),
        );
        text.extend(
            writes
                .iter()
                .map(|(tool, _)| test(format!("a reader cannot call {tool}"), &[&self.role], tool, "FORBIDDEN")),
        );
        if reads.len() + writes.len() == 0 { text + " []\n" } else { text }
    }
}

impl NewUpstream {
    /// The upstream's entry, and one for each secret that it uses.
    fn entries(&self, name: &str) -> (String, Vec<String>) {
        let mut secrets = Vec::new();
        let mut secret = |variable: &str| {
            let secret = format!("{name}_{}", variable.to_lowercase());
            secrets.push(format!("{}: {}", scalar(&secret), flow(&json!({ "env": variable }))));
            format!("${{secrets.{secret}}}")
        };
        let mut upstream = match &self.url {
            Some(url) => format!("{}:\n  url: {}\n", scalar(name), flow(&json!(url))),
            None => format!("{}:\n  command: {}\n", scalar(name), flow(&json!(self.command))),
        };
        if let Some(variable) = &self.token_env {
            upstream +=
                &format!("  headers:\n    Authorization: {}\n", scalar(&format!("Bearer {}", secret(variable))));
        }
        upstream += if self.env.is_empty() { "" } else { "  env:\n" };
        upstream.extend(
            self.env.iter().map(|variable| format!("    {}: {}\n", scalar(variable), scalar(&secret(variable)))),
        );
        (upstream, secrets)
    }
}

/// A `*` in a tool's name would make a rule that names it a pattern.
fn nameable(lock: &LockFile) -> impl Iterator<Item = (&str, &Object)> {
    lock.definitions().filter(|(name, _)| !name.contains('*') && escape_invisible(name) == *name && name.len() <= 256)
}

fn is_read(definition: &Object) -> bool {
    definition.get("annotations").is_some_and(|hints| hints["readOnlyHint"] == true)
}

fn contains(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| contains(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => new.starts_with(old),
        _ => new == old || old.is_null(),
    }
}
