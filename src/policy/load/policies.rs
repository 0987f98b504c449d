//! Combines the policy files into one policy for each upstream.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::conflicts::{check_operation_settings, check_tool_entries, check_unique_ids};
use super::discovery::policy_files;
use super::file::CompiledFile;
use super::lookups;
use crate::config::Config;
use crate::crypto::digest;
use crate::policy::compiled::Policy;
use crate::policy::label::compile_partition;
use crate::policy::rules::Rule;
use crate::policy::spec;
use crate::yaml::{Document, Problems, Shape};

/// The policy of each upstream. An upstream that no file names has an empty policy, which allows nothing.
pub(crate) struct Policies {
    pub by_upstream: IndexMap<String, Arc<Policy>>,
    /// The number of policy files that were read.
    pub files: usize,
}

impl Policies {
    pub(crate) fn load(config: &Config, problems: &mut Problems) -> Self {
        let root = config.policy_path();
        let paths = if root.is_file() { Ok(vec![root.clone()]) } else { policy_files(&root, false) };
        let paths = paths.map_err(|error| {
            config.at("/policies").error(format!("cannot read the policies at {}: {error}", root.display()))
        });
        let mut documents = Vec::new();
        for path in problems.ok_or_record(paths).unwrap_or_default() {
            if !is_same_file(&path, config.source().path()) {
                documents.extend(problems.ok_or_record(Document::read(&path)));
            }
        }
        Self::compile(config, documents, problems)
    }

    pub(crate) fn compile(config: &Config, documents: Vec<Document>, problems: &mut Problems) -> Self {
        let shape = Shape::of::<spec::File>();
        let files: Vec<_> =
            documents.into_iter().map(|document| CompiledFile::compile(document, &shape, config, problems)).collect();
        let labels_by = problems.ok_or_record(compile_partition(config)).flatten();
        let mut by_upstream = IndexMap::new();
        for name in config.upstreams.keys() {
            let own_files: Vec<_> = files.iter().filter(|file| file.upstreams.contains(name)).collect();
            let mut policy = combine(&own_files, problems);
            policy.labels_by = labels_by.clone();
            if own_files.is_empty() && problems.errors() == 0 {
                let message = format!("no policy file applies to `{name}`, so nothing is allowed on it");
                problems.push(config.at("/upstreams").key(name).key_error(message).warning());
            }
            by_upstream.insert(name.clone(), Arc::new(policy));
        }
        // An entry that did not compile is missing, and whatever names it would be blamed too.
        if problems.errors() == 0 {
            lookups::check(&by_upstream, problems);
        }
        Self { by_upstream, files: files.len() }
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

/// Builds one upstream's policy from the files that name the upstream.
fn combine(files: &[&CompiledFile], problems: &mut Problems) -> Policy {
    let mut policy = Policy::empty();
    for file in files {
        policy.rules.extend_from_slice(&file.rules);
        policy.tool_entries.extend_from_slice(&file.tools);
        policy.rate_limits.extend_from_slice(&file.rate_limits);
        policy.budgets.extend_from_slice(&file.budgets);
        policy.filters.extend_from_slice(&file.filters);
        policy.lookups.extend_from_slice(&file.lookups);
        policy.labels.extend_from_slice(&file.labels);
    }
    policy.operation_entries =
        policy.tool_entries.iter().filter(|entry| entry.spec.operation.is_some()).cloned().collect();
    check_unique_ids(&policy, problems);
    check_operation_settings(&policy, problems);
    check_tool_entries(&policy, problems);

    let mut digests: Vec<_> = files.iter().map(|file| file.digest).collect();
    digests.sort_unstable();
    policy.digest = const_hex::encode(&digest::of_fields(digests)[..8]);
    policy.rules.sort_by(|a, b| a.id.cmp(&b.id));
    policy.filters.sort_by(|a, b| a.id.cmp(&b.id));
    let restricts_resources = |rule: &&Arc<Rule>| rule.is_restriction() && !rule.targets.resources.listed.is_empty();
    policy.resource_restrictions = policy.rules.iter().filter(restricts_resources).cloned().collect();
    policy
}
