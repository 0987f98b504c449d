//! Loads a config: reads the file, fills in environment variables, and checks its shape and its values.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::check::check_values;
use super::upstream::Upstream;
use super::{ConfigFile, Environment, environment};
use crate::json::schema::violation;
use crate::yaml::{Document, Location, Problems, Shape};

pub(crate) const STATE_FOLDER_VARIABLE: &str = "TOOLGATE_STATE_DIR";
const DEFAULT_STORE_FILE: &str = "toolgate.db";

/// The settings, with the document that they came from, so that an error can point at its line.
#[derive(Clone)]
pub(crate) struct Config {
    file: Arc<ConfigFile>,
    document: Arc<Document>,
    /// JSON pointers to the strings in which a `${env.X}` could not be filled in.
    unfilled: Vec<String>,
}

impl Deref for Config {
    type Target = ConfigFile;

    fn deref(&self) -> &ConfigFile {
        &self.file
    }
}

impl Config {
    /// Returns a config whenever its shape is right, so that its policies can be checked in the same run.
    /// The config may be used only if no error was added to `problems`.
    pub(crate) fn load(path: &Path, environment: Environment, problems: &mut Problems) -> Option<Self> {
        Self::from_document(problems.ok_or_record(Document::read(path))?, environment, problems)
    }

    pub(crate) fn from_document(
        mut document: Document,
        environment: Environment,
        problems: &mut Problems,
    ) -> Option<Self> {
        let unfilled = environment::fill(&mut document, environment, problems);
        let mut usable = true;
        for (pointer, problem) in Shape::of::<ConfigFile>().check(&document) {
            let is_missing = document.value().pointer(&pointer).is_none();
            if !unfilled.contains(&pointer) {
                problems.push(problem);
            }
            // An invalid key is removed, so that the rest of the file can still be checked.
            if is_missing || remove_key(document.value_mut(), &pointer).is_none() {
                usable = false;
            }
        }
        let file = match ConfigFile::deserialize(document.value()) {
            Ok(file) if usable => file,
            Err(error) if problems.errors() == 0 => {
                problems.push(document.at("").error(error.to_string()));
                return None;
            }
            _ => return None,
        };
        check_values(&file, &document, &unfilled, problems);
        Some(Self { file: Arc::new(file), document: Arc::new(document), unfilled })
    }

    pub(crate) fn at(&self, pointer: &str) -> Location<'_> {
        self.document.at(pointer)
    }

    pub(crate) fn source(&self) -> &Document {
        &self.document
    }

    /// Resolves a path from the config against the config file's folder.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.document.path().parent().unwrap_or(Path::new("")).join(path)
    }

    pub(crate) fn policy_path(&self) -> PathBuf {
        self.path(self.policies.as_deref().unwrap_or(Path::new("policies")))
    }

    /// The embedded store's file. An image names a writable folder for it, since the config's is often read-only. A store
    /// that is beside the config already stays in use, so that no record is lost.
    pub(crate) fn store_file(&self) -> PathBuf {
        let beside_config = self.path(self.store.file.as_deref().unwrap_or(Path::new(DEFAULT_STORE_FILE)));
        match std::env::var_os(STATE_FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            Some(folder) if self.store.file.is_none() && !beside_config.exists() => {
                Path::new(&folder).join(DEFAULT_STORE_FILE)
            }
            _ => beside_config,
        }
    }

    /// The folder in which an upstream's command runs.
    pub(crate) fn folder_of(&self, upstream: &Upstream) -> PathBuf {
        std::path::absolute(self.path(upstream.cwd.as_deref().unwrap_or(Path::new(".")))).unwrap_or_default()
    }

    /// Reports each setting under `pointers` that needs an environment variable that is not set.
    pub(crate) fn require_filled(&self, pointers: &[&str], problems: &mut Problems) {
        let is_under =
            |pointer: &&String| pointers.iter().any(|parent| format!("{pointer}/").starts_with(&format!("{parent}/")));
        for pointer in self.unfilled.iter().filter(is_under) {
            problems.push(self.at(pointer).error("this setting needs an environment variable that is not set"));
        }
    }
}

/// Removes the key at `pointer` from its mapping, and returns its value.
fn remove_key(root: &mut serde_json::Value, pointer: &str) -> Option<serde_json::Value> {
    let (parent, _) = pointer.rsplit_once('/')?;
    let key = violation::segments(pointer).last()?;
    root.pointer_mut(parent)?.as_object_mut()?.shift_remove(&key)
}
