//! A config with its policies and lock files.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::config::{Config, Environment};
use crate::policy::{Policies, Policy};
use crate::text::{Pattern, closest, quoted};
use crate::upstream::Isolation;
use crate::yaml::Problems;

/// A config with its policies and lock files. Loading it needs no network and no secret.
pub(crate) struct Project {
    pub config: Config,
    pub policies: Policies,
    /// By upstream.
    pub locks: HashMap<String, LockFile>,
    pub pinned: PinnedTools,
}

/// The reviewed tools of each upstream that has a lock file, by name.
pub(crate) type PinnedTools = HashMap<String, IndexMap<String, Arc<Tool>>>;

impl Project {
    /// Gives a project also where policies have mistakes, so that the rest can be checked.
    pub(crate) fn load(path: &Path, problems: &mut Problems) -> Option<Self> {
        let config = Config::load(path, Environment::Optional, problems)?;
        Some(Self::of(config, problems))
    }

    /// Reads the policies and lock files of `config`, each once.
    pub(crate) fn of(config: Config, problems: &mut Problems) -> Self {
        let policies = Policies::load(&config, problems);
        for upstream in config.upstreams.keys() {
            problems.ok_or_record(Isolation::compile(&config, upstream));
        }
        let locks = read_locks(&config, problems);
        let pinned = locks.iter().map(|(upstream, lock)| (upstream.clone(), compile_tools(lock))).collect();
        Self { config, policies, locks, pinned }
    }

    /// A project whose files have no mistakes.
    pub(crate) fn open(path: &Path) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let project = Self::load(path, &mut problems);
        problems.or_fail(project)
    }

    pub(crate) fn policy(&self, upstream: &str) -> Result<&Arc<Policy>, String> {
        self.policies.by_upstream.get(upstream).ok_or_else(|| unknown_upstream(&self.config, upstream))
    }

    /// The lock file's tools, or else those that rules name exactly.
    pub(super) fn tool_names<'a>(&'a self, upstream: &str, policy: &'a Policy) -> BTreeSet<&'a str> {
        let named =
            policy.rules.iter().flat_map(|rule| &rule.targets.tools.listed).filter(|pattern| pattern.is_exact());
        match self.pinned.get(upstream) {
            Some(tools) => tools.keys().map(String::as_str).collect(),
            None => named.map(Pattern::as_str).collect(),
        }
    }

    /// The secrets in the upstream's settings that some callers may not have.
    pub(super) fn per_caller_secrets(&self, upstream: &str) -> BTreeSet<&str> {
        let used = self.config.upstreams[upstream].templates().flat_map(|template| template.secrets());
        used.filter(|name| self.config.secrets.get(*name).is_some_and(|secret| secret.is_per_caller())).collect()
    }

    pub(crate) fn is_pinned(&self, upstream: &str) -> bool {
        self.pinned.contains_key(upstream)
    }
}

fn read_locks(config: &Config, problems: &mut Problems) -> HashMap<String, LockFile> {
    let mut locks = HashMap::new();
    for name in config.upstreams.keys() {
        match LockFile::read(&LockFile::path(config, name)) {
            Ok(Some(lock)) => {
                locks.insert(name.clone(), lock);
            }
            Ok(None) if config.strict => {
                let message = format!("`{name}` has no lock file, which `strict` requires");
                let problem = config.at("/upstreams").key(name).key_error(message);
                problems.push(problem.help(format!("run `toolgate pin {name}`")));
            }
            Ok(None) => {}
            Err(problem) => problems.push(problem),
        }
    }
    locks
}

fn compile_tools(lock: &LockFile) -> IndexMap<String, Arc<Tool>> {
    let tools = lock.definitions().filter_map(|(_, definition)| Tool::new(definition.clone()));
    tools.map(|tool| (tool.name.clone(), Arc::new(tool))).collect()
}

pub(crate) fn unknown_upstream(config: &Config, name: &str) -> String {
    let meant = closest(name, config.upstreams.keys().map(String::as_str));
    let help = meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
    format!("the config has no upstream {}{help}", quoted(name))
}
