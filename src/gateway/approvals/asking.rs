//! Finds the request of a call, or opens one and tells the approvers.

use std::sync::Arc;

use super::documents::{Approvals, ShownArguments};
use super::history::{Needs, Standing};
use super::index::{self, Addition, MAX_PENDING_PER_CALLER};
use super::request::{ApprovalRequest, ApprovalState, ID_SUFFIX_BYTES, RequestedRule};
use crate::caller::Caller;
use crate::clock::{millis, now_ms};
use crate::crypto::{digest, random};
use crate::notify::Notification;
use crate::policy::TargetKind;
use crate::store::{Durability, StoreError};

/// What a new request says of its call.
pub(in crate::gateway) struct Draft<'a> {
    pub caller: &'a Caller,
    pub upstream: &'a str,
    pub kind: TargetKind,
    pub tool: String,
    pub operation: Option<String>,
    pub arguments: ShownArguments,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::gateway) enum AskError {
    #[error("This caller already has {MAX_PENDING_PER_CALLER} calls that wait for approval.")]
    CallerHasTooMany,
    #[error("Too many calls wait for approval.")]
    Full,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// What the store says of a call.
pub(in crate::gateway) struct Found {
    /// `None` if the call needs a new request.
    pub standing: Option<Standing>,
    /// An attempt under the call's own key has used an approval.
    pub is_used_by_record: bool,
}

impl Approvals<'_> {
    pub(in crate::gateway) async fn look_up(&self, needs: Needs<'_>) -> Result<Found, StoreError> {
        let history = self.history(&needs.call.0).await?;
        let is_used_by_record = needs.record.is_some_and(|record| history.has_use_by(record));
        Ok(Found { standing: history.standing(needs), is_used_by_record })
    }

    /// Opens a request, unless another copy of the call has just done so.
    pub(in crate::gateway) async fn open(&self, needs: Needs<'_>, draft: &Draft<'_>) -> Result<Standing, AskError> {
        let request = new_request(needs, draft);
        self.check_room(&request).await?;
        let opening =
            self.change_history(&needs.call.0, Durability::Primary, |history| match history.standing(needs) {
                Some(standing) => Err(standing),
                None => Ok(history.add(request.clone())),
            });
        match opening.await? {
            Err(standing) => Ok(standing),
            Ok(replaced) => {
                for stale in &replaced {
                    self.note_end(stale).await;
                }
                Ok(Standing::Pending(request.into()))
            }
        }
    }

    /// Makes sure that approvers can find a pending request. Every call that waits for it does this, so a gateway that
    /// stops half-way loses nothing. The one that lists the request sends the notifications.
    pub(in crate::gateway) async fn publish(
        &self,
        request: &ApprovalRequest,
        draft: &Draft<'_>,
    ) -> Result<(), AskError> {
        let store = &self.gateway.store;
        // A failover in a Cluster can lose the arguments of a request that stays listed.
        self.store_arguments(request, &draft.arguments).await?;
        if index::pending_of(store, &request.caller).await?.iter().any(|entry| entry.id == request.id) {
            return Ok(());
        }
        let error = match index::add(store, request).await? {
            Addition::AlreadyListed => return Ok(()),
            Addition::Added => {
                self.gateway.metrics.approvals.count(&request.upstream, "requested");
                self.notify(request);
                return Ok(());
            }
            Addition::CallerHasTooMany => AskError::CallerHasTooMany,
            Addition::Full => AskError::Full,
        };
        self.discard(request).await?;
        Err(error)
    }

    /// Counts a request that is no longer pending, and frees its place among its caller's. If the store fails,
    /// [`Self::check_room`] does that later.
    pub(super) async fn note_end(&self, request: &ApprovalRequest) {
        self.gateway.metrics.approvals.count(&request.upstream, request.state.as_str());
        let _ = index::close(&self.gateway.store, request).await;
    }

    /// Refuses a caller who is at the limit. The index may be out of date, so the requests themselves are asked first.
    async fn check_room(&self, new: &ApprovalRequest) -> Result<(), AskError> {
        let store = &self.gateway.store;
        let mut listed = index::pending_of(store, &new.caller).await?;
        // Another copy of the call may have opened the request in the meantime.
        listed.retain(|entry| !entry.id.starts_with(new.call_digest()));
        if listed.len() < MAX_PENDING_PER_CALLER {
            return Ok(());
        }
        let mut pending = 0;
        for entry in &listed {
            match self.request(&entry.id).await? {
                Some(request) if request.state == ApprovalState::Pending => pending += 1,
                Some(request) => index::close(store, &request).await?,
                None => index::remove(store, entry).await?,
            }
        }
        if pending < MAX_PENDING_PER_CALLER { Ok(()) } else { Err(AskError::CallerHasTooMany) }
    }

    /// Takes back a request that has found no place in the index.
    async fn discard(&self, request: &ApprovalRequest) -> Result<(), StoreError> {
        let removal = self.change_history(request.call_digest(), Durability::Primary, |history| {
            let is_untouched = |it: &ApprovalRequest| it.id == request.id && it.decisions.is_empty();
            let index = history.requests.iter().position(is_untouched).ok_or(())?;
            Ok::<_, ()>(history.requests.remove(index))
        });
        if removal.await?.is_ok() { self.keep_arguments_until(request, 0).await } else { Ok(()) }
    }

    /// Sends the notifications in the background.
    fn notify(&self, request: &ApprovalRequest) {
        let reasons = Vec::from_iter(request.rules.iter().filter_map(|rule| rule.reason.as_deref()));
        let notification = Arc::new(Notification {
            id: request.id.clone(),
            issuer: request.issuer.clone(),
            subject: request.subject.clone(),
            upstream: request.upstream.clone(),
            tool: request.full_name(),
            reason: Some(reasons.join(" ")).filter(|reason| !reason.is_empty()),
            url: self.url(&request.id),
            created_at: request.created_at,
            expires_at: request.expires_at,
        });
        for receiver in &self.gateway.snapshot().receivers {
            let (receiver, notification) = (receiver.clone(), notification.clone());
            let metrics = self.gateway.metrics.approvals.clone();
            let (draining, grace_expired) = (self.gateway.draining.clone(), self.gateway.grace_expired.clone());
            self.gateway.tasks.spawn(async move {
                let result = grace_expired.run_until_cancelled(receiver.deliver(&notification, &draining)).await;
                let result = result.unwrap_or_else(|| Err("the gateway is stopping".to_owned()));
                metrics.count_notification(receiver.kind(), result.is_ok());
                if let Err(cause) = result {
                    let (approval_id, receiver) = (&notification.id, receiver.kind());
                    tracing::error!(
                        approval_id,
                        receiver,
                        cause,
                        "a notification was given up; its request still waits"
                    );
                }
            });
        }
    }
}

fn new_request(needs: Needs, draft: &Draft) -> ApprovalRequest {
    let now = now_ms();
    let lifetime = needs.rules.iter().map(|rule| rule.approvers.expires).min().unwrap_or_default();
    ApprovalRequest {
        id: format!("{}{}", needs.call.0, random::hex::<ID_SUFFIX_BYTES>()),
        state: ApprovalState::Pending,
        issuer: draft.caller.issuer.clone(),
        subject: draft.caller.subject.clone(),
        owner: draft.caller.owner.clone(),
        upstream: draft.upstream.to_owned(),
        kind: draft.kind.as_str().to_owned(),
        tool: draft.tool.clone(),
        operation: draft.operation.clone(),
        rules: needs.rules.iter().map(RequestedRule::new).collect(),
        created_at: now,
        expires_at: now + millis(lifetime),
        decisions: Vec::new(),
        identical_ran_at: None,
        void_because: None,
        caller: digest::short(&draft.caller.identity),
        usage: None,
        may_continue: false,
    }
}
