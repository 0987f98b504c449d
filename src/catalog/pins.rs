//! Lock files: the tool definitions that someone has reviewed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::server_description::ServerDescription;
use super::tool::{Coverage, Tool, pin_of, recorded_members};
use crate::config::Config;
use crate::crypto::digest::{
    Digest, {self},
};
use crate::json::Object;
use crate::json::schema::subschema;
use crate::redact::MASK;
use crate::text::quoted;
use crate::yaml::Problem;
use crate::{json, text};

#[derive(Clone)]
pub(crate) struct LockFile {
    /// `None` in a file of version 1, which does not pin it.
    server: Option<ServerDescription>,
    tools: BTreeMap<String, PinnedTool>,
}

#[derive(Clone)]
struct PinnedTool {
    pin: Digest,
    definition: Object,
}

impl LockFile {
    pub(crate) fn path(config: &Config, upstream: &str) -> PathBuf {
        let policies = config.policy_path();
        let folder = if policies.is_file() { policies.parent().unwrap_or(Path::new("")) } else { &policies };
        folder.join(format!("{upstream}.lock.json"))
    }

    pub(crate) fn of<'a>(server: Option<ServerDescription>, definitions: impl IntoIterator<Item = &'a Object>) -> Self {
        let mut lock = Self { server, tools: BTreeMap::new() };
        let coverage = lock.coverage();
        let entry = |definition: &Object| {
            let name = definition.get("name")?.as_str()?.to_owned();
            Some((
                name,
                PinnedTool { pin: pin_of(definition, coverage), definition: recorded_members(definition, coverage) },
            ))
        };
        lock.tools.extend(definitions.into_iter().filter_map(entry));
        lock
    }

    /// As much of this as a file of version 1 would pin.
    pub(crate) fn to_basic(&self) -> Self {
        Self::of(None, self.definitions().map(|(_, definition)| definition))
    }

    /// Takes from `old` the text of each tool whose pin is the same, so that a rewritten file shows only real changes.
    pub(crate) fn keep_unchanged_from(&mut self, old: &Self) {
        for (name, tool) in &mut self.tools {
            if let Some(same) = old.tools.get(name).filter(|old| old.pin == tool.pin) {
                tool.definition.clone_from(&same.definition);
            }
        }
    }

    /// `None` if there is no such file. A file that cannot be read is an error, so that pins are never skipped.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>, Problem> {
        if path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            return Ok(None);
        }
        let problem = |cause: String| Problem::in_file(path, format!("cannot use the lock file: {cause}"));
        let text = text::read_file(path).map_err(|error| problem(error.to_string()))?;
        let file = json::parse_rounding(text.as_bytes()).map_err(|error| problem(error.to_string()))?;
        let version = &file["version"];
        let server = match version.as_u64() {
            Some(1) => None,
            Some(2) => {
                let mut server = ServerDescription::deserialize(&file["server"])
                    .map_err(|error| problem(format!("`server` is not valid: {error}")))?;
                server.capabilities = file["capabilities"].as_object().cloned();
                Some(server)
            }
            _ => return Err(problem(format!("its version is {version}, and this toolgate reads versions 1 and 2"))),
        };
        let named = |tool: &Value| tool["name"].is_string();
        let tools = file["tools"].as_array().filter(|tools| tools.iter().all(named));
        let tools = tools.ok_or_else(|| problem("`tools` must be a list of tool definitions".to_owned()))?;
        Ok(Some(Self::of(server, tools.iter().filter_map(Value::as_object))))
    }

    /// Invisible characters are written as escapes, so that a review of the file shows them.
    pub(crate) fn to_text(&self) -> String {
        let tools: Vec<_> = self.definitions().map(|(_, definition)| definition).collect();
        let mut file = match &self.server {
            Some(server) => json!({ "version": 2, "server": server }),
            None => json!({ "version": 1 }),
        };
        if let Some(capabilities) = self.capabilities() {
            file["capabilities"] = json!(capabilities);
        }
        file["tools"] = json!(tools);
        format!("{file:#}").lines().map(|line| text::escape_invisible(line) + "\n").collect()
    }

    pub(crate) fn coverage(&self) -> Coverage {
        if self.server.is_some() { Coverage::Full } else { Coverage::Basic }
    }

    pub(crate) fn server(&self) -> Option<&ServerDescription> {
        self.server.as_ref()
    }

    /// What the server offered when it was pinned. Files of earlier releases do not say.
    pub(crate) fn capabilities(&self) -> Option<&Object> {
        self.server.as_ref()?.capabilities.as_ref()
    }

    pub(crate) fn admits(&self, tool: &Tool) -> bool {
        self.pin(&tool.name) == Some(tool.pin(self.coverage()))
    }

    pub(crate) fn pin(&self, name: &str) -> Option<Digest> {
        self.tools.get(name).map(|tool| tool.pin)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Object> {
        self.tools.get(name).map(|tool| &tool.definition)
    }

    pub(crate) fn definitions(&self) -> impl Iterator<Item = (&str, &Object)> {
        self.tools.iter().map(|(name, tool)| (name.as_str(), &tool.definition))
    }

    /// Describes each tool and argument from whose name a secret was redacted. The server does not know such a name.
    pub(crate) fn redacted_names(&self) -> Vec<String> {
        let mut described = Vec::new();
        for (tool, definition) in self.definitions() {
            if tool.contains(MASK) {
                described.push(quoted(tool));
            }
            let mut schema = definition.get("inputSchema").cloned().unwrap_or_default();
            subschema::walk(&mut schema, "", &mut |schema, _| {
                let names = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Object::keys);
                let redacted = names.filter(|name| name.contains(MASK));
                described.extend(redacted.map(|name| format!("the argument {} of {}", quoted(name), quoted(tool))));
            });
        }
        described
    }

    pub(crate) fn digest(&self) -> Digest {
        let server = self.server.as_ref().map(|server| json::canonical::digest(&server.to_object()));
        digest::of_fields(self.tools.values().map(|tool| tool.pin).chain(server))
    }
}
