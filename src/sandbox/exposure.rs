//! Finds the paths of a sandbox that undo it, because they hold the gateway's own files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{installation, system};
use crate::config::Config;
use crate::config::upstream::Upstream;
use crate::yaml::Problem;

/// The config's keys that name a file which is no secret. Changing one is as bad as changing the config.
const PUBLIC_FILE_KEYS: [&str; 3] = ["ca_file", "cert_file", "jwks_file"];
const SECRET_FILE_KEYS: [&str; 4] = ["file", "dir", "key_file", "signing_key_file"];
const SCRIPT_ENDINGS: [&str; 7] = [".js", ".mjs", ".cjs", ".ts", ".py", ".sh", ".jar"];

struct OwnFile {
    path: PathBuf,
    /// A server may read it, and must not change it.
    is_public: bool,
}

/// Warnings, for the upstream `name`. Paths are compared as they are on this machine.
pub(crate) fn find_exposures(config: &Config, name: &str) -> Vec<Problem> {
    let upstream = &config.upstreams[name];
    let Some(settings) = &upstream.sandbox else { return Vec::new() };
    let at = config.at("/upstreams").key(name).key("sandbox");
    let own_files = own_files(config);
    let exposed_by = |granted: &Path, can_write: bool| {
        let overlaps = |own: &&OwnFile| overlap(&own.path, granted);
        own_files.iter().filter(overlaps).find(|own| can_write || !own.is_public).map(|own| own.path.display())
    };
    let installation = installation_of(config, upstream);

    let mut warnings = Vec::new();
    for (key, verb, paths) in [("read", "read", &settings.read), ("write", "change", &settings.write)] {
        for (index, path) in paths.iter().enumerate() {
            let (at, granted) = (at.key(key).key(index), real_path(&config.path(path)));
            if let Some(own) = exposed_by(&granted, key == "write") {
                let problem = at.error(format!("this lets the server {verb} the gateway's own {own}"));
                warnings.push(problem.help("grant a narrower path, or move the gateway's files"));
            } else if key == "write"
                && let Some(owner) = config.upstreams.keys().find(|owner| holds_code_of(&granted, config, owner))
            {
                let whose =
                    if owner == name { "its own program".to_owned() } else { format!("the program of `{owner}`") };
                let problem = at.error(format!("this lets the server change {whose}"));
                warnings.push(problem.help("install servers outside the folders that any of them writes"));
            }
        }
    }
    let mut always_readable = system::READABLE.iter().map(|path| real_path(Path::new(path))).chain(installation);
    if let Some((granted, own)) = always_readable.find_map(|it| Some((it.clone(), exposed_by(&it, false)?))) {
        let problem =
            at.key_error(format!("the server can read {}, and so the gateway's own {own}", granted.display()));
        warnings.push(problem.help("keep the gateway's files apart from programs and libraries"));
    }
    warnings.into_iter().map(Problem::warning).collect()
}

fn own_files(config: &Config) -> Vec<OwnFile> {
    let own = |path: PathBuf, is_public| OwnFile { path: real_path(&path), is_public };
    // The config's own folder may also hold what a server must read. Still, a file that it writes there could be a policy.
    let are_policies_beside_config = real_path(&config.policy_path()) == real_path(&config.path("."));
    let mut files =
        vec![own(config.source().path().to_owned(), false), own(config.policy_path(), are_policies_beside_config)];
    if config.store.redis.is_none() {
        files.push(own(config.store_file(), false));
    }
    files.extend(std::env::current_exe().ok().map(|program| own(program, true)));

    let mut values = vec![config.source().value()];
    while let Some(value) = values.pop() {
        values.extend(value.as_array().into_iter().flatten());
        for (key, value) in value.as_object().into_iter().flatten() {
            let is_public = PUBLIC_FILE_KEYS.contains(&key.as_str());
            match value {
                Value::String(path) if is_public || SECRET_FILE_KEYS.contains(&key.as_str()) => {
                    files.push(own(config.path(path), is_public));
                }
                _ => values.push(value),
            }
        }
    }
    files
}

/// Whether `folder` has a part of the upstream's installation, or a script that its command names.
fn holds_code_of(folder: &Path, config: &Config, name: &str) -> bool {
    let upstream = &config.upstreams[name];
    let words = upstream.command.iter().flatten().filter_map(|word| word.literal());
    let scripts = words.filter(|word| SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending)));
    let scripts = scripts.map(|script| real_path(&config.folder_of(upstream).join(script)));
    scripts.chain(installation_of(config, upstream)).any(|code| overlap(&code, folder))
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// It is empty if the program is not on this machine.
fn installation_of(config: &Config, upstream: &Upstream) -> Vec<PathBuf> {
    let Some(name) = upstream.program() else {
        return Vec::new();
    };
    let configured = upstream.env.get("PATH").and_then(|path| path.literal()).map(Into::into);
    let search_path = configured.or_else(|| std::env::var_os("PATH"));
    let name = if name.contains('/') { config.folder_of(upstream).join(name) } else { name.into() };
    let program = installation::find_program(&name, search_path.as_deref());
    program.map(|program| installation::of(&program, search_path.as_deref())).unwrap_or_default()
}

/// Resolves the links in as much of the path as exists.
fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolve = |start: &Path| {
        Some(start.canonicalize().ok()?.components().chain(path.strip_prefix(start).ok()?.components()).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or(path)
}
