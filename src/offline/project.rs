//! A config with its policies and lock files.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::config::endpoint::MergedEndpoint;
use crate::config::{Config, Environment};
use crate::gateway::Snapshot;
use crate::names::UpstreamName;
use crate::policy::{Policies, Policy, TargetPolicy};
use crate::schema::ToolSignature;
use crate::text::{closest, quoted};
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

    /// What a running gateway has in force, whatever the files say by now.
    pub(crate) fn in_force(snapshot: &Snapshot) -> Self {
        let backends =
            || snapshot.config.upstreams.keys().filter_map(|name| snapshot.backend(&UpstreamName::new(name)));
        let by_upstream = backends().map(|it| (it.name.as_str().to_owned(), it.policy.clone())).collect();
        let locks =
            HashMap::from_iter(backends().filter_map(|it| Some((it.name.as_str().to_owned(), it.lock.clone()?))));
        let pinned = locks.iter().map(|(upstream, lock)| (upstream.clone(), compile_tools(lock))).collect();
        Self { config: snapshot.config.clone(), policies: Policies { by_upstream, files: 0 }, locks, pinned }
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

    /// For a command that takes an upstream or an endpoint. `None` if `name` is an upstream.
    pub(crate) fn endpoint(&self, name: &str) -> Result<Option<&MergedEndpoint>, String> {
        let config = &self.config;
        if config.endpoint_names().any(|known| known == name) {
            return Ok(config.endpoints.get(name));
        }
        let kinds = if config.endpoints.is_empty() { "upstream" } else { "upstream or endpoint" };
        Err(unknown_name(kinds, name, config.endpoint_names()))
    }

    /// The lock file's tools, or else those that rules name exactly or that have the `operation` setting.
    pub(super) fn tool_names<'a>(&'a self, upstream: &str, policy: &'a Policy) -> BTreeSet<&'a str> {
        if let Some(tools) = self.pinned.get(upstream) {
            return tools.keys().map(String::as_str).collect();
        }
        let with_operations = policy.tool_entries.iter().filter(|entry| entry.spec.operation.is_some());
        let of_rules = policy.rules.iter().flat_map(|rule| &rule.targets.tools.listed);
        let named = of_rules.chain(with_operations.map(|entry| &entry.pattern));
        named.map(|pattern| policy.read_tool_name(pattern.as_str()).tool).filter(|name| !name.contains('*')).collect()
    }

    /// As [`Tool::policies`], also for a tool that no lock file describes.
    pub(super) fn policies_of_tool(&self, upstream: &str, policy: &Policy, name: &str) -> Vec<Arc<TargetPolicy>> {
        if let Some(tool) = self.pinned.get(upstream).and_then(|tools| tools.get(name)) {
            return tool.policies(policy);
        }
        let tool = policy.tool(name);
        if tool.settings.operations.is_none() {
            return vec![tool];
        }
        ToolSignature { server: None, policy: &tool }.operations(|operation| policy.operation(&tool, operation))
    }

    /// The policy of each of [`Self::tool_names`], or of each of its operations.
    pub(super) fn tool_policies(&self, upstream: &str, policy: &Policy) -> Vec<Arc<TargetPolicy>> {
        let names = self.tool_names(upstream, policy);
        names.into_iter().flat_map(|name| self.policies_of_tool(upstream, policy, name)).collect()
    }

    /// The secrets in the upstream's settings that some callers may not have.
    pub(super) fn per_caller_secrets(&self, upstream: &str) -> BTreeSet<&str> {
        let used = self.config.upstreams[upstream].templates().flat_map(|template| template.secrets());
        used.filter(|name| self.config.secrets.get(*name).is_some_and(|secret| secret.is_per_caller())).collect()
    }

    /// Every label that some policy gives.
    pub(super) fn label_names(&self) -> BTreeSet<&str> {
        self.policies.by_upstream.values().flat_map(|policy| &policy.labels).map(|label| label.name.as_str()).collect()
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
    if config.endpoints.contains_key(name) {
        return format!("`{name}` is an endpoint; name one of its upstreams");
    }
    unknown_name("upstream", name, config.upstreams.keys())
}

fn unknown_name<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> String {
    format!("the config has no {kind} {}", quoted_with_correction(name, known.map(String::as_str)))
}

/// Ends a message about a name that is not among the `known` ones.
pub(super) fn quoted_with_correction<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let help = closest(name, known).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
    format!("{}{help}", quoted(name))
}
