//! Detects changes to files from their metadata, without reading them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::crypto::digest::{Digest, Hasher};
use crate::policy::policy_files;

/// A digest that changes whenever the config, a policy or a lock file changes.
pub(super) fn config_fingerprint(config: &Path, policies: &Path) -> Digest {
    let folder = if policies.is_file() { policies.parent().unwrap_or(policies) } else { policies };
    let entries =
        std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = entries.filter(|path| path.to_string_lossy().ends_with(".lock.json")).collect();
    paths.sort();
    paths.extend(policy_files(policies, false).unwrap_or_else(|_| vec![policies.to_owned()]));
    paths.push(config.to_owned());
    files_fingerprint(&paths)
}

/// A digest of each file's path, inode, size and change time.
pub(super) fn files_fingerprint<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Digest {
    let mut hasher = Hasher::new();
    for path in paths {
        let metadata = path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
        hasher.field(format!("{path:?} {metadata:?}"));
    }
    hasher.finish()
}
