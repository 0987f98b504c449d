//! Checks that enough people can satisfy each `approve` rule.

use std::collections::BTreeSet;

use crate::caller::Caller;
use crate::config::Config;
use crate::policy::{ApprovalRule, Policy};
use crate::text::fold_case;
use crate::yaml::Problems;

/// Only the holders of console keys are known offline, so a rule that people from `login` could satisfy is not judged.
pub(super) fn check(config: &Config, policy: &Policy, problems: &mut Problems) {
    let Some(console) = &config.console else { return };
    for ApprovalRule { rule, approvers } in policy.rules.iter().filter_map(ApprovalRule::of) {
        let issuers = &approvers.by.callers().issuers;
        if console.login.as_ref().is_some_and(|login| issuers.is_empty() || issuers.contains(&login.issuer)) {
            continue;
        }
        let holders = console.api_keys.iter().map(|key| Caller {
            roles: key.roles.clone(),
            scopes: key.scopes.clone(),
            claims: key.claims.clone(),
            ..Caller::new(key.issuer(), &key.subject)
        });
        let qualified =
            BTreeSet::from_iter(holders.filter(|it| approvers.include(it)).map(|it| fold_case(&it.subject)));
        if qualified.len() < approvers.count {
            let (found, needed) = (qualified.len(), approvers.count);
            let message = format!("`by` fits {found} of the people with a console key, and a request needs {needed}");
            let problem = rule.source.at().key("approve").key("by").error(message);
            problems.push(problem.help("until more do, these calls can never be approved").warning());
        }
    }
}
