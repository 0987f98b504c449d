//! Checks lookups against the tools that they call, and `idempotency.verify` against the keys that it settles.

use std::collections::HashMap;
use std::sync::Arc;

use super::pinned::{GovernedTools, PinnedTool, ToolsByName};
use crate::offline::project::Project;
use crate::policy::{Expression, KeySettings, KeySource, Lookup, Policy, TargetPolicy, ToolEntry, Verify};
use crate::text::Pattern;
use crate::yaml::Problems;

/// Reports a tool or an argument that the lock file lacks, and a required argument that the lookup leaves out.
pub(super) fn check_names(
    upstream: &str,
    policy: &Policy,
    pinned: &HashMap<&str, ToolsByName>,
    problems: &mut Problems,
) {
    for lookup in &policy.lookups {
        let Some(tools) = pinned.get(lookup.upstream_for(upstream)) else { continue };
        let (tools, name) = (GovernedTools(vec![tools]), Pattern::new(&lookup.tool));
        match tools.matching(&name).first() {
            Some(tool) => check_arguments(lookup, tool, problems),
            None => problems.push(tools.no_such_tool(&name, |message| lookup.source.at().key("tool").error(message))),
        }
    }
}

fn check_arguments(lookup: &Lookup, tool: &PinnedTool, problems: &mut Problems) {
    let at = lookup.source.at();
    let settings = &tool.policy.settings;
    for argument in lookup.arguments.keys() {
        let at = at.key("arguments").key(argument);
        if settings.inject.contains_key(argument) {
            problems.push(at.key_error(format!("the gateway injects `{argument}`, so a lookup cannot give it")));
        } else if !tool.declares(argument) {
            problems.push(tool.no_such_argument(&at, argument));
        }
    }
    let schema = tool.signature().combined_view();
    let is_supplied = |name: &str| {
        lookup.arguments.contains_key(name)
            || settings.inject.contains_key(name)
            || tool.arguments().member(name).has_default()
            || settings.operations.as_ref().is_some_and(|operations| operations.argument == name)
    };
    for missing in schema.names().filter(|name| schema.requires(name) && !is_supplied(name)) {
        problems
            .push(at.key("tool").error(format!("`{}` requires `{missing}`, which the lookup leaves out", tool.name())));
    }
}

pub(super) fn check(project: &Project, upstream: &str, policy: &Policy, problems: &mut Problems) {
    let of_verify = policy.tool_entries.iter().flat_map(|entry| &entry.verify).flat_map(|verify| verify.conditions());
    let conditions = policy.rules.iter().flat_map(|rule| &rule.when).chain(of_verify.map(|(_, condition)| condition));
    let read = Vec::from_iter(policy.lookups_read_by(conditions).map(|lookup| &lookup.name));
    // A condition that has failed to load may be the one that reads it.
    let has_loaded_fully = problems.errors() == 0;
    for lookup in policy.lookups.iter().filter(|lookup| has_loaded_fully && !read.contains(&&lookup.name)) {
        problems
            .push(lookup.source.at().key_error(format!("no condition reads the lookup `{}`", lookup.name)).warning());
    }
    if policy.lookups.is_empty() {
        return;
    }
    let tools = project.tool_policies(upstream, policy);
    for entry in &policy.tool_entries {
        check_shared_verify(entry, &tools, policy, problems);
    }
    for tool in &tools {
        let name = tool.target().full_name();
        let mut of_rules = policy.lookups_read_by(tool.rules.iter().flat_map(|rule| &rule.when));
        if let Some(excess) = of_rules.nth(Lookup::MAX_PER_CALL) {
            let message = format!(
                "the rules for `{name}` read more than the {} lookups that a call may make",
                Lookup::MAX_PER_CALL
            );
            problems.push(excess.source.at().key_error(message).help("any further one has no value").warning());
        }
        for entry in
            policy.tool_entries.iter().filter(|entry| entry.verify.is_some() && name.is_matched_by(&entry.pattern))
        {
            let at = entry.source.at().key("idempotency").key("verify");
            let problem = match tool.settings.key.as_deref() {
                Some(key) if key.verify.is_none() => at
                    .key_error(format!("this does not apply to `{name}`, whose own `idempotency` replaces it"))
                    .help("repeat `verify` there"),
                Some(key) if is_blind_to_key(policy, key) => at
                    .key_error("the model chooses the key, so another write with the same arguments could be taken for this one")
                    .help("derive the key with `key: { from: [...] }`, or look for the key itself if the server keeps it"),
                _ => continue,
            };
            problems.push(problem.warning());
        }
    }
}

/// One `verify` for several writes takes the effect of any of them for that of the others, unless it tells them apart.
fn check_shared_verify(entry: &ToolEntry, tools: &[Arc<TargetPolicy>], policy: &Policy, problems: &mut Problems) {
    let Some(verify) = entry.verify.as_deref() else { return };
    let mut verified = tools.iter().filter(|tool| tool.settings.verify().is_some_and(|own| std::ptr::eq(own, verify)));
    let (Some(first), Some(second)) = (verified.next(), verified.next()) else { return };
    let tells_them_apart = match &first.settings.operations {
        Some(operations) if first.target().name == second.target().name => reads(policy, verify, &operations.argument),
        _ => expressions(policy, verify).any(Expression::reads_tool),
    };
    if !tells_them_apart {
        let [first, second] = [first, second].map(|tool| tool.target().full_name());
        let message = format!("this cannot tell an effect of `{first}` from one of `{second}`");
        let problem = entry.source.at().key("idempotency").key("verify").key_error(message);
        problems.push(problem.help("give each write a `verify` of its own").warning());
    }
}

/// Whether the model chooses the key, and neither `verify` nor its lookups read it.
fn is_blind_to_key(policy: &Policy, key: &KeySettings) -> bool {
    let (KeySource::Argument { name, .. }, Some(verify)) = (&key.source, &key.verify) else { return false };
    !reads(policy, verify, name)
}

fn reads(policy: &Policy, verify: &Verify, argument: &str) -> bool {
    expressions(policy, verify).flat_map(|expression| &expression.uses).any(|used| used.argument() == argument)
}

/// The conditions, and the arguments of their lookups.
fn expressions<'a>(policy: &'a Policy, verify: &'a Verify) -> impl Iterator<Item = &'a Expression> {
    let conditions = || verify.conditions().map(|(_, condition)| condition);
    conditions().chain(policy.lookups_read_by(conditions()).flat_map(|lookup| lookup.arguments.values()))
}
