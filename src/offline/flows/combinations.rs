//! Finds the callers who can leak only because they belong to several audiences at once.
//!
//! Someone who holds every role does not stand for them all. A deny for one of the roles can stop that caller, and an
//! audience can also be a subject or a claim. A leak takes three calls, so up to three audiences are tried together.

use std::collections::HashMap;

use super::audiences::Profile;
use super::paths::{AudienceFlows, FlowTarget, FlowVerdict, flows_of, reachable};
use super::targets::Callable;
use crate::policy::Label;

/// The combinations of `parts` that have a worse verdict for some target than anything in `shown`, or before them.
pub(super) fn worse_than(shown: &[AudienceFlows], parts: &[Profile], callables: &[Callable]) -> Vec<AudienceFlows> {
    let mut worst = Worst::default();
    for flows in shown {
        worst.raise(flows);
    }
    let reaches = |profile: &Profile, label| !reachable(profile, callables, label).is_empty();
    let reaching = |label| Vec::from_iter(parts.iter().filter(|part| reaches(part, label)));
    let [untrusted, private] = [Label::UNTRUSTED, Label::PRIVATE].map(|label| without_needless_roles(reaching(label)));
    let mut found = Vec::new();
    let mut try_caller = |caller: &Profile| {
        let flows = flows_of(caller, callables);
        if worst.raise(&flows) {
            found.push(flows);
        }
    };
    // A further audience can only bring further restrictions, so one is added only for what the caller lacks.
    let with_source = |caller: &Profile, label, sources: &[&Profile], next: &mut dyn FnMut(&Profile)| {
        if reaches(caller, label) {
            return next(caller);
        }
        sources.iter().filter_map(|source| caller.with(source)).for_each(|joined| next(&joined));
    };
    for sender in reaching(Label::OUTBOUND) {
        with_source(sender, Label::UNTRUSTED, &untrusted, &mut |reader| {
            with_source(reader, Label::PRIVATE, &private, &mut try_caller);
        });
    }
    found
}

fn without_needless_roles(sources: Vec<&Profile>) -> Vec<&Profile> {
    sources.iter().copied().filter(|source| !sources.iter().any(|other| source.only_adds_roles_to(other))).collect()
}

#[derive(Default)]
struct Worst(HashMap<FlowTarget, FlowVerdict>);

impl Worst {
    /// Returns whether any verdict was new or worse.
    fn raise(&mut self, flows: &AudienceFlows) -> bool {
        let mut is_worse = false;
        for exit in &flows.outbound {
            if self.0.get(&exit.target).is_none_or(|known| *known < exit.verdict) {
                self.0.insert(exit.target.clone(), exit.verdict);
                is_worse = true;
            }
        }
        is_worse
    }
}
