//! Uses an approval up for one call, and gives it back if that call is not sent.

use std::sync::Arc;
use std::time::Duration;

use super::documents::Approvals;
use super::history::Needs;
use super::index;
use super::request::{ApprovalRequest, ApprovalState, Usage};
use crate::clock::{Backoff, now_ms};
use crate::crypto::random;
use crate::gateway::state::Gateway;
use crate::store::{AttemptToken, Durability, StoreError};
use crate::telemetry::AuditEntry;

/// How often giving an approval back is tried. That covers a minute, which a failover does not outlast. An approval that
/// stays used only has to be asked for again.
const MAX_GIVE_BACK_ATTEMPTS: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// One call's hold on an approval. If this is dropped, the approval stays used.
#[must_use]
pub(in crate::gateway) struct UsedApproval {
    call: String,
    token: String,
    /// The use by the call's previous round, which giving back restores.
    previous: Option<Usage>,
}

impl UsedApproval {
    /// What the call's next round must show.
    pub(in crate::gateway) fn token(&self) -> &str {
        &self.token
    }

    /// Waits for the first attempt only.
    pub(in crate::gateway) async fn give_back(self, gateway: &Arc<Gateway>) {
        if self.try_give_back(gateway).await.is_ok() {
            return;
        }
        let tasks = gateway.store.retry_tasks.clone();
        let gateway = gateway.clone();
        tasks.spawn(async move {
            let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
            for _ in 1..MAX_GIVE_BACK_ATTEMPTS {
                backoff.wait().await;
                if self.try_give_back(&gateway).await.is_ok() {
                    return;
                }
            }
            tracing::warn!(call_digest = self.call, "an approval stays used, although its call was not sent");
        });
    }

    async fn try_give_back(&self, gateway: &Gateway) -> Result<(), StoreError> {
        let approvals = Approvals::of(gateway);
        let change = approvals.change_history(&self.call, Durability::Replicated, |history| {
            let is_held =
                |request: &&mut ApprovalRequest| request.usage.as_ref().is_some_and(|it| it.token == self.token);
            // The history is stored even if there is nothing to undo. That confirms an earlier attempt which no replica
            // had acknowledged, and it stops a use that is still on its way to the store.
            let Some(request) = history.requests.iter_mut().find(is_held) else { return Ok(None) };
            request.usage = self.previous.clone();
            if request.usage.is_none() {
                request.state = ApprovalState::Approved;
            }
            Ok::<_, ()>(Some(request.clone()))
        });
        if let Some(request) = change.await?.ok().flatten().filter(|request| request.usage.is_none()) {
            gateway.metrics.approvals.count(&request.upstream, "given_back");
        }
        Ok(())
    }
}

impl Approvals<'_> {
    /// Takes an approval for this call alone, as durably as a claim. `None` if there is none any more. Whatever may have
    /// been taken is put in `held`, also after an error. `attempt` is the one that has claimed the write's record.
    pub(in crate::gateway) async fn use_up(
        &self,
        needs: Needs<'_>,
        attempt: Option<&AttemptToken>,
        held: &mut Option<UsedApproval>,
    ) -> Result<Option<ApprovalRequest>, StoreError> {
        let token = attempt.map_or_else(random::hex::<16>, |attempt| attempt.as_str().to_owned());
        let mut was_pending = false;
        let change = self.change_history(&needs.call.0, Durability::Replicated, |history| {
            *held = None;
            let index = history.usable(needs).ok_or(())?;
            let request = &mut history.requests[index];
            was_pending = request.state == ApprovalState::Pending;
            let usage = Usage { token: token.clone(), record: needs.record.map(str::to_owned), at: now_ms() };
            let previous = request.usage.replace(usage);
            *held = Some(UsedApproval { call: needs.call.0.clone(), token: token.clone(), previous });
            request.state = ApprovalState::Used;
            Ok::<_, ()>(request.clone())
        });
        let Ok(request) = change.await? else { return Ok(None) };
        if held.as_ref().is_some_and(|held| held.previous.is_none()) {
            self.audit_use(&request);
            self.gateway.metrics.approvals.count(&request.upstream, "used");
        }
        // The policy may have come to ask for no more than a pending request had collected.
        if was_pending {
            let _ = index::close(&self.gateway.store, &request).await;
        }
        Ok(Some(request))
    }

    /// A call's own audit line is written when it ends, so a gateway that is killed during the call leaves only this one.
    fn audit_use(&self, request: &ApprovalRequest) {
        self.gateway.audit.write(&AuditEntry {
            request_id: &random::unique_hex(),
            issuer: Some(&request.issuer),
            subject: Some(&request.subject),
            upstream: &request.upstream,
            method: Some("approvals/use"),
            name: Some(&request.tool),
            operation: request.operation.as_deref(),
            outcome: "sending",
            approval: Some(&request.audit_fields()),
            ..AuditEntry::after(Duration::ZERO)
        });
    }
}
