//! The approval requests for one call, and what they mean for a client that sends that call.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::request::{ApprovalRequest, ApprovalState};
use crate::clock::millis;
use crate::policy::ApprovalRule;

/// A used approval is remembered for at least this long, also after its request has expired. A new request can then warn
/// that an identical call has run.
const REMEMBER_USE_FOR: Duration = Duration::from_secs(24 * 3600);
/// Past this, the oldest request that has ended is forgotten.
const MAX_REQUESTS: usize = 32;

/// A keyed digest of all that makes two calls the same.
pub(in crate::gateway) struct CallKey(pub String);

/// Oldest first.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    pub requests: Vec<ApprovalRequest>,
}

/// What a call needs of an approval.
#[derive(Clone, Copy)]
pub(in crate::gateway) struct Needs<'a> {
    pub call: &'a CallKey,
    /// Never empty.
    pub rules: &'a [ApprovalRule],
    /// The owner that the caller's key has now.
    pub owner: Option<&'a str>,
    /// The id of the write's record, if the call has a key.
    pub record: Option<&'a str>,
    /// The token of the round that this call goes on with. If that round holds an approval, the call may take it over.
    pub earlier: Option<&'a str>,
}

pub(in crate::gateway) enum Standing {
    /// There is an approval that the call may use.
    Approved,
    Pending(Box<ApprovalRequest>),
    Denied(Box<ApprovalRequest>),
}

impl History {
    /// `None` if the call needs a new request.
    pub(super) fn standing(&self, needs: Needs) -> Option<Standing> {
        if self.usable(needs).is_some() {
            return Some(Standing::Approved);
        }
        if let Some(denied) = self.in_state(ApprovalState::Denied).next() {
            return Some(Standing::Denied(denied.clone().into()));
        }
        // A request that lacks a rule cannot collect that rule's approvals.
        let asks_for_all = |request: &&ApprovalRequest| {
            let asks_for = |needed: &ApprovalRule| request.rules.iter().any(|rule| rule.id == needed.rule.id);
            request.owner.as_deref() == needs.owner && needs.rules.iter().all(asks_for)
        };
        self.in_state(ApprovalState::Pending)
            .find(asks_for_all)
            .map(|pending| Standing::Pending(pending.clone().into()))
    }

    /// The index of the request that lets the call run. A call that has begun goes on under the approval that it has
    /// used. Any other is stopped by a denial.
    pub(super) fn usable(&self, needs: Needs) -> Option<usize> {
        let suffices = |request: &ApprovalRequest| {
            request.owner.as_deref() == needs.owner && needs.rules.iter().all(|rule| request.satisfies(rule))
        };
        let is_continued =
            |request: &ApprovalRequest| request.usage.as_ref().is_some_and(|it| Some(&*it.token) == needs.earlier);
        let continued = self
            .requests
            .iter()
            .rposition(|request| request.may_continue && is_continued(request) && suffices(request));
        if continued.is_some() || self.in_state(ApprovalState::Denied).next().is_some() {
            return continued;
        }
        self.requests.iter().position(|request| request.state.is_open() && suffices(request))
    }

    /// Whether a write with this record has used an approval.
    pub(super) fn has_use_by(&self, record: &str) -> bool {
        self.requests.iter().filter_map(|request| request.usage.as_ref()).any(|it| it.record.as_deref() == Some(record))
    }

    /// Adds a request, in place of those that are open but cannot serve the call any more. Returns those.
    pub(super) fn add(&mut self, mut request: ApprovalRequest) -> Vec<ApprovalRequest> {
        let mut replaced = Vec::new();
        for stale in self.requests.iter_mut().filter(|request| request.state.is_open()) {
            stale.void(
                "The policy, the key's owner or an approver's standing changed, and a new request replaces this one.",
            );
            replaced.push(stale.clone());
        }
        request.identical_ran_at = self.requests.iter().filter_map(ApprovalRequest::used_at).max();
        if self.requests.len() >= MAX_REQUESTS {
            self.requests.remove(0);
        }
        self.requests.push(request);
        replaced
    }

    /// A request that has expired is not found, even while its use is remembered.
    pub(super) fn find(&mut self, id: &str, now: u64) -> Option<&mut ApprovalRequest> {
        self.requests.iter_mut().find(|request| request.id == id && request.expires_at > now)
    }

    pub(super) fn forget_expired(&mut self, now: u64) {
        self.requests.retain(|request| kept_until(request) > now);
    }

    pub(super) fn kept_until(&self) -> u64 {
        self.requests.iter().map(kept_until).max().unwrap_or_default()
    }

    fn in_state(&self, state: ApprovalState) -> impl Iterator<Item = &ApprovalRequest> {
        self.requests.iter().filter(move |request| request.state == state)
    }
}

fn kept_until(request: &ApprovalRequest) -> u64 {
    request.expires_at.max(request.used_at().map_or(0, |at| at + millis(REMEMBER_USE_FOR)))
}
