//! Entries that are each valid, and at odds with one another or with the config.

use std::collections::HashMap;

use super::audience::Audience;
use super::source::Source;
use super::{Effect, Policy, Rule, ToolEntry};
use crate::config::Config;
use crate::yaml::{Problem, Problems};

pub(super) fn check_issuers(rule: Rule, config: &Config) -> Result<Rule, Problem> {
    known_issuers(&rule.audience, &rule.source, config)?;
    let providers = config.auth.providers();
    if rule.effect == Effect::Allow && providers.len() > 1 && rule.audience.0.issuers.is_empty() {
        let problem = rule.source.at().key("to").error("with several issuers, an allow must name `issuers`");
        return Err(
            problem.help(format!("one issuer's roles are not another's; the issuers are {}", providers.join(", ")))
        );
    }
    Ok(rule)
}

/// A deny for a misspelled issuer would deny nobody.
pub(super) fn known_issuers(audience: &Audience, source: &Source, config: &Config) -> Result<(), Problem> {
    let known = config.auth.issuers();
    match audience.0.issuers.iter().enumerate().find(|(_, name)| !known.contains(&name.as_str())) {
        None => Ok(()),
        Some((index, name)) => {
            let problem =
                source.at().key("to").key("issuers").key(index).error(format!("the config has no issuer `{name}`"));
            Err(problem.help(format!("the issuers are {}", known.join(", "))).suggest(name, known))
        }
    }
}

pub(super) fn check_conflicts(policy: &Policy, problems: &mut Problems) {
    let limits =
        policy.rate_limits.iter().map(|rate| &rate.limit).chain(policy.budgets.iter().map(|budget| &budget.limit));
    let mut taken = HashMap::new();
    for (id, source) in
        policy.rules.iter().map(|rule| (&rule.id, &rule.source)).chain(limits.map(|limit| (&limit.id, &limit.source)))
    {
        if let Some(first) = taken.insert(id, source) {
            problems
                .push(source.at().key("id").error(format!("the id `{id}` is also used at {}", first.at().origin())));
        }
    }
    let mut by_rank: HashMap<_, Vec<&ToolEntry>> = HashMap::new();
    for entry in &policy.entries {
        let rivals =
            by_rank.entry((entry.rank(), entry.pattern.is_exact().then(|| entry.pattern.as_str()))).or_default();
        rivals.iter().filter_map(|rival| entry.tie(rival)).for_each(|problem| problems.push(problem));
        rivals.push(entry);
    }
}
