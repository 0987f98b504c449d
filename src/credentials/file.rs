//! A secret in a file, which may be replaced while the gateway runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::redact::Redactor;
use crate::text;

/// How long the result of reading a file is reused.
pub(super) const REREAD_AFTER: Duration = Duration::from_secs(1);

pub(super) struct SecretFile {
    path: PathBuf,
    contents: Mutex<FileContents>,
}

#[derive(Clone)]
struct FileContents {
    /// When the read that gave `current` started.
    read_at: Instant,
    current: Result<Arc<SecretString>, String>,
    /// The value before `current`. An upstream may still hold it and echo it.
    previous: Option<Arc<SecretString>>,
    /// Holds `current` and `previous`.
    redactor: Redactor,
}

impl SecretFile {
    pub(super) fn open(path: PathBuf) -> Result<Self, String> {
        let read_at = Instant::now();
        let value = read_secret(&path)?;
        let redactor = redactor_of([&value]);
        let contents = FileContents { read_at, current: Ok(value), previous: None, redactor };
        Ok(Self { path, contents: Mutex::new(contents) })
    }

    /// Takes over the earlier value that `old` redacts.
    pub(super) fn inherit(&mut self, old: &Self) {
        let contents = self.contents.get_mut();
        let mut inherited = old.contents.lock().clone();
        inherited.update(contents.current.clone(), contents.read_at);
        *contents = inherited;
    }

    /// A file that has been removed gives an error and not its old value, so removing it revokes the secret.
    pub(super) fn value(&self) -> Result<Arc<SecretString>, String> {
        self.fresh_contents().current.clone()
    }

    /// Adds the current and the previous value to `redactor`.
    pub(super) fn add_to(&self, redactor: &mut Redactor) {
        redactor.extend(&self.fresh_contents().redactor);
    }

    /// The file is read without the lock. Threads that find the contents stale at the same moment each read
    /// it, so that none waits for another and none uses a revoked value.
    fn fresh_contents(&self) -> MutexGuard<'_, FileContents> {
        let now = Instant::now();
        let mut contents = self.contents.lock();
        if now.duration_since(contents.read_at) >= REREAD_AFTER {
            let result = MutexGuard::unlocked(&mut contents, || read_secret(&self.path));
            if now > contents.read_at {
                contents.update(result, now);
            }
        }
        contents
    }
}

impl FileContents {
    fn update(&mut self, new: Result<Arc<SecretString>, String>, read_at: Instant) {
        self.read_at = read_at;
        match (&self.current, &new) {
            (Ok(old), Ok(new)) if old.expose_secret() == new.expose_secret() => return,
            (Ok(old), _) => self.previous = Some(old.clone()),
            (Err(_), _) => {}
        }
        self.redactor = redactor_of(new.iter().chain(&self.previous));
        self.current = new;
    }
}

fn redactor_of<'a>(values: impl IntoIterator<Item = &'a Arc<SecretString>>) -> Redactor {
    let mut redactor = Redactor::default();
    for value in values {
        redactor.add_with_embedded(value.clone());
    }
    redactor
}

/// Trims white space, which editors and `echo` add and which is not part of the secret.
fn read_secret(path: &Path) -> Result<Arc<SecretString>, String> {
    match text::read_file(path) {
        Ok(text) if text.trim().is_empty() => Err(format!("{} is empty", path.display())),
        Ok(text) => Ok(Arc::new(text.trim().into())),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}
