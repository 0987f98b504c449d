//! Finds entries that are valid on their own but conflict with each other or with the config.

use std::collections::HashMap;

use crate::config::Config;
use crate::policy::compiled::Policy;
use crate::policy::matching::Audience;
use crate::policy::rules::{Effect, Rule};
use crate::policy::source::Source;
use crate::policy::tools::ToolEntry;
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

/// Rules, rate limits and budgets share one namespace of ids.
pub(super) fn check_unique_ids(policy: &Policy, problems: &mut Problems) {
    let rules = policy.rules.iter().map(|rule| (&rule.id, &rule.source));
    let rate_limits = policy.rate_limits.iter().map(|rate| (&rate.limit.id, &rate.limit.source));
    let budgets = policy.budgets.iter().map(|budget| (&budget.limit.id, &budget.limit.source));
    let mut seen = HashMap::new();
    for (id, source) in rules.chain(rate_limits).chain(budgets) {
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
        let group = groups.entry((entry.specificity(), exact_name)).or_default();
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
