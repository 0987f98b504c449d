//! Warns where `TOOL#OPERATION` may not mean what it seems to. A tool's own name can have a `#`, so none of this is an
//! error. The names that a lock file rules out are reported by [`super::targets`] and [`super::tool_entries`].

use super::guard::Guard;
use crate::catalog::Tool;
use crate::offline::likely_operations::{LikelyOperations, help_with_setting};
use crate::offline::project::Project;
use crate::policy::{Policy, ToolName};
use crate::text::Pattern;
use crate::yaml::{Problem, Problems};

pub(super) fn check(project: &Project, upstream: &str, policy: &Policy, guards: &[Guard], problems: &mut Problems) {
    let mut check_pattern = |pattern: &Pattern, locate: &dyn Fn(String) -> Problem| {
        for (message, help) in find_mistakes(project, upstream, policy, pattern) {
            problems.push(locate(message).help(help).warning());
        }
    };
    let guards = guards
        .iter()
        .filter(|guard| guard.targets.tools.listed.iter().chain(&guard.targets.tools.except).any(has_hash));
    let guards =
        Vec::from_iter(guards.filter(|guard| policy.all_targets().any(|own| std::ptr::eq(own, guard.targets))));
    for guard in &guards {
        let names = &guard.targets.tools;
        // An exception may also be a resource's URI, in which a `#` is common.
        let except = if guard.targets.resources.listed.is_empty() { &names.except[..] } else { &[] };
        for (key, patterns) in [("tools", &names.listed[..]), ("except", except)] {
            for (index, pattern) in patterns.iter().enumerate() {
                check_pattern(pattern, &|message| guard.targets_at.key(key).key(index).error(message));
            }
        }
    }
    for entry in &policy.tool_entries {
        check_pattern(&entry.pattern, &|message| entry.source.at().key_error(message));
    }
    for guard in guards {
        let listed = guard.targets.tools.listed.iter().map(|pattern| policy.read_tool_name(pattern.as_str()));
        for name in listed.filter(|name| name.operation.is_some() && !guard.targets.tools.contains_tool(*name)) {
            problems.push(
                guard.targets_at.key("except").key_error(format!("this takes out all that `{name}` names")).warning(),
            );
        }
    }
}

fn has_hash(pattern: &Pattern) -> bool {
    pattern.as_str().contains('#')
}

/// Each is a message and its help.
fn find_mistakes(project: &Project, upstream: &str, policy: &Policy, pattern: &Pattern) -> Vec<(String, String)> {
    let Some(ToolName { tool, operation: Some(operation) }) = ToolName::readings(pattern.as_str()).next() else {
        return Vec::new();
    };
    let names_operation = |policy: &Policy| policy.read_tool_name(pattern.as_str()).operation.is_some();
    let lacks_setting = |name: &str, tool: Option<&Tool>| {
        let message =
            format!("on `{upstream}`, `{name}` has no `operation` setting, so `{pattern}` covers none of its calls");
        (message, help_with_setting(name, tool))
    };
    let Some(tools) = project.pinned.get(upstream) else {
        if names_operation(policy) {
            return Vec::new();
        }
        let (message, help) = lacks_setting(tool, None);
        return vec![(message, format!("{help}; if the `#` is part of the tool's name, run `toolgate pin`"))];
    };

    let mut mistakes = Vec::new();
    for name in tools.keys().filter(|name| pattern.matches(name) && policy.read_tool_name(name).operation.is_some()) {
        let message = format!("the tool `{name}` is never offered, because its name reads as an operation");
        mistakes.push((message, "to use it, take `operation` off the tool whose name it starts with".to_owned()));
    }
    // Otherwise the pattern is for tools with a `#` in their names, or matches nothing, which is an error.
    if project.policies.by_upstream.values().any(|policy| names_operation(policy)) {
        let (named_tools, named_operations) = (Pattern::new(tool), Pattern::new(operation));
        let has_operation = |likely: LikelyOperations| likely.names.iter().any(|name| named_operations.matches(name));
        for tool in tools.values().filter(|tool| named_tools.matches(&tool.name)) {
            let seems_meant = named_tools.is_exact() || LikelyOperations::of(tool).is_some_and(has_operation);
            if seems_meant && policy.tool(&tool.name).settings.operations.is_none() {
                mistakes.push(lacks_setting(&tool.name, Some(tool)));
            }
        }
    }
    mistakes
}
