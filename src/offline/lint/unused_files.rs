//! Finds the files that look as if they guard something, and that the gateway does not read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::catalog::pins::LockFile;
use crate::offline::project::Project;
use crate::policy::policy_files;
use crate::text::closest;
use crate::yaml::{Document, Problem, Problems};

/// A larger file is not parsed to see what it holds.
const MAX_INSPECTED_BYTES: u64 = 1 << 20;
const POLICY_SECTIONS: [&str; 4] = ["rules", "tools", "rate_limits", "budgets"];

impl Project {
    /// In a folder that is only for policies, every other file is reported, except for documentation and for files that
    /// the config names. Beside the config, a file must look like a policy or a lock file.
    pub(super) fn report_unused_files(&self, problems: &mut Problems) {
        let root = self.config.policy_path();
        let config_folder = self.config.path(".");
        let tests = policy_files(&root, true).unwrap_or_default();
        for test in tests.iter().filter(|test| has_policy_sections(&contents(test))) {
            let problem =
                Problem::in_file(test, "a file named `*.test.yaml` holds tests, so its rules are not in force");
            problems.push(problem.help("take `.test` out of its name").warning());
        }
        let mut used = [policy_files(&root, false).unwrap_or_default(), tests].concat();
        used.extend([root.clone(), self.config.source().path().to_owned()]);
        used.extend(self.config.upstreams.keys().map(|name| LockFile::path(&self.config, name)));
        used.extend(strings_in(self.config.source().value()).map(|text| self.config.path(text)));
        let used: Vec<_> = used.iter().filter_map(|path| path.canonicalize().ok()).collect();

        let has_own_folder = root.is_dir() && root.canonicalize().ok() != config_folder.canonicalize().ok();
        let mut candidates = Vec::new();
        if root.is_dir() {
            collect_files(&root, true, &mut |path| candidates.push((path, has_own_folder)));
        } else if let Some(folder) = root.parent() {
            collect_files(folder, false, &mut |path| candidates.push((path, false)));
        }
        collect_files(&self.config.path(""), false, &mut |path| candidates.push((path, false)));
        // The folders beside the config's own have nothing to do with it.
        let is_config_folder = root.is_dir() && !has_own_folder;
        for folder in folders_named_like(&root).into_iter().filter(|_| !is_config_folder) {
            collect_files(&folder, true, &mut |path| candidates.push((path, false)));
        }
        let mut seen = used;
        for (path, is_in_policy_folder) in candidates {
            let Some(real) = path.canonicalize().ok().filter(|real| !seen.contains(real)) else { continue };
            seen.push(real);
            if let Some(problem) = self.explain_unused(&path, is_in_policy_folder) {
                problems.push(problem.warning());
            }
        }
    }

    fn explain_unused(&self, path: &Path, is_in_policy_folder: bool) -> Option<Problem> {
        let name = path.file_name()?.to_string_lossy();
        let contents = contents(path);
        let upstreams = || self.config.upstreams.keys().map(String::as_str);
        let locked = name.strip_suffix(".lock.json");
        if let Some(unknown) = locked.filter(|locked| !self.config.upstreams.contains_key(*locked)) {
            let problem =
                Problem::in_file(path, format!("the config has no upstream `{unknown}`, so this pins nothing"));
            return Some(problem.suggest(unknown, upstreams()));
        }
        if locked.is_some() || contents["tools"].is_array() && contents["version"].is_number() {
            let upstream = locked.or(upstreams().find(|upstream| name.starts_with(upstream))).unwrap_or("UPSTREAM");
            let help = format!("the gateway reads only {}", LockFile::path(&self.config, upstream).display());
            return Some(Problem::in_file(path, "this lock file is not read, so it pins nothing").help(help));
        }
        let is_for_this_config = |named: &str| named == "*" || upstreams().any(|upstream| upstream == named);
        let is_policy = has_policy_sections(&contents) && strings_in(&contents["upstream"]).any(is_for_this_config);
        if !is_policy && (!is_in_policy_folder || is_documentation_or_hidden(&name)) {
            return None;
        }
        let root = self.config.policy_path();
        let help = match root.is_dir() {
            true => format!("a policy file is in {}, ends in `.yaml` or `.yml`, and is not hidden", root.display()),
            false => format!("`policies` in the config names only {}; it can name a folder", root.display()),
        };
        Some(Problem::in_file(path, "this file is not read, so nothing in it is in force").help(help))
    }
}

/// The folders beside `root` that could be taken for it, such as `policy` for `policies`. Any other folder may belong to
/// another config.
fn folders_named_like(root: &Path) -> Vec<PathBuf> {
    let (Some(parent), Some(name)) = (root.parent(), root.file_name()) else { return Vec::new() };
    let entries = std::fs::read_dir(parent.join(".")).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let is_alike = |other: &OsString| closest(&name.to_string_lossy(), [&*other.to_string_lossy()]).is_some();
    let is_longer = |other: &OsString| other.len() > name.len();
    entries.filter(|other| is_alike(other) && !is_longer(other)).map(|other| parent.join(other)).collect()
}

/// Hidden folders are passed over. They belong to git, to an editor, or to a Kubernetes volume. So are links to folders,
/// which can lead anywhere, and in a circle.
fn collect_files(folder: &Path, is_recursive: bool, found: &mut impl FnMut(PathBuf)) {
    for entry in std::fs::read_dir(folder.join(".")).into_iter().flatten().flatten() {
        let path = folder.join(entry.file_name());
        if path.is_file() {
            found(path);
        } else if is_recursive && !path.is_symlink() && !entry.file_name().to_string_lossy().starts_with('.') {
            collect_files(&path, true, found);
        }
    }
}

/// Null for a file that is neither YAML nor JSON.
fn contents(path: &Path) -> Value {
    let is_small = path.metadata().is_ok_and(|metadata| metadata.len() <= MAX_INSPECTED_BYTES);
    is_small
        .then(|| Document::read(path).ok())
        .flatten()
        .map_or(Value::Null, |mut document| document.value_mut().take())
}

fn has_policy_sections(contents: &Value) -> bool {
    POLICY_SECTIONS.iter().any(|section| contents.get(section).is_some())
}

fn is_documentation_or_hidden(name: &str) -> bool {
    name.starts_with('.')
        || name.to_lowercase().ends_with(".md")
        || ["README", "LICENSE", "CODEOWNERS", "OWNERS"].iter().any(|start| name.starts_with(start))
}

fn strings_in(value: &Value) -> Box<dyn Iterator<Item = &str> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter().flat_map(strings_in)),
        Value::Object(members) => Box::new(members.values().flat_map(strings_in)),
        other => Box::new(other.as_str().into_iter()),
    }
}
