//! Checks the lookups, which tie together the files of one upstream and the policies of several.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::policy::compiled::Policy;
use crate::policy::condition::Expression;
use crate::policy::lookup_tool::LookupTool;
use crate::yaml::{Location, Problems};

pub(super) fn check(by_upstream: &IndexMap<String, Arc<Policy>>, problems: &mut Problems) {
    for (upstream, policy) in by_upstream {
        check_unique_names(policy, problems);
        for rule in &policy.rules {
            if let Some(when) = &rule.when {
                check_defined(when, &rule.source.at().key("when"), upstream, policy, problems);
            }
        }
        for entry in &policy.tool_entries {
            for (key, condition) in entry.verify.iter().flat_map(|verify| verify.conditions()) {
                let at = entry.source.at().key("idempotency").key("verify").key(key);
                check_defined(condition, &at, upstream, policy, problems);
            }
        }
        for lookup in &policy.lookups {
            let asked = lookup.upstream_for(upstream);
            if let Err(fault) = LookupTool::find(lookup, &by_upstream[asked]) {
                let message = format!("`{}` of `{asked}` cannot be a lookup, because it {fault}", lookup.tool);
                problems.push(lookup.source.at().key("tool").error(message));
            }
        }
    }
}

fn check_unique_names(policy: &Policy, problems: &mut Problems) {
    let mut defined = HashMap::new();
    for lookup in &policy.lookups {
        if let Some(earlier) = defined.insert(&lookup.name, &lookup.source) {
            let message = format!("the lookup `{}` is also defined at {}", lookup.name, earlier.at().origin());
            problems.push(lookup.source.at().key_error(message));
        }
    }
}

fn check_defined(condition: &Expression, at: &Location, upstream: &str, policy: &Policy, problems: &mut Problems) {
    let defined = || policy.lookups.iter().map(|lookup| lookup.name.as_str());
    for name in condition.lookups.iter().filter(|name| !defined().any(|known| known == *name)) {
        let problem = at.error(format!("the policy of `{upstream}` has no lookup `{name}`"));
        problems.push(problem.help("define it under `lookups`").suggest(name, defined()));
    }
}
