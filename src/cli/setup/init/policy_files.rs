//! The files that `init` writes into the policy folder for one server.

use std::path::PathBuf;

use crate::catalog::pins::LockFile;
use crate::cli::atomic_write::write_atomically;
use crate::error::Error;
use crate::offline::Scaffold;

pub(super) struct PolicyFiles {
    pub policy: PathBuf,
    tests: PathBuf,
    /// `None` if there is a reviewed one.
    new_lock: Option<PathBuf>,
    /// The lock file of a configured upstream holds what someone has reviewed, so the policy is made from that.
    pub reviewed: Option<LockFile>,
}

impl PolicyFiles {
    /// Fails if a file would be overwritten.
    pub(super) fn of(scaffold: &Scaffold) -> Result<Self, Error> {
        let name = &scaffold.name;
        let folder = scaffold.config.policy_path();
        if folder.is_file() {
            let file = folder.display();
            return Err(format!("`policies` names the single file {file}; change it to a folder first").into());
        }
        let lock = LockFile::path(&scaffold.config, name);
        let reviewed = if scaffold.was_configured { LockFile::read(&lock)? } else { None };
        let files = Self {
            policy: folder.join(format!("{name}.yaml")),
            tests: folder.join(format!("{name}.test.yaml")),
            new_lock: reviewed.is_none().then_some(lock),
            reviewed,
        };
        match files.paths().iter().find(|path| path.symlink_metadata().is_ok()) {
            Some(existing) => Err(format!("{} exists, and is not overwritten", existing.display()).into()),
            None => Ok(files),
        }
    }

    /// Returns the paths that it wrote.
    pub(super) fn write(&self, scaffold: &Scaffold, lock: &LockFile) -> Result<Vec<PathBuf>, String> {
        let paths = self.paths();
        for (path, text) in paths.iter().zip([scaffold.policy(lock), scaffold.tests(lock), lock.to_text()]) {
            write_atomically(path, &text)?;
        }
        Ok(paths)
    }

    fn paths(&self) -> Vec<PathBuf> {
        [&self.policy, &self.tests].into_iter().chain(&self.new_lock).cloned().collect()
    }
}
