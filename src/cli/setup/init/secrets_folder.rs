//! Writes imported credentials to files that only their owner can read.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::offline::{SECRETS_FOLDER, SecretFile};
use crate::text::read_file;

/// A server cannot be read without its secrets, so they are written first. Dropping this removes those that were not kept.
pub(super) struct SecretsFolder {
    folder: PathBuf,
    made_folder: bool,
    /// The files that were created and have not been kept.
    provisional: Vec<PathBuf>,
}

impl SecretsFolder {
    pub(super) fn beside(config: &Path) -> Self {
        Self { folder: config.with_file_name(SECRETS_FOLDER), made_folder: false, provisional: Vec::new() }
    }

    /// A file that exists is never changed. It is used if it has the same value, as after an interrupted import.
    pub(super) fn write(&mut self, secret: &SecretFile) -> Result<(), String> {
        self.prepare()?;
        let path = self.folder.join(&secret.name);
        if path.symlink_metadata().is_err() {
            return self.create(path, &secret.value);
        }
        let is_private = path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 == 0);
        if is_private && read_file(&path).is_ok_and(|text| text.trim() == secret.value.trim()) {
            return Ok(());
        }
        Err(format!("{} exists, and is not overwritten", path.display()))
    }

    /// Returns the file's path.
    pub(super) fn keep(&mut self, secret: &SecretFile) -> PathBuf {
        let (path, ignore_file) = (self.folder.join(&secret.name), self.ignore_file());
        self.provisional.retain(|other| *other != path && *other != ignore_file);
        self.made_folder = false;
        path
    }

    /// A warning if the folder had a `.gitignore` of its own, which may let the new files through.
    pub(super) fn note(&self) -> Option<String> {
        let path = self.ignore_file();
        let ignores_all = read_file(&path).is_ok_and(|text| text.lines().any(|line| line.trim() == "*"));
        (!ignores_all).then(|| format!("{} has no line `*`, so see that git ignores the new secrets", path.display()))
    }

    fn prepare(&mut self) -> Result<(), String> {
        if !self.folder.is_dir() {
            let above = self.folder.parent().unwrap_or(Path::new(""));
            let made = std::fs::create_dir_all(above).and_then(|()| DirBuilder::new().mode(0o700).create(&self.folder));
            made.map_err(|error| format!("cannot create the folder {}: {error}", self.folder.display()))?;
            self.made_folder = true;
        }
        if self.ignore_file().symlink_metadata().is_err() {
            self.create(self.ignore_file(), "*")?;
        }
        Ok(())
    }

    fn create(&mut self, path: PathBuf, text: &str) -> Result<(), String> {
        let failed = |error: io::Error| format!("cannot write {}: {error}", path.display());
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).map_err(failed)?;
        self.provisional.push(path.clone());
        writeln!(file, "{text}").map_err(failed)
    }

    fn ignore_file(&self) -> PathBuf {
        self.folder.join(".gitignore")
    }
}

impl Drop for SecretsFolder {
    fn drop(&mut self) {
        for path in &self.provisional {
            let _ = std::fs::remove_file(path);
        }
        if self.made_folder {
            let _ = std::fs::remove_dir(&self.folder);
        }
    }
}
