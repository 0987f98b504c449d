//! Lock files: the tool definitions that someone has reviewed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Tool;
use crate::config::Config;
use crate::crypto::digest::{
    Digest, {self},
};
use crate::json::Object;
use crate::yaml::Problem;
use crate::{json, text};

/// What a model reads or a client acts on. Icons and `_meta` change without changing the tool.
const PINNED: [&str; 6] = ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];

pub(crate) struct LockFile {
    tools: BTreeMap<String, (Digest, Object)>,
}

impl LockFile {
    pub(crate) fn path(config: &Config, upstream: &str) -> PathBuf {
        let policies = config.policy_path();
        let folder = if policies.is_file() { policies.parent().unwrap_or(Path::new("")) } else { &policies };
        folder.join(format!("{upstream}.lock.json"))
    }

    pub(crate) fn of<'a>(definitions: impl IntoIterator<Item = &'a Object>) -> Self {
        let entry = |definition: &Object| {
            Some((definition.get("name")?.as_str()?.to_owned(), (digest_of(definition), pinned(definition))))
        };
        Self { tools: definitions.into_iter().filter_map(entry).collect() }
    }

    /// `None` if there is no such file. One that cannot be read is an error, never "no pins".
    pub(crate) fn read(path: &Path) -> Result<Option<Self>, Problem> {
        if path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            return Ok(None);
        }
        let problem = |cause: String| Problem::in_file(path, format!("cannot use the lock file: {cause}"));
        let text = text::read_file(path).map_err(|error| problem(error.to_string()))?;
        let file = json::parse_rounding(text.as_bytes()).map_err(|error| problem(error.to_string()))?;
        if file["version"] != 1 {
            return Err(problem(format!("its version is {}, and this toolgate reads version 1", file["version"])));
        }
        let named = |tool: &Value| tool["name"].is_string();
        let tools = file["tools"].as_array().filter(|tools| tools.iter().all(named));
        let tools = tools.ok_or_else(|| problem("`tools` must be a list of tool definitions".to_owned()))?;
        Ok(Some(Self::of(tools.iter().filter_map(Value::as_object))))
    }

    /// Invisible characters are written as escapes, so that a review of the file shows them.
    pub(crate) fn to_text(&self) -> String {
        let file =
            json!({ "version": 1, "tools": self.definitions().map(|(_, definition)| definition).collect::<Vec<_>>() });
        format!("{file:#}").lines().map(|line| text::visible(line) + "\n").collect()
    }

    pub(crate) fn admits(&self, tool: &Tool) -> bool {
        self.pin(&tool.name) == Some(tool.pin)
    }

    pub(crate) fn pin(&self, name: &str) -> Option<Digest> {
        self.tools.get(name).map(|(pin, _)| *pin)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Object> {
        self.tools.get(name).map(|(_, definition)| definition)
    }

    pub(crate) fn definitions(&self) -> impl Iterator<Item = (&str, &Object)> {
        self.tools.iter().map(|(name, (_, definition))| (name.as_str(), definition))
    }

    pub(crate) fn digest(&self) -> Digest {
        digest::of_fields(self.tools.values().map(|(pin, _)| pin))
    }
}

fn pinned(definition: &Object) -> Object {
    PINNED
        .into_iter()
        .filter_map(|key| Some((key.to_owned(), definition.get(key).filter(|value| !value.is_null())?.clone())))
        .collect()
}

pub(super) fn digest_of(definition: &Object) -> Digest {
    crate::json::canonical::digest(&pinned(definition))
}
