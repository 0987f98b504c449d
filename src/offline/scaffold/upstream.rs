//! A server as the command line or a client's file describes it, and the entries that it needs in a config.

use std::str::FromStr;

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::credential_hints::looks_like_credential;
use super::settings::{Setting, SplitUrl, command_settings, template, variables_in};
use crate::config::sandbox::SandboxSettings;
use crate::config::{Template, TemplatePart};
use crate::yaml::splice::{flow, scalar};

/// Beside the config. It holds the credentials that were taken out of a client's file.
pub(crate) const SECRETS_FOLDER: &str = "secrets";

#[derive(Default)]
pub(crate) struct NewUpstream {
    pub url: Option<String>,
    pub headers: Vec<Header>,
    /// The variable that holds its bearer token.
    pub token_env: Option<String>,
    pub command: Vec<String>,
    pub cwd: Option<String>,
    pub sandbox: Option<SandboxSettings>,
    /// Variables that its command needs.
    pub env: Vec<String>,
    /// Variables that are secrets whatever they look like. A command gets them too.
    pub secret_env: Vec<String>,
    /// Variables of its command that have a value of their own.
    pub env_values: Vec<(String, Template)>,
    /// Like `secret_env`, but they count only where a setting refers to them.
    pub secret_variables: Vec<String>,
    /// The secrets that its settings refer to, other than variables.
    pub secret_files: Vec<SecretFile>,
}

/// A secret that is kept in [`SECRETS_FOLDER`], in a file of the same name.
pub(crate) struct SecretFile {
    pub name: String,
    pub value: String,
}

#[derive(Clone)]
pub(crate) struct Header {
    pub(super) name: String,
    pub(super) value: Template,
}

/// An environment variable that the upstream's entry refers to.
pub(crate) struct Variable {
    pub name: String,
    pub is_secret: bool,
}

impl FromStr for Header {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once(':').ok_or("it must be \"Name: value\"")?;
        Ok(Self { name: name.trim().to_owned(), value: Template::parse(value.trim())? })
    }
}

impl NewUpstream {
    /// Whether the command line says where the server is.
    pub(super) fn is_given(&self) -> bool {
        self.url.is_some() || !self.command.is_empty()
    }

    /// Whether the command line says nothing but what the upstream's entry in the config says already.
    pub(super) fn agrees_with(&self, entry: &Value) -> bool {
        let has_no_settings = self.headers.is_empty()
            && self.token_env.is_none()
            && self.cwd.is_none()
            && self.env.is_empty()
            && self.secret_env.is_empty();
        has_no_settings
            && self.url.as_ref().is_none_or(|url| entry["url"] == *url)
            && (self.command.is_empty() || entry["command"] == json!(self.command))
    }

    /// Every variable that the entry refers to. One is a secret if it looks like a credential, or is declared to be one.
    pub(super) fn variables(&self) -> Result<Vec<Variable>, String> {
        let settings = self.settings()?;
        let mut names: IndexSet<_> = self.token_env.iter().chain(&self.env).collect();
        names.extend(settings.iter().flat_map(Setting::variables));
        if self.url.is_some()
            && let Some(unused) = self.secret_env.iter().find(|name| !names.contains(name))
        {
            return Err(format!("no header uses {unused}; add one, such as --header 'X-Api-Key: ${{env.{unused}}}'"));
        }
        names.extend(&self.secret_env);
        let variable = |name: &String| {
            let value = std::env::var(name).ok().filter(|value| !value.is_empty());
            let value = value.ok_or_else(|| format!("the environment variable {name} is not set, or is empty"))?;
            let mut declared = self.token_env.iter().chain(&self.secret_env).chain(&self.secret_variables);
            let is_secret = declared.any(|secret| secret == name)
                || looks_like_credential(name, &value)
                || settings.iter().any(|setting| setting.takes_as_credential(name, &value));
            Ok(Variable { name: name.clone(), is_secret })
        };
        names.into_iter().map(variable).collect()
    }

    /// Where a value looks like a credential, and would be written into the config as it is.
    pub(crate) fn places_of_literal_credentials(&self) -> Result<Vec<String>, String> {
        let exposed = self.settings()?.into_iter().filter(Setting::has_literal_credential);
        Ok(exposed.map(|setting| setting.place).collect())
    }

    /// The names of the variables, headers and query parameters whose values are written into the config as they are.
    pub(crate) fn plain_settings(&self) -> Result<Vec<String>, String> {
        // The settings start with the URL itself, or with the words of the command.
        let named = self.settings()?.into_iter().skip(self.command.len().max(1));
        Ok(named.filter(|setting| setting.value.literal().is_some()).map(|setting| setting.name).collect())
    }

    fn settings(&self) -> Result<Vec<Setting>, String> {
        let Some(url) = &self.url else {
            let values = self.env_values.iter().cloned();
            let values = values.map(|(name, value)| Setting { place: format!("the variable {name}"), name, value });
            return Ok(command_settings(&self.command)?.into_iter().chain(values).collect());
        };
        let headers = self.headers.iter().cloned();
        let headers =
            headers.map(|Header { name, value }| Setting { place: format!("the header `{name}`"), name, value });
        Ok(SplitUrl::parse(url)?.settings.into_iter().chain(headers).collect())
    }

    /// The upstream's entry in the config.
    pub(super) fn entry(&self, name: &str, variables: &[Variable]) -> Result<String, String> {
        let write = |template: Template| scalar(&with_secrets(template, name, variables).source());
        let mut entry = format!("{}:\n", scalar(name));
        let maps = match &self.url {
            Some(url) => {
                let SplitUrl { url, query, .. } = SplitUrl::parse(url)?;
                refuse_secret_in_url(&url, variables)?;
                entry += &format!("  url: {}\n", write(url));
                vec![("query", query), ("headers", self.header_templates()?)]
            }
            None => {
                let arguments = self.command.iter().map(|argument| template(argument).map(write));
                entry += &format!("  command: [{}]\n", arguments.collect::<Result<Vec<_>, _>>()?.join(", "));
                let names: IndexSet<_> = self.env.iter().chain(&self.secret_env).collect();
                let passed_on = |name: &String| (name.clone(), Template(vec![TemplatePart::Env(name.clone())]));
                vec![("env", names.into_iter().map(passed_on).chain(self.env_values.iter().cloned()).collect())]
            }
        };
        if let Some(cwd) = &self.cwd {
            entry += &format!("  cwd: {}\n", flow(&json!(cwd)));
        }
        if let Some(sandbox) = &self.sandbox {
            entry +=
                &format!("  sandbox: {}\n", flow(&serde_json::to_value(sandbox).map_err(|error| error.to_string())?));
        }
        for (key, templates) in maps.into_iter().filter(|(_, templates)| !templates.is_empty()) {
            entry += &format!("  {key}:\n");
            for (key, template) in templates {
                entry += &format!("    {}: {}\n", scalar(&key), write(template));
            }
        }
        Ok(entry)
    }

    fn header_templates(&self) -> Result<Vec<(String, Template)>, String> {
        let bearer = |variable: &String| {
            let parts = vec![TemplatePart::Text("Bearer ".to_owned()), TemplatePart::Env(variable.clone())];
            ("Authorization".to_owned(), Template(parts))
        };
        let mut templates: Vec<_> = self.token_env.iter().map(bearer).collect();
        for Header { name, value } in &self.headers {
            if templates.iter().any(|(known, _)| known.eq_ignore_ascii_case(name)) {
                return Err(format!("the header `{name}` is given twice"));
            }
            templates.push((name.clone(), value.clone()));
        }
        Ok(templates)
    }
}

impl SecretFile {
    /// From the config's folder.
    pub(crate) fn path(&self) -> String {
        format!("{SECRETS_FOLDER}/{}", self.name)
    }

    /// The file's entry under the config's `secrets`.
    pub(super) fn secret_entry(&self) -> String {
        format!("{}: {}", scalar(&self.name), flow(&json!({ "file": self.path() })))
    }
}

impl Variable {
    /// The variable's entry under the config's `secrets`.
    pub(super) fn secret_entry(&self, upstream: &str) -> String {
        format!("{}: {}", scalar(&secret_name(upstream, &self.name)), flow(&json!({ "env": self.name })))
    }
}

fn refuse_secret_in_url(url: &Template, variables: &[Variable]) -> Result<(), String> {
    let is_secret = |name: &&String| variables.iter().any(|variable| variable.is_secret && variable.name == **name);
    let Some(name) = variables_in(url).find(is_secret) else { return Ok(()) };
    Err(format!(
        "{name} is taken for a secret, and a URL can hold one only as the value of a query parameter\n\
         Send it there or in a --header. If the server takes it nowhere else, write the upstream into the config with \
         `${{env.{name}}}` in its `url`, which is not redacted, and run `toolgate init` with only the upstream's name."
    ))
}

/// Refers to the variables that are secrets by way of their entries under `secrets`.
fn with_secrets(mut template: Template, upstream: &str, variables: &[Variable]) -> Template {
    for part in &mut template.0 {
        if let TemplatePart::Env(name) = part
            && variables.iter().any(|variable| variable.is_secret && variable.name == *name)
        {
            *part = TemplatePart::Secret(secret_name(upstream, name));
        }
    }
    template
}

/// Variables that differ only in case, as those for a proxy often do, get different names.
fn secret_name(upstream: &str, variable: &str) -> String {
    let lower_case = variable.to_lowercase();
    let has_twin = lower_case != variable && std::env::var_os(&lower_case).is_some();
    format!("{upstream}_{}", if has_twin { variable } else { &lower_case })
}
