//! Which requests a person may see, and what they may do with each.

use std::net::IpAddr;

use futures_util::{StreamExt, TryStreamExt, future, stream};

use super::documents::Approvals;
use super::error::{ApprovalError, OWN_REQUEST};
use super::index::{self, Entry};
use super::request::{ApprovalRequest, ApprovalState};
use crate::caller::Caller;
use crate::names::UpstreamName;
use crate::policy::ApprovalRule;
use crate::text::fold_case;

/// How many requests a listing reads concurrently.
const READ_BATCH_SIZE: usize = 16;

/// A person who is signed in to the console.
#[derive(Clone, Copy)]
pub(crate) struct Viewer<'a> {
    pub person: &'a Caller,
    pub address: Option<IpAddr>,
    /// An auditor sees every request. So does an operator.
    pub is_auditor: bool,
    /// An operator may revoke any request.
    pub is_operator: bool,
}

pub(crate) struct ApprovalQuery {
    pub state: Option<ApprovalState>,
    /// The `next` of the previous page.
    pub cursor: Option<String>,
    pub limit: usize,
}

/// Newest first.
pub(crate) struct ApprovalPage {
    pub requests: Vec<ApprovalRequest>,
    pub next: Option<String>,
}

/// What a person is to a request. Whether an action is possible also depends on the request's state.
#[derive(Clone, Copy)]
pub(crate) struct Rights {
    pub may_see: bool,
    /// The person may approve or deny.
    pub may_decide: bool,
    pub may_revoke: bool,
    /// The person's approval already counts for every rule that it could.
    pub has_approved: bool,
}

/// How far one rule of a request is from being satisfied, under the policy in force.
pub(crate) struct RuleProgress {
    pub rule: ApprovalRule,
    pub approvals: usize,
}

impl Approvals<'_> {
    pub(crate) async fn list(&self, viewer: Viewer<'_>, query: &ApprovalQuery) -> Result<ApprovalPage, ApprovalError> {
        self.require_shared_key().await?;
        let mut entries = index::all(&self.gateway.store).await?;
        entries.retain(|entry| {
            let may_have_state = entry.is_pending || query.state != Some(ApprovalState::Pending);
            may_have_state && query.cursor.as_ref().is_none_or(|cursor| position(entry.created_at, &entry.id) < *cursor)
        });
        entries.sort_by_cached_key(|entry| std::cmp::Reverse(position(entry.created_at, &entry.id)));
        let is_wanted = |request: &ApprovalRequest| {
            query.state.is_none_or(|state| request.state == state) && self.rights(viewer, request).may_see
        };
        let reads = stream::iter(entries).map(|entry: Entry| async move { self.request(&entry.id).await });
        let found = reads.buffered(READ_BATCH_SIZE).try_filter_map(|found| future::ok(found.filter(is_wanted)));
        let mut requests: Vec<_> = found.take(query.limit + 1).try_collect().await?;
        let has_more = requests.len() > query.limit;
        requests.truncate(query.limit);
        let next = requests.last().filter(|_| has_more).map(|last| position(last.created_at, &last.id));
        Ok(ApprovalPage { requests, next })
    }

    pub(crate) async fn show(&self, viewer: Viewer<'_>, id: &str) -> Result<ApprovalRequest, ApprovalError> {
        self.require_shared_key().await?;
        let request = self.request(id).await?.ok_or(ApprovalError::NotFound)?;
        if !self.rights(viewer, &request).may_see {
            return Err(ApprovalError::Forbidden(if request.is_own(&viewer.person.subject) {
                OWN_REQUEST
            } else {
                "You may neither decide this request, nor have you asked for it."
            }));
        }
        Ok(request)
    }

    pub(crate) fn rights(&self, viewer: Viewer, request: &ApprovalRequest) -> Rights {
        let person = viewer.person;
        let is_requester = person.issuer == request.issuer && person.subject == request.subject;
        let qualified = self.rules_to_decide(person, request);
        let may_decide = !qualified.is_empty();
        let subject = fold_case(&person.subject);
        Rights {
            may_see: may_decide || is_requester || viewer.is_auditor || viewer.is_operator,
            may_decide,
            may_revoke: may_decide || is_requester || viewer.is_operator,
            has_approved: may_decide && qualified.iter().all(|rule| request.approvers_for(rule).contains(&subject)),
        }
    }

    pub(crate) fn progress(&self, request: &ApprovalRequest) -> Vec<RuleProgress> {
        let progress = |rule| RuleProgress { approvals: request.approvers_for(&rule).len(), rule };
        self.rules_in_force(request).into_iter().map(progress).collect()
    }

    /// The request's rules for which the person qualifies. Nobody qualifies for a request of their own.
    pub(super) fn rules_to_decide(&self, person: &Caller, request: &ApprovalRequest) -> Vec<ApprovalRule> {
        let mut rules = self.rules_in_force(request);
        rules.retain(|rule| !request.is_own(&person.subject) && rule.approvers.include(person));
        rules
    }

    /// The request's rules as the policy has them now. Those that it no longer has are left out.
    pub(super) fn rules_in_force(&self, request: &ApprovalRequest) -> Vec<ApprovalRule> {
        let snapshot = self.gateway.snapshot();
        let Some(backend) = snapshot.backend(&UpstreamName::new(&request.upstream)) else { return Vec::new() };
        let named = backend.policy.rules.iter().filter(|rule| request.rules.iter().any(|asked| asked.id == rule.id));
        named.filter_map(ApprovalRule::of).collect()
    }

    /// A gateway that started while its store was down has a seal key of its own, under which it would find nothing.
    pub(in crate::gateway) async fn require_shared_key(&self) -> Result<(), ApprovalError> {
        if self.gateway.seals.is_shared() {
            return Ok(());
        }
        self.gateway.sync_seals_on_demand().await.map_err(ApprovalError::Unavailable)
    }
}

/// Text that sorts requests by age.
fn position(created_at: u64, id: &str) -> String {
    format!("{created_at:015}-{id}")
}
