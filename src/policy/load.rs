//! Finds the policy files, compiles each entry, and hands it to the upstreams that it governs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::conflicts::{check_conflicts, check_issuers, known_issuers};
use super::source::Source;
use super::{Budget, Policy, RateLimit, Rule, ToolEntry, spec};
use crate::config::Config;
use crate::crypto::digest;
use crate::yaml::{Document, Problem, Problems, Shape};

/// The policy of each upstream. One that no file names has an empty policy, which allows nothing.
pub(crate) struct Policies {
    pub by_upstream: IndexMap<String, Arc<Policy>>,
    pub files: usize,
}

/// The YAML files under `root`, in order: the policies, or else their tests.
pub(crate) fn policy_files(root: &Path, tests: bool) -> std::io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(root)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        match name.strip_suffix(".yaml").or(name.strip_suffix(".yml")) {
            _ if name.starts_with('.') => {}
            _ if path.is_dir() => found.extend(policy_files(&path, tests)?),
            Some(stem) if stem.ends_with(".test") == tests => found.push(path),
            _ => {}
        }
    }
    found.sort();
    Ok(found)
}

impl Policies {
    pub(crate) fn load(config: &Config, problems: &mut Problems) -> Self {
        let root = config.policy_path();
        let paths = if root.is_file() { Ok(vec![root.clone()]) } else { policy_files(&root, false) };
        let paths = paths.map_err(|error| {
            config.at("/policies").error(format!("cannot read the policies at {}: {error}", root.display()))
        });
        let paths = problems.ok_or_record(paths).unwrap_or_default();
        let is_config = |path: &PathBuf| {
            path.canonicalize()
                .ok()
                .is_some_and(|path| config.source().path().canonicalize().is_ok_and(|own| own == path))
        };
        let documents = paths
            .iter()
            .filter(|path| !is_config(path))
            .filter_map(|path| problems.ok_or_record(Document::read(path)))
            .collect();
        Self::compile(config, documents, problems)
    }

    pub(crate) fn compile(config: &Config, documents: Vec<Document>, problems: &mut Problems) -> Self {
        let mut drafts: IndexMap<_, _> =
            config.upstreams.keys().map(|name| (name.clone(), (Policy::empty(), Vec::new()))).collect();
        let (shape, files) = (Shape::of::<spec::File>(), documents.len());
        for document in documents.into_iter().map(Arc::new) {
            let misfits = shape.check(&document);
            let mut file = FileReader { config, document: &document, faulty: Vec::new(), problems };
            for (pointer, problem) in misfits {
                file.faulty.push(pointer);
                file.problems.push(problem);
            }
            let rules = file.entries("rules", |_, spec, source| {
                Rule::compile(spec, source).and_then(|rule| check_issuers(rule, config))
            });
            let entries = file.entries("tools", |name, spec, source| ToolEntry::compile(name, spec, source, config));
            let rate_limits = file.entries("rate_limits", |_, spec, source| RateLimit::compile(spec, source));
            let budgets = file.entries("budgets", |_, spec, source| Budget::compile(spec, source));
            for limit in rate_limits.iter().map(|rate| &rate.limit).chain(budgets.iter().map(|budget| &budget.limit)) {
                file.problems.ok_or_record(known_issuers(limit.audience(), &limit.source, config));
            }
            let (governed, digest) = (file.upstreams(), digest::sha256(document.value.to_string().as_bytes()));
            for (_, (policy, digests)) in drafts.iter_mut().filter(|(name, _)| governed.contains(name)) {
                policy.rules.extend_from_slice(&rules);
                policy.entries.extend_from_slice(&entries);
                policy.rate_limits.extend_from_slice(&rate_limits);
                policy.budgets.extend_from_slice(&budgets);
                digests.push(digest);
            }
        }
        let finished = drafts.into_iter().map(|(name, (mut policy, mut digests))| {
            check_conflicts(&policy, problems);
            if digests.is_empty() && problems.errors() == 0 {
                problems.push(
                    config
                        .at("/upstreams")
                        .key(&name)
                        .key_error(format!("no policy governs `{name}`, so it allows nothing"))
                        .warning(),
                );
            }
            digests.sort_unstable();
            policy.digest = const_hex::encode(&digest::of_fields(digests)[..8]);
            policy.rules.sort_by(|a, b| a.id.cmp(&b.id));
            let restricts_resources =
                |rule: &&Arc<Rule>| rule.is_restriction() && !rule.targets.resources.listed.is_empty();
            policy.resource_restrictions = policy.rules.iter().filter(restricts_resources).cloned().collect();
            (name, Arc::new(policy))
        });
        Self { by_upstream: finished.collect(), files }
    }
}

struct FileReader<'a> {
    config: &'a Config,
    document: &'a Arc<Document>,
    /// Pointers to what has the wrong shape, and has been reported.
    faulty: Vec<String>,
    problems: &'a mut Problems,
}

impl FileReader<'_> {
    /// Compiles each entry of a list or mapping whose shape is right.
    fn entries<S: DeserializeOwned, T>(
        &mut self,
        section: &str,
        compile: impl Fn(&str, S, Source) -> Result<T, Problem>,
    ) -> Vec<Arc<T>> {
        let entries: Vec<(String, &Value)> = match &self.document.value[section] {
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            Value::Object(members) => members.iter().map(|(name, member)| (name.clone(), member)).collect(),
            _ => Vec::new(),
        };
        let mut compiled = Vec::new();
        for (key, value) in entries {
            let at = self.document.at("").key(section).key(&key);
            let within = |pointer: &String| {
                pointer.strip_prefix(&at.pointer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            if !self.faulty.iter().any(within) {
                let source = Source { document: self.document.clone(), pointer: at.pointer.clone() };
                let entry = S::deserialize(value)
                    .map_err(|error| at.error(error.to_string()))
                    .and_then(|spec| compile(&key, spec, source));
                compiled.extend(self.problems.ok_or_record(entry).map(Arc::new));
            }
        }
        compiled
    }

    fn upstreams(&mut self) -> Vec<String> {
        let known = || self.config.upstreams.keys();
        let names = match spec::Upstreams::deserialize(&self.document.value["upstream"]) {
            Ok(spec::Upstreams::One(name)) => vec![name],
            Ok(spec::Upstreams::Several(names)) => names,
            Err(_) => Vec::new(),
        };
        for (index, name) in
            names.iter().enumerate().filter(|(_, name)| *name != "*" && !self.config.upstreams.contains_key(*name))
        {
            let at = self.document.at("/upstream");
            let at = if self.document.value["upstream"].is_array() { at.key(index) } else { at };
            self.problems.push(
                at.error(format!("the config has no upstream `{name}`")).suggest(name, known().map(String::as_str)),
            );
        }
        if names.iter().any(|name| name == "*") { known().cloned().collect() } else { names }
    }
}
