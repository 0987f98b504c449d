//! Reads one server's entry in a client's file.

use std::path::PathBuf;

use http::HeaderName;
use indexmap::IndexMap;
use serde_json::Value;

use super::file::ClientFile;
use super::server::{Server, Transport};
use super::variables::{OwnEnv, Variables, fill, literal};
use super::{env_file, mcp_remote};
use crate::config::Template;
use crate::config::upstream::is_reserved_header;
use crate::text::quoted;

const COMMAND_KEYS: [&str; 5] = ["command", "args", "env", "envFile", "cwd"];
const URL_KEYS: [&str; 4] = ["url", "headers", "oauth", "auth"];
/// Keys of either kind of entry, and keys that only describe the server.
const COMMON_KEYS: [&str; 7] = ["type", "disabled", "enabled", "name", "description", "version", "gallery"];
/// A server would not work, or would be allowed more than the client allows it, if one of these were left out.
const IRREPLACEABLE_KEYS: [(&str, &str); 3] = [
    ("sandboxEnabled", "the import does not write a sandbox; take the key out, and then give the upstream a `sandbox`"),
    ("headersHelper", "the gateway runs no command for headers; write them under `headers`"),
    ("disabledTools", "the starter policy would grant them; take the key out, and then take them out of the policy"),
];

struct EntryReader<'a> {
    entry: &'a Value,
    file: &'a ClientFile,
    variables: Variables<'a>,
    notes: Vec<String>,
}

pub(super) fn is_turned_off(file: &ClientFile, name: &str, entry: &Value) -> bool {
    let is = |key: &str, wanted: bool| text_of(&entry[key]).is_some_and(|text| text == wanted.to_string());
    is("disabled", true) || is("enabled", false) || file.turned_off.iter().any(|other| other == name)
}

pub(super) fn read(file: &ClientFile, entry: &Value) -> Result<Server, String> {
    let members = entry.as_object().ok_or("its entry must be an object, in braces")?;
    if let Some((key, advice)) = IRREPLACEABLE_KEYS.iter().find(|(key, _)| has_value(&entry[key])) {
        return Err(format!("it has `{key}`, and {advice}"));
    }
    let mut reader = EntryReader { entry, file, variables: Variables::new(file), notes: Vec::new() };
    let kind = reader.text("type")?.map(|kind| kind.to_lowercase().replace(['-', '_'], ""));
    let (transport, known_keys) = match (reader.text("command")?, reader.text("url")?, kind.as_deref()) {
        (Some(_), Some(_), _) => return Err("it has both `command` and `url`; keep one".to_owned()),
        (None, None, _) => return Err("it has neither `command` nor `url`".to_owned()),
        (Some(program), None, None | Some("stdio" | "local")) => (reader.command(program)?, &COMMAND_KEYS[..]),
        (None, Some(url), None | Some("http" | "sse" | "streamablehttp")) => {
            let headers = reader.map("headers")?;
            (reader.http(&url, headers)?, &URL_KEYS[..])
        }
        _ => return Err("its `type` must be stdio for a `command`, and http or sse for a `url`".to_owned()),
    };
    for (key, value) in members {
        if !known_keys.iter().chain(&COMMON_KEYS).any(|known| known == key) && has_value(value) {
            reader.notes.push(format!("{} is not carried over", quoted(key)));
        }
    }
    let EntryReader { mut notes, variables, .. } = reader;
    notes.extend(variables.notes);
    Ok(Server { transport, variables: variables.used, login_options: login_options(entry), notes })
}

impl EntryReader<'_> {
    fn http(&mut self, url: &str, given: Vec<(String, String)>) -> Result<Transport, String> {
        let mut headers = Vec::new();
        for (name, value) in given {
            let parsed: HeaderName = name.parse().map_err(|_| "the name of one of its headers is not valid")?;
            if is_reserved_header(&parsed) {
                self.notes.push(format!("the header `{name}` is left out, because the gateway sets it"));
            } else {
                headers.push((name, self.variables.expand(value.trim(), OwnEnv::FilledIn)?));
            }
        }
        Ok(Transport::Http { url: self.variables.expand(url.trim(), OwnEnv::FilledIn)?, headers })
    }

    fn command(&mut self, program: String) -> Result<Transport, String> {
        let cwd = self.path("cwd")?.or_else(|| self.file.workspace.clone());
        let words = self.words(program, cwd.clone().unwrap_or_default())?;
        let env = self.env()?;
        self.variables.own_env = env.clone();

        if let Some(bridge) = mcp_remote::parse(&words)? {
            let is_used = |name: &&String| words.iter().any(|word| word.contains(&format!("${{{name}}}")));
            let left_out = env.keys().filter(|name| !is_used(name)).chain(&bridge.left_out);
            self.notes.push("it ran only mcp-remote, so the gateway connects to its URL".to_owned());
            self.notes.extend(left_out.map(|name| format!("{} of mcp-remote is not carried over", quoted(name))));
            return self.http(&bridge.url, bridge.headers);
        }
        let mut command = Vec::new();
        for (index, word) in words.iter().enumerate() {
            // Only VS Code takes a `~` in an argument for the home folder.
            command.push(if index == 0 || self.file.client.is_vs_code() {
                self.variables.expand_path(word)?
            } else {
                self.variables.expand(word, OwnEnv::LeftToCommand)?
            });
        }
        Ok(Transport::Stdio { command, env, cwd })
    }

    /// Some entries have a whole command line in `command`.
    fn words(&mut self, program: String, cwd: PathBuf) -> Result<Vec<String>, String> {
        let arguments = match &self.entry["args"] {
            Value::Null => Some(Vec::new()),
            Value::Array(items) => items.iter().map(text_of).collect(),
            _ => None,
        };
        let arguments = arguments.ok_or("its `args` must be a list of strings")?;
        let is_command_line = arguments.is_empty()
            && program.contains(' ')
            && !cwd.join(fill(&self.variables.expand_path(&program)?)?).exists();
        if !is_command_line {
            return Ok([vec![program], arguments].concat());
        }
        if program.contains(['"', '\'', '\\', '|', '&', ';']) {
            return Err("its `command` is a line for a shell; put each argument under `args`".to_owned());
        }
        Ok(program.split_whitespace().map(str::to_owned).collect())
    }

    /// Where both have a variable, `env` wins over `envFile`.
    fn env(&mut self) -> Result<IndexMap<String, Template>, String> {
        let mut from_file = Vec::new();
        if let Some(path) = self.path("envFile")? {
            from_file = env_file::read(&path)?;
            self.notes.push(format!("the variables of {} are copied, and it is not read again", path.display()));
        }
        let mut env: IndexMap<_, _> = from_file.into_iter().map(|(name, value)| (name, literal(&value))).collect();
        for (name, value) in self.map("env")? {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err("the name of a variable in its `env` is empty or has a `=`".to_owned());
            }
            env.insert(name, self.variables.expand(&value, OwnEnv::LeftToCommand)?);
        }
        Ok(env)
    }

    /// A relative path starts at the project's folder, or else at that of the file.
    fn path(&mut self, key: &str) -> Result<Option<PathBuf>, String> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let path = fill(&self.variables.expand_path(&text)?)?;
        Ok(Some(self.file.workspace.as_ref().unwrap_or(&self.file.folder).join(path).components().collect()))
    }

    /// `None` if the key is missing or blank.
    fn text(&self, key: &str) -> Result<Option<String>, String> {
        match &self.entry[key] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.trim().is_empty())),
            _ => Err(format!("its `{key}` must be a string")),
        }
    }

    /// A member that is null is left out.
    fn map(&self, key: &str) -> Result<Vec<(String, String)>, String> {
        let pairs = match &self.entry[key] {
            Value::Null => Some(Vec::new()),
            Value::Object(members) => {
                let members = members.iter().filter(|(_, value)| !value.is_null());
                members.map(|(name, value)| Some((name.clone(), text_of(value)?))).collect()
            }
            _ => None,
        };
        pairs.ok_or_else(|| format!("its `{key}` must be an object whose values are strings"))
    }
}

/// Claude Code and VS Code name a registered app under `oauth`, and Cursor does under `auth`.
fn login_options(entry: &Value) -> Vec<String> {
    let client_id = entry["oauth"]["clientId"].as_str().or(entry["auth"]["CLIENT_ID"].as_str());
    let Some(client_id) = client_id else { return Vec::new() };
    let mut options = vec!["--client-id", if client_id.contains("${") { "ID" } else { client_id }];
    if has_value(&entry["auth"]["CLIENT_SECRET"]) {
        options.extend(["--client-secret-env", "VARIABLE"]);
    }
    if let Some(port) = entry["oauth"]["callbackPort"].as_str() {
        options.extend(["--login-port", port]);
    }
    options.into_iter().map(str::to_owned).collect()
}

fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or(value.as_bool().map(|value| value.to_string()))
}

fn has_value(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
        _ => true,
    }
}
