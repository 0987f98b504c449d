//! Turns the clients' variables, such as `${env:X}` and `${workspaceFolder}`, into text or into a config's `${env.X}`.

use std::path::Path;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;

use super::client::McpClient;
use super::file::ClientFile;
use crate::config::{Template, TemplatePart};
use crate::text::quoted;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([^}]*)\}").expect("a valid regex"));
static VARIABLE_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("^[A-Za-z_][A-Za-z0-9_]*$").expect("a valid regex"));

/// The variables of one server's entry.
pub(super) struct Variables<'a> {
    file: &'a ClientFile,
    /// The entry's `env`, once that has been read.
    pub own_env: IndexMap<String, Template>,
    /// The environment variables that the entry refers to.
    pub used: IndexMap<String, Declared>,
    pub notes: Vec<String>,
}

/// What the file says about a variable's value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Declared {
    Nothing,
    Password,
    /// The file itself lists the values that it can have.
    Choice,
}

/// Who fills in a `${NAME}` that the entry's own `env` defines.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OwnEnv {
    /// The command does, as a shell would, so the reference stays as it is.
    LeftToCommand,
    /// mcp-remote did, and is no longer run.
    FilledIn,
}

impl<'a> Variables<'a> {
    pub(super) fn new(file: &'a ClientFile) -> Self {
        Self { file, own_env: IndexMap::new(), used: IndexMap::new(), notes: Vec::new() }
    }

    pub(super) fn expand(&mut self, text: &str, own_env: OwnEnv) -> Result<Template, String> {
        let mut parts = Vec::new();
        let mut position = 0;
        for found in REFERENCE.find_iter(text) {
            let reference = &text[found.start() + 2..found.end() - 1];
            if let Some(resolved) = self.resolve(reference, own_env)? {
                parts.push(TemplatePart::Text(text[position..found.start()].to_owned()));
                parts.extend(resolved.0);
                position = found.end();
            }
        }
        parts.push(TemplatePart::Text(text[position..].to_owned()));
        Ok(Template(parts))
    }

    /// Like [`Self::expand`], and a `~` at the start is the home folder.
    pub(super) fn expand_path(&mut self, text: &str) -> Result<Template, String> {
        match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => self.expand(&format!("${{userHome}}{rest}"), OwnEnv::LeftToCommand),
            None => self.expand(text, OwnEnv::LeftToCommand),
        }
    }

    /// `None` for what is not the client's to fill in, such as `${1}` in a shell's script.
    fn resolve(&mut self, reference: &str, own_env: OwnEnv) -> Result<Option<Template>, String> {
        if let Some(text) = self.predefined(reference)? {
            return Ok(Some(literal(&text)));
        }
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, rest)| (name, Some(rest)));
        let variable = match name.split_once(':') {
            Some(("input", id)) => return self.input(id).map(Some),
            Some(("env", variable)) => variable,
            Some((kind @ ("command" | "config" | "workspaceFolder"), _)) => {
                return Err(format!("only the client can fill in its `${{{kind}:…}}`; write the value in its place"));
            }
            Some(_) => return Ok(None),
            None => {
                // Claude Code looks in its own environment before the command can.
                let client_comes_first = self.file.client == McpClient::ClaudeCode && value_of(name).is_some();
                if let Some(value) = self.own_env.get(name).filter(|_| !client_comes_first) {
                    return Ok((own_env == OwnEnv::FilledIn).then(|| value.clone()));
                }
                name
            }
        };
        if !VARIABLE_NAME.is_match(variable) {
            return Ok(None);
        }
        self.refer_to(variable, default, Declared::Nothing).map(Some)
    }

    fn predefined(&self, name: &str) -> Result<Option<String>, String> {
        let workspace = || {
            let advice = || format!("it uses `${{{name}}}`; say which folder that is with `--project FOLDER`");
            self.file.workspace.as_deref().ok_or_else(advice)
        };
        let path = match name {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" => workspace()?.to_owned(),
            "workspaceFolderBasename" => workspace()?.file_name().unwrap_or_default().into(),
            "userHome" => std::env::home_dir().ok_or("it uses the home folder, and HOME is not set")?,
            "pathSeparator" | "/" => Path::new("/").to_owned(),
            _ => return Ok(None),
        };
        Ok(Some(path.to_string_lossy().into_owned()))
    }

    /// VS Code keeps the answers to its questions to itself, so each has to come from a variable.
    fn input(&mut self, id: &str) -> Result<Template, String> {
        let variable = input_variable(id);
        let has_variable = |input: &&Value| input["id"].as_str().is_some_and(|id| input_variable(id) == variable);
        let inputs: Vec<_> = self.file.inputs.iter().filter(has_variable).collect();
        if inputs.len() > 1 {
            return Err(format!("several `inputs` would be read from {variable}; give them different ids"));
        }
        let input = inputs.first().copied().unwrap_or(&Value::Null);
        let default = input["default"].as_str().filter(|default| !default.is_empty());
        let (declared, default) = if input["password"] == true {
            (Declared::Password, None)
        } else if input["type"] == "pickString" {
            (Declared::Choice, default)
        } else {
            (Declared::Nothing, default)
        };
        self.notes.push(format!("the input {} is read from the environment variable {variable}", quoted(id)));
        self.refer_to(&variable, default, declared)
    }

    /// A config has no defaults, so the choice between the variable and its default is made now.
    fn refer_to(&mut self, variable: &str, default: Option<&str>, declared: Declared) -> Result<Template, String> {
        match default {
            Some(default) if default.contains("${") => {
                Err(format!("the default of {variable} holds another variable; keep one of the two"))
            }
            Some(default) if value_of(variable).is_none() => {
                self.notes.push(format!("{variable} is not set, so its default was taken for good"));
                Ok(literal(default))
            }
            _ => {
                self.used.insert(variable.to_owned(), declared);
                Ok(Template(vec![TemplatePart::Env(variable.to_owned())]))
            }
        }
    }
}

/// The prefix keeps an input such as `path` or `user` apart from the variable that every shell has.
fn input_variable(id: &str) -> String {
    format!("INPUT_{}", id.replace(|character: char| !character.is_ascii_alphanumeric(), "_").to_ascii_uppercase())
}

pub(super) fn literal(text: &str) -> Template {
    Template(vec![TemplatePart::Text(text.to_owned())])
}

/// As in a config, a variable that is empty counts as not set.
pub(super) fn value_of(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

/// The template's text with the values that its variables have now.
pub(super) fn fill(template: &Template) -> Result<String, String> {
    let text_of = |part: &TemplatePart| match part {
        TemplatePart::Text(text) => Ok(text.clone()),
        TemplatePart::Env(name) | TemplatePart::Secret(name) | TemplatePart::Caller(name) => {
            value_of(name).ok_or_else(|| format!("the environment variable {name} is not set, or is empty"))
        }
    };
    template.0.iter().map(text_of).collect()
}
