//! Warns about allow rules that have no effect, or an unexpected one.

use std::collections::{HashMap, HashSet};

use crate::offline::project::Project;
use crate::offline::withheld::why_withheld;
use crate::policy::{Effect, Policy, Rule};
use crate::text::quoted;
use crate::yaml::{Problem, Problems};

/// Warns of an allow that a deny overrides on all its tools, and of an allowed tool that has no `effect` or that the
/// gateway withholds for its schema.
pub(super) fn check(project: &Project, upstream: &str, policy: &Policy, problems: &mut Problems) {
    // Both hold rules by their ids.
    let mut granting = HashSet::new();
    let mut overriding_deny_by_allow = HashMap::new();
    for tool in project.tool_policies(upstream, policy) {
        let name = &*tool.target().name;
        let denies: Vec<_> = tool.rules.iter().filter(|rule| rule.effect == Effect::Deny).collect();
        let mut first_granting = None;
        for allow in tool.rules.iter().filter(|rule| rule.effect == Effect::Allow) {
            if let Some(deny) = denies.iter().find(|deny| deny.always_overrides(allow)) {
                overriding_deny_by_allow.insert(allow.id.clone(), deny.id.clone());
            } else {
                granting.insert(allow.id.clone());
                first_granting.get_or_insert(allow);
            }
        }
        if let Some(allow) = first_granting.filter(|_| tool.settings.effect.is_none() && tool.settings.key.is_none()) {
            let help =
                "it is treated as a write with no idempotency key; set `effect: read` or `effect: write` under `tools`";
            problems.push(
                warn(allow, format!("`{}` is allowed and has no `effect`", tool.target().full_name())).help(help),
            );
        }
        if let Some(allow) = first_granting
            && let Some(pinned) = project.pinned.get(upstream).and_then(|tools| tools.get(name))
            && let Some(why) = why_withheld(pinned, &project.config.upstreams[upstream])
        {
            let help = "take it out of the rule, or have the server's schema corrected and run `toolgate pin`";
            problems.push(warn(allow, format!("{} is allowed, but {why}", quoted(name))).help(help));
        }
    }
    for allow in policy.rules.iter().filter(|rule| rule.targets.names_only_tools() && !granting.contains(&rule.id)) {
        if let Some(deny) = overriding_deny_by_allow.get(&allow.id) {
            problems.push(warn(allow, format!("this allow grants nothing, because the deny `{deny}` always beats it")));
        }
    }
}

fn warn(allow: &Rule, message: String) -> Problem {
    allow.source.at().key("allow").key_error(message).warning()
}
