//! A folder of secrets, in which a value of the caller's, such as a tenant claim, names the file.

use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;
use tokio::time::Instant;

use super::error::MissingSecret;
use super::file::{REREAD_AFTER, SecretFile};
use crate::cache::{BoundedMap, bounded_map, evict_stale};
use crate::caller::Caller;
use crate::redact::Redactor;

const MAX_CACHED_FILES: usize = 10_000;
const MAX_CACHED_FAILURES: usize = 10_000;
/// The limit of common file systems. It also bounds the size of the cache's keys.
const MAX_NAME_BYTES: usize = 255;

pub(super) struct SecretDir {
    path: PathBuf,
    /// The path under `caller` whose value names the file.
    pub caller_path: String,
    files: Arc<BoundedMap<String, Arc<SecretFile>>>,
    /// Names that had no usable file. They have their own map so that they cannot evict entries of `files`.
    failures: BoundedMap<String, FailedOpen>,
}

struct FailedOpen {
    at: Instant,
    cause: String,
}

impl SecretDir {
    pub(super) fn open(path: PathBuf, caller_path: String) -> Result<Self, String> {
        if !path.is_dir() {
            return Err(format!("{} is not a folder", path.display()));
        }
        let files = Arc::new(bounded_map(MAX_CACHED_FILES));
        Ok(Self { path, caller_path, files, failures: bounded_map(MAX_CACHED_FAILURES) })
    }

    /// Shares the files that `old` has read, and so their previous values, if the folder is the same.
    pub(super) fn inherit(&mut self, old: &Self) {
        if self.path == old.path {
            self.files = old.files.clone();
        }
    }

    pub(super) fn value(&self, caller: &Caller) -> Result<Arc<SecretString>, MissingSecret> {
        self.file_of(caller)?.value().map_err(MissingSecret::ForCaller)
    }

    /// Adds the current and the previous value of the caller's file, if there is one, to `redactor`.
    pub(super) fn add_to(&self, redactor: &mut Redactor, caller: &Caller) {
        if let Ok(file) = self.file_of(caller) {
            file.add_to(redactor);
        }
    }

    fn file_of(&self, caller: &Caller) -> Result<Arc<SecretFile>, MissingSecret> {
        let path = &self.caller_path;
        let name = caller.borrowed_text(path).ok_or_else(|| MissingSecret::no_caller_value(path))?;
        if !is_plain_file_name(&name) {
            return Err(MissingSecret::ForCaller(format!("caller.{path} is not a plain file name")));
        }
        self.file_named(&name).map_err(MissingSecret::ForCaller)
    }

    /// No lock is held while the file is opened, so a slow file does not block other callers' lookups.
    fn file_named(&self, name: &str) -> Result<Arc<SecretFile>, String> {
        if let Some(file) = self.files.lock().get(name) {
            return Ok(file.clone());
        }
        let now = Instant::now();
        let is_stale = |failure: &FailedOpen| now.duration_since(failure.at) >= REREAD_AFTER;
        if let Some(failure) = self.failures.lock().peek(name).filter(|failure| !is_stale(failure)) {
            return Err(failure.cause.clone());
        }
        match SecretFile::open(self.path.join(name)) {
            Ok(file) => Ok(self.files.lock().get_or_insert(name.to_owned(), || Arc::new(file)).clone()),
            Err(cause) => {
                let mut failures = self.failures.lock();
                evict_stale(&mut failures, is_stale);
                failures.put(name.to_owned(), FailedOpen { at: now, cause: cause.clone() });
                Err(cause)
            }
        }
    }
}

/// A leading dot is refused because it would reach `..`, and the `..data` link of a Kubernetes volume.
pub(crate) fn is_plain_file_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && !name.starts_with('.')
        && !name.contains(|character: char| matches!(character, '/' | '\\') || character.is_control())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::Duration;

    use rustix::fs::{CWD, FileType, Mode};
    use secrecy::ExposeSecret;

    use super::*;

    fn by_subject(folder: &tempfile::TempDir) -> SecretDir {
        SecretDir::open(folder.path().to_owned(), "subject".to_owned()).unwrap()
    }

    fn value_for(dir: &SecretDir, subject: &str) -> Option<String> {
        dir.value(&Caller::new("issuer", subject)).ok().map(|value| value.expose_secret().to_owned())
    }

    #[tokio::test(start_paused = true)]
    async fn a_missing_file_is_remembered_for_a_second() {
        let folder = tempfile::tempdir().unwrap();
        let dir = by_subject(&folder);
        assert_eq!(value_for(&dir, "alice"), None);
        std::fs::write(folder.path().join("alice"), "alice-key").unwrap();
        assert_eq!(value_for(&dir, "alice"), None);
        tokio::time::advance(REREAD_AFTER).await;
        assert_eq!(value_for(&dir, "alice").unwrap(), "alice-key");
    }

    #[tokio::test(start_paused = true)]
    async fn callers_without_a_file_fill_a_bounded_map_and_evict_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let dir = by_subject(&folder);
        std::fs::write(folder.path().join("alice"), "alice-key").unwrap();
        assert!(value_for(&dir, "alice").is_some());
        for number in 0..=MAX_CACHED_FILES.max(MAX_CACHED_FAILURES) {
            assert_eq!(value_for(&dir, &number.to_string()), None);
        }
        assert!(dir.files.lock().contains("alice"));
        assert_eq!(dir.failures.lock().len(), MAX_CACHED_FAILURES);
    }

    #[test]
    fn a_slow_file_does_not_block_another_caller() {
        let folder = tempfile::tempdir().unwrap();
        let dir = by_subject(&folder);
        let pipe = folder.path().join("bob");
        rustix::fs::mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
        std::fs::write(folder.path().join("alice"), "alice-key").unwrap();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            let bob = scope.spawn(|| value_for(&dir, "bob"));
            // This returns once Bob's lookup has opened the pipe. His read then blocks until it is closed.
            let mut writer = std::fs::File::options().write(true).open(&pipe).unwrap();
            scope.spawn(|| sender.send(value_for(&dir, "alice")));
            assert_eq!(receiver.recv_timeout(Duration::from_secs(60)).unwrap().unwrap(), "alice-key");
            writer.write_all(b"bob-key").unwrap();
            drop(writer);
            assert_eq!(bob.join().unwrap().unwrap(), "bob-key");
        });
    }
}
