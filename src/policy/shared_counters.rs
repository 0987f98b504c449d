//! The counters of a limit with `across_upstreams`. They belong to the limit's file, and not to an upstream.

use std::path::Path;
use std::sync::Arc;

/// No upstream's name has a colon, so a file's counters are never taken for an upstream's.
const OWNER_PREFIX: &str = "file:";

#[derive(Clone)]
pub(crate) struct SharedCounters {
    /// Such as `file:limits.yaml`. It stands where other counters have their upstream's name, and is part of their key
    /// in the store. So it depends neither on the file's upstreams nor on where a replica keeps the policy folder.
    pub owner: Arc<str>,
    /// The upstreams that the file governs.
    pub upstreams: Vec<String>,
}

impl SharedCounters {
    /// `root` is the policy folder, or the only policy file.
    pub(super) fn of_file(path: &Path, root: &Path, upstreams: Vec<String>) -> Self {
        let within_folder = path.strip_prefix(root).ok().filter(|relative| !relative.as_os_str().is_empty());
        let name = within_folder.map(Path::as_os_str).or(path.file_name()).unwrap_or_default();
        Self { owner: format!("{OWNER_PREFIX}{}", name.display()).into(), upstreams }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_is_the_path_within_the_policy_folder() {
        for (path, root, owner) in [
            ("policies/limits.yaml", "policies", "file:limits.yaml"),
            ("/etc/gateway/./rules/limits.yaml", "/etc/gateway/./rules/", "file:limits.yaml"),
            ("../policies/sales/limits.yaml", "../policies", "file:sales/limits.yaml"),
            ("/etc/gateway/limits.yaml", "/etc/gateway/limits.yaml", "file:limits.yaml"),
        ] {
            assert_eq!(&*SharedCounters::of_file(Path::new(path), Path::new(root), Vec::new()).owner, owner);
        }
    }
}
