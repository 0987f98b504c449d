//! Finds entries that are valid on their own but conflict with each other or with the config.

use std::collections::HashMap;

use crate::config::Config;
use crate::policy::compiled::Policy;
use crate::policy::matching::Audience;
use crate::policy::rules::{Effect, Rule};
use crate::policy::source::Source;
use crate::policy::tools::ToolEntry;
use crate::text::Pattern;
use crate::yaml::{Problem, Problems};

pub(super) fn check_rule_issuers(rule: &Rule, config: &Config) -> Result<(), Problem> {
    check_issuers_exist(&rule.audience, &rule.source, config)?;
    let providers = config.auth.providers();
    if rule.effect == Effect::Allow && providers.len() > 1 && rule.audience.callers().issuers.is_empty() {
        let problem = rule.source.at().key("to").error("with several issuers, an allow must name `issuers`");
        let help = format!(
            "the same role can mean different things at different issuers; the issuers are {}",
            providers.join(", ")
        );
        return Err(problem.help(help));
    }
    Ok(())
}

/// An `approve` rule that nobody could ever satisfy is an error. A rule in monitor mode asks nobody.
pub(super) fn check_approvers(rule: &Rule, config: &Config) -> Result<(), Problem> {
    let Some(approvers) = rule.approvers.as_ref().filter(|_| !rule.monitor) else { return Ok(()) };
    let at = rule.source.at().key("approve");
    let Some(console) = &config.console else {
        let problem = at.key_error("an `approve` rule needs a `console` in the config, where people decide");
        return Err(problem.help("`toolgate api-key SUBJECT --console` makes a key for an approver"));
    };
    let known = console.issuers();
    let named = &approvers.by.callers().issuers;
    let help = format!("the console's issuers are {}", known.join(", "));
    if let Some(index) = named.iter().position(|name| !known.contains(&name.as_str())) {
        let message = format!("nobody signs in to the console with the issuer `{}`", named[index]);
        return Err(at.key("by").key("issuers").key(index).error(message).help(help));
    }
    if known.len() > 1 && named.is_empty() {
        return Err(at.key("by").error("with several issuers in the console, `by` must name `issuers`").help(help));
    }
    Ok(())
}

/// An unknown issuer is an error, because a deny for a misspelled issuer would deny nobody.
pub(super) fn check_issuers_exist(audience: &Audience, source: &Source, config: &Config) -> Result<(), Problem> {
    let known = config.auth.issuers();
    for (index, name) in audience.callers().issuers.iter().enumerate() {
        if !known.iter().any(|issuer| audience.name_matches(issuer, name)) {
            let at = source.at().key("to").key("issuers").key(index);
            let problem = at.error(format!("the config has no issuer `{name}`"));
            return Err(problem.help(format!("the issuers are {}", known.join(", "))).suggest(name, known));
        }
    }
    Ok(())
}

/// Rules, rate limits, budgets and filters share one namespace of ids.
pub(super) fn check_unique_ids(policy: &Policy, problems: &mut Problems) {
    let rules = policy.rules.iter().map(|rule| (&rule.id, &rule.source));
    let rate_limits = policy.rate_limits.iter().map(|rate| (&rate.limit.id, &rate.limit.source));
    let budgets = policy.budgets.iter().map(|budget| (&budget.limit.id, &budget.limit.source));
    let filters = policy.filters.iter().map(|filter| (&filter.id, &filter.source));
    let mut seen = HashMap::new();
    for (id, source) in rules.chain(rate_limits).chain(budgets).chain(filters) {
        if let Some(earlier) = seen.insert(id, source) {
            let message = format!("the id `{id}` is also used at {}", earlier.at().origin());
            problems.push(source.at().key("id").error(message));
        }
    }
}

/// Reports equally specific entries that give one tool different values for a setting.
pub(super) fn check_tool_entries(policy: &Policy, problems: &mut Problems) {
    let mut groups: HashMap<_, Vec<&ToolEntry>> = HashMap::new();
    for entry in &policy.tool_entries {
        // Different exact names never overlap, so they need not be compared.
        let exact_name = entry.pattern.is_exact().then(|| entry.pattern.as_str());
        // An operation's entry outranks any entry of its tool.
        let is_for_operations = policy.read_tool_name(entry.pattern.as_str()).operation.is_some();
        let group = groups.entry((is_for_operations, entry.specificity(), exact_name)).or_default();
        for earlier in group.iter() {
            if let Some(setting) = entry.conflicting_setting(earlier) {
                let origin = earlier.source.at().origin();
                let message =
                    format!("`{}` at {origin} is just as specific and sets `{setting}` differently", earlier.pattern);
                problems.push(entry.source.at().key(setting).error(message));
            }
        }
        group.push(entry);
    }
}

/// Reports the settings that would take the choice of the operation away from the argument that names it.
pub(super) fn check_operation_settings(policy: &Policy, problems: &mut Problems) {
    for entry in policy.tool_entries.iter().filter(|_| policy.has_operations()) {
        let at = entry.source.at();
        let name = policy.read_tool_name(entry.pattern.as_str());
        if name.operation.is_some() && entry.spec.operation.is_some() {
            let problem = at.key("operation").key_error("an operation cannot have operations of its own");
            problems.push(problem.help(format!("set `operation` only on `{}`", name.tool)));
        }
        let tools = Pattern::new(name.tool);
        let overlapping = policy.operation_entries.iter().filter(|other| other.pattern.overlaps(&tools));
        let mut arguments = overlapping.filter_map(|other| other.spec.operation.as_ref());
        let key_argument = entry.spec.idempotency.as_ref().and_then(|idempotency| idempotency.argument.as_ref());
        if let Some(argument) = arguments.clone().find(|argument| Some(*argument) == key_argument) {
            let message = format!("`{argument}` names the operation, and so cannot hold the key");
            problems.push(at.key("idempotency").key("argument").error(message));
        }
        if let Some(argument) = arguments.find(|argument| entry.inject.contains_key(*argument)) {
            let message = format!("`{argument}` names the operation, and so cannot be injected");
            problems
                .push(at.key("inject").key(argument).key_error(message).help("allow only the operation that you want"));
        }
    }
}
