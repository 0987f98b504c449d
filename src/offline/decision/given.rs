//! What a test or a command line gives in place of the store and the servers: `seen`, and the values of lookups.

use std::sync::Arc;

use chrono::{DateTime, FixedOffset};
use serde_json::Value;

use super::call::OfflineCall;
use crate::offline::project::{Project, quoted_with_correction};
use crate::policy::{Fetched, Label, Policy};
use crate::text::quoted;

/// A null stands for a lookup that has no value, for example because its tool reports an error.
pub(crate) fn given_facts(
    seen: Vec<String>,
    lookups: impl IntoIterator<Item = (String, Value)>,
    write_started: Option<DateTime<FixedOffset>>,
) -> Fetched {
    let lookups = lookups.into_iter().map(|(name, value)| (name, (!value.is_null()).then(|| Arc::new(value))));
    Fetched { seen: Some(seen), lookups: lookups.collect(), write_started }
}

/// Refuses what is given and would have no effect, since the outcome would then be right for the wrong reason.
pub(crate) fn check_given(project: &Project, policy: &Policy, call: &OfflineCall) -> Result<(), String> {
    let lookups = Vec::from_iter(policy.lookups.iter().map(|lookup| lookup.name.as_str()));
    if let Some((name, _)) = call.given.lookups.iter().find(|(name, _)| !lookups.contains(&name.as_str())) {
        return Err(format!(
            "the policy of `{}` has no lookup {}",
            call.upstream,
            quoted_with_correction(name, lookups)
        ));
    }
    let labels = Vec::from_iter(project.label_names().into_iter().chain(Label::STANDARD));
    if let Some(name) = call.given.seen.iter().flatten().find(|name| !labels.contains(&name.as_str())) {
        return Err(format!("no policy has the label {}", quoted_with_correction(name, labels)));
    }
    if call.given.write_started.is_some() && call.policy_in(policy).settings.verify().is_none() {
        return Err(format!("{} has no `idempotency.verify` that could read when it started", quoted(&call.name)));
    }
    Ok(())
}
