//! Tells whether files have changed, without reading them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::crypto::digest::{Digest, Hasher};
use crate::policy::policy_files;

/// Changes whenever the config, a policy or a lock file does.
pub(super) fn fingerprint(config: &Path, policies: &Path) -> Digest {
    let folder = if policies.is_file() { policies.parent().unwrap_or(policies) } else { policies };
    let entries =
        std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = entries.filter(|path| path.to_string_lossy().ends_with(".lock.json")).collect();
    paths.sort();
    paths.extend(policy_files(policies, false).unwrap_or_else(|_| vec![policies.to_owned()]));
    paths.push(config.to_owned());
    stamp(&paths)
}

pub(super) fn stamp<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Digest {
    let mut hasher = Hasher::new();
    for path in paths {
        let facts = path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
        hasher.field(format!("{path:?} {facts:?}"));
    }
    hasher.finish()
}
