//! `toolgate.yaml` into checked types. Nothing here opens a socket or reads a secret.

mod address;
pub(crate) mod auth;
mod checker;
mod environment;
pub(crate) mod gateway;
pub(crate) mod secret;
pub(crate) mod store;
mod template;
pub(crate) mod upstream;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::address::{address, http_url, provider_url};
use self::checker::Checker;
pub(crate) use self::environment::Environment;
pub(crate) use self::template::{Part, Template};
use crate::yaml::{Document, Location, Problem, Problems, Shape, Version};

/// The configuration of a toolgate gateway.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "toolgate config")]
pub(crate) struct File {
    #[expect(dead_code, reason = "there is one version so far")]
    version: Version,
    /// The address to serve on. Default: 127.0.0.1:8080.
    pub listen: Option<String>,
    /// What clients type. Required unless `listen` is on loopback.
    pub public_url: Option<String>,
    /// Browser origins that may call, besides that of `public_url`.
    #[serde(default)]
    pub allowed_origins: Vec<String>,
    pub tls: Option<gateway::Tls>,
    pub admin: Option<gateway::Admin>,
    /// A folder of policy files, or one file. Default: policies.
    pub policies: Option<PathBuf>,
    #[serde(default)]
    pub store: store::Store,
    #[serde(default)]
    pub audit: gateway::Audit,
    /// Seals MCP session ids and request state. Default: a key kept in the store.
    pub seal_key: Option<Template>,
    #[serde(default)]
    pub shutdown: gateway::Shutdown,
    #[serde(default)]
    pub limits: gateway::Limits,
    pub auth: auth::Auth,
    #[serde(default)]
    pub secrets: BTreeMap<String, secret::Secret>,
    /// The servers to guard. Each is served at /mcp/NAME.
    pub upstreams: IndexMap<String, upstream::Upstream>,
}

pub(crate) struct Config {
    file: File,
    document: Document,
    /// Pointers to the strings whose `${env.X}` was left as it is.
    unfilled: Vec<String>,
}

impl Deref for Config {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Config {
    /// Gives a config whenever its shape is right, so that its policies can be checked in the same
    /// run. It is fit for use only if no error was noted.
    pub(crate) fn load(path: &Path, environment: Environment, problems: &mut Problems) -> Option<Self> {
        Self::from_document(problems.note(Document::read(path))?, environment, problems)
    }

    pub(crate) fn from_document(
        mut document: Document,
        environment: Environment,
        problems: &mut Problems,
    ) -> Option<Self> {
        let unfilled = environment::fill(&mut document, environment, problems);
        let mut usable = true;
        for (pointer, problem) in Shape::of::<File>().check(&document) {
            let required = document.value.pointer(&pointer).is_none();
            if !unfilled.contains(&pointer) {
                problems.push(problem);
            }
            usable &= !required && environment::remove(&mut document.value, &pointer);
        }
        let file = match File::deserialize(&document.value) {
            Ok(file) if usable => file,
            Err(error) if problems.errors() == 0 => {
                return problems.note(Err(document.at("").error(error.to_string())));
            }
            _ => return None,
        };
        let config = Self { file, document, unfilled };
        let mut checker = Checker { config: &config, problems };
        gateway::check(&mut checker);
        auth::check(&mut checker);
        secret::check(&mut checker);
        store::check(&mut checker);
        upstream::check(&mut checker);
        Some(config)
    }

    pub(crate) fn at(&self, pointer: &str) -> Location<'_> {
        self.document.at(pointer)
    }

    pub(crate) fn source(&self) -> &Document {
        &self.document
    }

    /// A path from the file, which is relative to the file.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.document.path().parent().unwrap_or(Path::new("")).join(path)
    }

    pub(crate) fn policy_path(&self) -> PathBuf {
        self.path(self.policies.as_deref().unwrap_or(Path::new("policies")))
    }

    pub(crate) fn listen_address(&self) -> Result<SocketAddr, String> {
        address(self.listen.as_deref().unwrap_or("127.0.0.1:8080"))
    }

    /// Notes each variable that is not set and that the settings under `pointers` need.
    pub(crate) fn require_filled(&self, pointers: &[&str], problems: &mut Problems) {
        let is_under =
            |pointer: &&String| pointers.iter().any(|parent| format!("{pointer}/").starts_with(&format!("{parent}/")));
        for pointer in self.unfilled.iter().filter(is_under) {
            problems.push(self.at(pointer).error("this needs an environment variable that is not set"));
        }
    }

    /// Whether a template's value differs from caller to caller.
    pub(crate) fn is_personal(&self, template: &Template) -> bool {
        template.reads_caller()
            || template.secrets().filter_map(|name| self.secrets.get(name)).any(secret::Secret::is_personal)
    }

    /// The error for the first secret in `template` that the config does not define.
    pub(crate) fn unknown_secret(&self, at: &Location, template: &Template) -> Option<Problem> {
        let name = template.secrets().find(|name| !self.secrets.contains_key(*name))?;
        Some(at.error(format!("no secret is named `{name}`")).suggest(name, self.secrets.keys().map(String::as_str)))
    }
}
