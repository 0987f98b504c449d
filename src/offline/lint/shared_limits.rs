//! Warns of an `across_upstreams` that has nothing to count together.

use crate::offline::project::Project;
use crate::policy::{Limit, Policy, TargetPolicy};
use crate::yaml::Problems;

pub(super) fn check(project: &Project, upstream: &str, policy: &Policy, problems: &mut Problems) {
    for limit in policy.limits() {
        // A limit is in the policy of each of its upstreams, and is checked with the first.
        let is_first = |upstreams: &[String]| upstreams.first().is_some_and(|first| first == upstream);
        let Some(shared) = limit.shared.as_ref().filter(|shared| is_first(&shared.upstreams)) else { continue };
        let counted = Vec::from_iter(shared.upstreams.iter().filter(|name| may_count(project, name, limit)));
        let (cause, help) = match (&shared.upstreams[..], &counted[..]) {
            ([only], _) => {
                (format!("this file governs only `{only}`"), "list the others under `upstream`, or remove it")
            }
            (_, [only]) => {
                (format!("only `{only}` has any of these tools"), "name the others' tools too, or remove it")
            }
            _ => continue,
        };
        let at = limit.source.at().key("across_upstreams");
        problems.push(at.key_error(format!("`across_upstreams` does nothing, because {cause}")).help(help).warning());
    }
}

/// Only a lock file can show that a limit covers nothing at an upstream, and it lists only tools.
fn may_count(project: &Project, upstream: &str, limit: &Limit) -> bool {
    if !project.is_pinned(upstream) || !limit.targets.names_only_tools() {
        return true;
    }
    let is_covered = |tool: &TargetPolicy| limit.targets.tools.contains_tool(tool.target().full_name());
    let policy = project.policy(upstream);
    policy.is_ok_and(|policy| project.tool_policies(upstream, policy).iter().any(|tool| is_covered(tool)))
}
