//! Secrets in files, which may be replaced while the gateway runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use super::{MissingSecret, caller_text};
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;
use crate::text;

const REREAD_AFTER: Duration = Duration::from_secs(1);

pub(super) struct SecretFile {
    path: PathBuf,
    state: Mutex<State>,
}

struct State {
    read_at: Instant,
    current: Result<Arc<SecretString>, String>,
    /// The value before this one. A server may still hold it, and echo it.
    previous: Option<Arc<SecretString>>,
}

impl SecretFile {
    pub(super) fn open(path: PathBuf) -> Result<Self, String> {
        let state = State { current: Ok(read(&path)?), read_at: Instant::now(), previous: None };
        Ok(Self { path, state: Mutex::new(state) })
    }

    /// A file that has gone gives an error, not its old value: removing it revokes the secret.
    pub(super) fn read(&self) -> Result<Arc<SecretString>, String> {
        let mut state = self.state.lock();
        if state.read_at.elapsed() >= REREAD_AFTER {
            let new = read(&self.path);
            if let Ok(old) = std::mem::replace(&mut state.current, new.clone())
                && !new.is_ok_and(|new| new.expose_secret() == old.expose_secret())
            {
                state.previous = Some(old);
            }
            state.read_at = Instant::now();
        }
        state.current.clone()
    }

    pub(super) fn known(&self) -> Vec<Arc<SecretString>> {
        let current = self.read().ok();
        current.into_iter().chain(self.state.lock().previous.clone()).collect()
    }
}

/// A folder with a file for each value of something about the caller.
pub(super) struct SecretDir {
    path: PathBuf,
    pub by: String,
    files: BoundedMap<String, Arc<SecretFile>>,
}

impl SecretDir {
    pub(super) fn open(path: PathBuf, by: String) -> Result<Self, String> {
        match path.is_dir() {
            true => Ok(Self { path, by, files: bounded_map(10_000) }),
            false => Err(format!("{} is not a folder", path.display())),
        }
    }

    pub(super) fn read(&self, caller: &Caller) -> Result<Arc<SecretString>, MissingSecret> {
        let name = caller_text(caller, &self.by)?;
        // A leading dot would reach `..`, and the `..data` link of a Kubernetes volume.
        if name.starts_with('.') || name.contains(|c: char| c == '/' || c == '\\' || c.is_control()) {
            return Err(MissingSecret::ForCaller(format!("caller.{} is not a plain file name", self.by)));
        }
        let open = || SecretFile::open(self.path.join(&name)).map(Arc::new);
        let file = self.files.lock().try_get_or_insert(name.clone(), open).cloned();
        file.and_then(|file| file.read()).map_err(MissingSecret::ForCaller)
    }
}

/// White space around the value is the editor's or `echo`'s, not part of the secret.
fn read(path: &Path) -> Result<Arc<SecretString>, String> {
    match text::read_file(path) {
        Ok(text) if text.trim().is_empty() => Err(format!("{} is empty", path.display())),
        Ok(text) => Ok(Arc::new(text.trim().into())),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}
