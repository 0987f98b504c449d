//! Adds a server to a config, with an API key where one is wanted, and leaves the rest of its text as it is.

use std::path::Path;

use chrono::{DateTime, FixedOffset};
use serde_json::{Value, json};

use super::upstream::{NewUpstream, Variable};
use crate::auth::GeneratedApiKey;
use crate::config::auth::API_KEY_ISSUER;
use crate::config::{Config, Environment};
use crate::error::Error;
use crate::json::Object;
use crate::mcp::Revision;
use crate::offline::project::unknown_upstream;
use crate::policy::{Effect, Policies};
use crate::yaml::splice::{append, flow, scalar};
use crate::yaml::{Document, Problems};

pub(super) const DEFAULT_PORT: u16 = 8080;
const NEW_SETTINGS: &str = "\
strict: true
unlisted_tools: tool_error
audit: { file: audit.jsonl, claims: true }
";
const PROXY_SETTING: &str = "proxy: env # HTTP_PROXY, HTTPS_PROXY and NO_PROXY\n";
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];

/// Who may use the new server.
pub(crate) struct NewCallers {
    /// Default: a new role that is named after the server.
    pub role: Option<String>,
    /// Adds an API key also to a config whose callers all authenticate in other ways.
    pub wants_key: bool,
    pub key_expires: Option<DateTime<FixedOffset>>,
    /// The claims that the upstream's settings need. The key and the callers of the tests get them.
    pub claims: Object,
}

/// Whom a starter policy grants the server's reads.
#[derive(Clone)]
pub(super) struct Grant {
    pub role: String,
    /// Whether the role was made up for an API key.
    pub is_role_of_key: bool,
    pub claims: Object,
    /// The API key, if it is new.
    pub key: Option<String>,
    /// The subject of the API key, new or not.
    pub subject: Option<String>,
}

pub(crate) struct Scaffold {
    pub name: String,
    pub role: String,
    /// The issuers whose callers are granted the role's reads. It is empty if that is all of them.
    pub(super) issuers: Vec<String>,
    pub(super) claims: Object,
    pub key: Option<String>,
    pub(super) subject: Option<String>,
    /// Whether the config had the upstream already.
    pub was_configured: bool,
    /// The environment variables that a new upstream's entry refers to.
    pub variables: Vec<Variable>,
    pub config: Config,
}

impl Scaffold {
    /// The config at `path`, or a new one, with the server added unless it is there. Nothing is written.
    pub(crate) fn new(path: &Path, name: &str, server: &NewUpstream, callers: &NewCallers) -> Result<Self, Error> {
        let old =
            if path.try_exists()? { Document::read(path)? } else { Document::parse(path, new_config(DEFAULT_PORT))? };
        let configured = old.value()["upstreams"].get(name);
        let was_configured = configured.is_some();
        if configured.is_some_and(|entry| !server.agrees_with(entry)) {
            let advice = format!("to give it a starter policy as it is configured, run `toolgate init {name}`");
            return Err(format!("{} has an upstream `{name}` already; {advice}", path.display()).into());
        }
        if !was_configured && !server.is_given() {
            let unknown =
                load(old).map_or("the config has no such upstream".to_owned(), |it| unknown_upstream(&it, name));
            return Err(format!("{unknown}\nTo add one, give `--url URL`, or its command after `--`.").into());
        }

        let role = callers.role.clone().unwrap_or_else(|| format!("{name}-reader"));
        let mut text = old.text().to_owned();
        let mut key = None;
        if callers.wants_key || !has_only_other_credentials(&old.value()["auth"]) {
            let generated = callers.generate_key(name, &role);
            let with_key = append(&text, &["auth", "api_keys"], &format!("- {}", flow(&generated.entry)));
            // A configured upstream can do without a new key, where the config's style has no place for one.
            if callers.wants_key || !was_configured || extend(&old, with_key.clone()).is_some() {
                (text, key) = (with_key, Some(generated.key));
            }
        }
        let is_role_of_key = key.is_some() && callers.role.is_none();
        let subject = key.is_some().then(|| Self::agent_subject(name));
        let grant = Grant { role, is_role_of_key, claims: callers.claims.clone(), key, subject };
        Self::with_server(&old, text, name, server, grant)
    }

    /// Adds the server to `text`, which was made by appending to `old`, unless `old` has it.
    pub(super) fn with_server(
        old: &Document,
        mut text: String,
        name: &str,
        server: &NewUpstream,
        grant: Grant,
    ) -> Result<Self, Error> {
        let was_configured = old.value()["upstreams"].get(name).is_some();
        let variables = if was_configured { Vec::new() } else { server.variables()? };
        for variable in variables.iter().filter(|variable| variable.is_secret) {
            text = append(&text, &["secrets"], &variable.secret_entry(name));
        }
        for file in &server.secret_files {
            text = append(&text, &["secrets"], &file.secret_entry());
        }
        if !was_configured {
            let mut entry = server.entry(name, &variables)?;
            // At the top of a config that exists, the setting would reroute its other upstreams.
            if server.url.is_some() && has_proxy_variables() && old.value()["proxy"].is_null() {
                entry += &format!("  {PROXY_SETTING}");
            }
            text = append(&text, &["upstreams"], &entry);
        }

        let Some(new) = extend(old, text).filter(|new| new.value()["upstreams"].get(name).is_some()) else {
            let cause = "write `auth`, `api_keys`, `secrets` and `upstreams` as blocks, not in braces or brackets";
            return Err(format!("cannot add to {}: {cause}", old.path().display()).into());
        };
        let config = load(new)?;
        let Grant { role, is_role_of_key, claims, key, subject } = grant;
        let issuers = granted_issuers(&config, is_role_of_key);
        Ok(Self { name: name.to_owned(), role, issuers, claims, key, subject, was_configured, variables, config })
    }

    /// A starter policy beside the upstream's own would grant more than someone has reviewed. A file that applies to
    /// every upstream is not its own. Mistakes in the policy files are left for `check` to report.
    pub(crate) fn refuse_second_policy(&self) -> Result<(), String> {
        if !self.was_configured {
            return Ok(());
        }
        let policies = Policies::load(&self.config, &mut Problems::default());
        let policy = &policies.by_upstream[&self.name];
        let allows = policy.rules.iter().filter(|rule| rule.effect == Effect::Allow).map(|rule| &rule.source);
        let mut sources = allows.chain(policy.tool_entries.iter().map(|entry| &entry.source));
        match sources.find(|source| !source.applies_to_every_upstream()) {
            Some(own) => Err(format!("`{}` has a policy already, at {}", self.name, own.at().origin())),
            None => Ok(()),
        }
    }

    /// Adds `revision` to the upstream's entry. Returns false, and changes nothing, if the entry is not a block.
    pub(crate) fn set_revision(&mut self, revision: Revision) -> bool {
        let source = self.config.source();
        let line = format!("revision: {} # take this out once the server speaks 2026-07-28", scalar(revision.as_str()));
        let text = append(source.text(), &["upstreams", &self.name], &line);
        match self.extended(text).and_then(Result::ok) {
            Some(config) if config.upstreams[&self.name].revision() == Some(revision) => {
                self.config = config;
                true
            }
            _ => false,
        }
    }

    /// The config of `text`, which was made by appending to this one's. `None` if the appending has damaged it.
    pub(super) fn extended(&self, text: String) -> Option<Result<Config, Problems>> {
        let source = self.config.source();
        // The loaded document has its variables filled in, so the text is parsed again for the comparison.
        let old = Document::parse(source.path(), source.text().to_owned()).ok()?;
        extend(&old, text).map(load)
    }

    /// The subject of the API key that is made for an upstream.
    pub(super) fn agent_subject(upstream: &str) -> String {
        format!("{upstream}-agent")
    }
}

impl NewCallers {
    pub(super) fn generate_key(&self, upstream: &str, role: &str) -> GeneratedApiKey {
        let mut generated = GeneratedApiKey::new(&Scaffold::agent_subject(upstream), &[role.to_owned()], &[]);
        if !self.claims.is_empty() {
            generated.entry["claims"] = json!(self.claims);
        }
        if let Some(expires) = self.key_expires {
            generated.entry["expires"] = json!(expires.to_rfc3339());
        }
        generated
    }
}

pub(super) fn new_config(port: u16) -> String {
    format!("version: 1\nlisten: 127.0.0.1:{port}\n{NEW_SETTINGS}")
        + if has_proxy_variables() { PROXY_SETTING } else { "" }
}

fn has_proxy_variables() -> bool {
    PROXY_VARIABLES.into_iter().any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
}

/// Parses `text`, which was made by appending to `old`. `None` if the appending has damaged it.
pub(super) fn extend(old: &Document, text: String) -> Option<Document> {
    Document::parse(old.path(), text).ok().filter(|new| contains(new.value(), old.value()))
}

fn load(document: Document) -> Result<Config, Problems> {
    let mut problems = Problems::default();
    let config = Config::from_document(document, Environment::Optional, &mut problems);
    problems.or_fail(config)
}

/// Whether a config's `auth` takes tokens or certificates, and no API key. A key would be a new way in, past the
/// identity provider, to all that any upstream allows to `anyone`.
pub(super) fn has_only_other_credentials(auth: &Value) -> bool {
    let has = |key: &str| !auth[key].is_null() && auth[key] != json!([]);
    !has("api_keys") && ["jwt", "introspection", "client_certificates"].into_iter().any(has)
}

/// Where the role was made up for the new key, a role of the same name from elsewhere must not match. Otherwise it counts
/// from every issuer, and an allow has to list those if there are several providers.
fn granted_issuers(config: &Config, is_role_of_key: bool) -> Vec<String> {
    let auth = &config.auth;
    let providers = auth.providers();
    if is_role_of_key && (auth.client_certificates.is_some() || !providers.is_empty()) {
        return vec![API_KEY_ISSUER.to_owned()];
    }
    if providers.len() <= 1 {
        return Vec::new();
    }
    auth.accepted_issuers().into_iter().map(str::to_owned).collect()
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
