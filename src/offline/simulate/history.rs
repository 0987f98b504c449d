//! Rebuilds each caller's `seen` from the lines so far, with the labels that the current policies give.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::audit_line::{AuditLine, NamedCaller};
use crate::clock::millis;
use crate::offline::decision::{OfflineCall, Unknowns};
use crate::offline::project::Project;
use crate::policy::{Label, Policy};

#[derive(Default)]
pub(super) struct History {
    /// By issuer and subject.
    callers: HashMap<(String, String), CallersLabels>,
}

#[derive(Default)]
struct CallersLabels {
    /// By the value of `labels.by`, which is `None` where the log does not show it. Without `by` the value is empty.
    lists: HashMap<Option<String>, BTreeMap<String, LabelUse>>,
    /// The labels that lines of this log have set, under whatever policy was in force then.
    set_in_log: BTreeSet<String>,
}

/// Times are Unix milliseconds.
struct LabelUse {
    first: i64,
    last: i64,
    /// The last time at which the label surely applied, and did not just possibly apply.
    last_sure: Option<i64>,
}

/// `None` if the log does not show which labels the caller had.
pub(super) type Seen = Option<Vec<String>>;

impl History {
    pub(super) fn clear(&mut self, cleared: &NamedCaller) {
        let is_cleared = |(issuer, subject): &(String, String)| {
            *subject == cleared.subject && cleared.issuer.as_ref().is_none_or(|named| named == issuer)
        };
        self.callers.retain(|caller, _| !is_cleared(caller));
    }

    pub(super) fn seen(&self, project: &Project, policy: &Policy, line: &AuditLine, call: &OfflineCall) -> Seen {
        let none = CallersLabels::default();
        let labels = self.callers.get(&key(call)).unwrap_or(&none);
        let own = partition_of(policy, call, &line.unknowns(call.kind));
        let now = line.started_ms();
        let is_recent = |at: i64| now.saturating_sub(at) < millis(project.config.labels.ttl()).cast_signed();
        // What a rule has read and no line here has set comes from before the log began, or from another replica's log.
        let mut sure = BTreeSet::from_iter(line.seen.iter().filter(|name| !labels.set_in_log.contains(*name)));
        let mut possible = BTreeSet::new();
        for (partition, list) in labels.lists.iter().filter(|(it, _)| own.is_none() || it.is_none() || **it == own) {
            for (name, used) in list.iter().filter(|(_, used)| used.first <= now && is_recent(used.last)) {
                let is_sure = own.is_some() && partition.is_some() && used.last_sure.is_some_and(is_recent);
                if is_sure { &mut sure } else { &mut possible }.insert(name);
            }
        }
        possible.is_subset(&sure).then(|| sure.into_iter().cloned().collect())
    }

    /// `is_sent` says whether the call counts as sent or replayed under the current policy.
    pub(super) fn add(&mut self, policy: &Policy, line: &AuditLine, call: &OfflineCall, is_sent: bool) {
        let target = call.policy_in(policy);
        if call.is_subscription || target.labels.is_empty() && line.labels.is_empty() {
            return;
        }
        let labels = self.callers.entry(key(call)).or_default();
        labels.set_in_log.extend(line.labels.iter().cloned());
        if !is_sent {
            return;
        }
        let unknowns = line.unknowns(call.kind);
        let is_same_policy = line.policy.as_ref() == Some(&policy.digest);
        let applies = |label: &Label| match &label.when {
            Some(_) if is_same_policy && line.has_delivered() => Some(line.labels.contains(&label.name)),
            Some(when) if unknowns.affect_expression(when) => None,
            _ => Some(label.applies(call.facts(None))),
        };
        let list = labels.lists.entry(partition_of(policy, call, &unknowns)).or_default();
        let now = line.started_ms();
        for (label, applies) in target.labels.iter().map(|label| (label, applies(label))) {
            if applies != Some(false) {
                let used =
                    list.entry(label.name.clone()).or_insert(LabelUse { first: now, last: now, last_sure: None });
                used.first = used.first.min(now);
                used.last = used.last.max(now);
                used.last_sure = used.last_sure.max(applies.map(|_| now));
            }
        }
    }
}

fn key(call: &OfflineCall) -> (String, String) {
    (call.caller.issuer.clone(), call.caller.subject.clone())
}

fn partition_of(policy: &Policy, call: &OfflineCall, unknowns: &Unknowns) -> Option<String> {
    match &policy.labels_by {
        None => Some(String::new()),
        Some(by) if unknowns.affect_expression(by) => None,
        Some(by) => by.text(call.facts(None)).ok(),
    }
}
