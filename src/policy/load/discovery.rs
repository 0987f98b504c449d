//! Finds policy files on disk.

use std::path::{Path, PathBuf};

/// The YAML files under `root`, sorted by path and without hidden entries. If `tests` is set these are the
/// `*.test.yaml` files, and otherwise all the others.
pub(crate) fn policy_files(root: &Path, tests: bool) -> std::io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(root)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.starts_with('.') {
            continue;
        }
        let yaml_stem = name.strip_suffix(".yaml").or(name.strip_suffix(".yml"));
        if path.is_dir() {
            found.extend(policy_files(&path, tests)?);
        } else if yaml_stem.is_some_and(|stem| stem.ends_with(".test") == tests) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
