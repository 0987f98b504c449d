//! A person's decision on a request, and its audit line.

use std::time::Instant;

use serde_json::json;

use super::documents::Approvals;
use super::error::{ApprovalError, OWN_REQUEST};
use super::listing::Viewer;
use super::request::{ApprovalAction, ApprovalRequest, ApprovalState, ApproverDecision};
use crate::clock::{millis, now_ms};
use crate::crypto::random;
use crate::gateway::refusal::Code;
use crate::json;
use crate::names::UpstreamName;
use crate::store::Durability;
use crate::telemetry::{AuditEntry, LineOwner};

impl Approvals<'_> {
    /// Returns the request as it is after the decision. `note` must be bounded, and free of secrets.
    pub(crate) async fn decide(
        &self,
        viewer: Viewer<'_>,
        id: &str,
        action: ApprovalAction,
        note: Option<String>,
    ) -> Result<ApprovalRequest, ApprovalError> {
        let started = Instant::now();
        if self.gateway.audit.is_failing() {
            return Err(ApprovalError::Unavailable("the audit log cannot be written".to_owned()));
        }
        self.require_shared_key().await?;
        let before = self.request(id).await?.ok_or(ApprovalError::NotFound)?;
        let decision = ApproverDecision {
            action,
            issuer: viewer.person.issuer.clone(),
            subject: viewer.person.subject.clone(),
            note,
            at: now_ms(),
            rules: Vec::new(),
            is_void: false,
        };
        let has_arguments = self.arguments(&before).await?.is_some();
        let change = self.change_history(before.call_digest(), Durability::Replicated, |history| {
            let request = history.find(id, now_ms()).ok_or(ApprovalError::NotFound)?;
            match self.check(viewer, request, action) {
                // A person who is told "already revoked" relies on it. The earlier decision may have reached no replica,
                // so the history is stored again before that is said.
                Err(conflict @ ApprovalError::Conflict(_)) => return Ok(Err(conflict)),
                checked => checked?,
            }
            if action == ApprovalAction::Approve && !has_arguments {
                let message = "The store has lost this call's arguments, so nobody can see what they would approve. \
                    They come back when the call is sent again.";
                return Err(ApprovalError::Conflict(message.to_owned()));
            }
            self.apply(viewer, request, decision.clone());
            Ok(Ok(request.clone()))
        });
        let result = change.await.unwrap_or_else(|error| Err(error.into())).flatten();
        self.audit(viewer, &before, &decision, &result, started);

        let request = result?;
        if request.state != ApprovalState::Pending {
            self.note_end(&request).await;
        }
        if request.expires_at != before.expires_at {
            // The decision stands without this. Its page would only lose the arguments early.
            let _ = self.keep_arguments_until(&request, request.expires_at).await;
        }
        Ok(request)
    }

    fn check(&self, viewer: Viewer, request: &ApprovalRequest, action: ApprovalAction) -> Result<(), ApprovalError> {
        let rights = self.rights(viewer, request);
        let is_possible = match action {
            ApprovalAction::Revoke if rights.may_revoke => request.state.is_open(),
            ApprovalAction::Revoke => {
                return Err(ApprovalError::Forbidden(
                    "Only the requester, an approver or an operator may revoke this.",
                ));
            }
            _ if rights.may_decide => request.state == ApprovalState::Pending,
            _ if request.is_own(&viewer.person.subject) => return Err(ApprovalError::Forbidden(OWN_REQUEST)),
            _ => return Err(ApprovalError::Forbidden("The policy does not name you as an approver of this request.")),
        };
        if !is_possible {
            return Err(ApprovalError::Conflict(format!("This request is already {}.", request.state.as_str())));
        }
        if action == ApprovalAction::Approve && rights.has_approved {
            return Err(ApprovalError::Conflict(
                "You have approved this already. It waits for someone else.".to_owned(),
            ));
        }
        Ok(())
    }

    fn apply(&self, viewer: Viewer, request: &mut ApprovalRequest, mut decision: ApproverDecision) {
        let qualified = self.rules_to_decide(viewer.person, request);
        decision.rules = qualified.iter().map(|rule| rule.approvers.digest.clone()).collect();
        let action = decision.action;
        request.decisions.push(decision);
        let rules = self.rules_in_force(request);
        match action {
            ApprovalAction::Deny => request.state = ApprovalState::Denied,
            ApprovalAction::Revoke => request.state = ApprovalState::Revoked,
            ApprovalAction::Approve if rules.iter().all(|rule| request.satisfies(rule)) => {
                let lifetime = rules.iter().map(|rule| rule.approvers.expires).min().unwrap_or_default();
                request.state = ApprovalState::Approved;
                request.expires_at = now_ms() + millis(lifetime);
            }
            ApprovalAction::Approve => {}
        }
    }

    /// An attempt by someone who may not decide gets a line too. One that came too late has changed nothing, and gets none.
    fn audit(
        &self,
        viewer: Viewer,
        request: &ApprovalRequest,
        decision: &ApproverDecision,
        result: &Result<ApprovalRequest, ApprovalError>,
        started: Instant,
    ) {
        let outcome = match result {
            Ok(_) => "ok",
            Err(ApprovalError::Forbidden(_)) => Code::Forbidden.as_str(),
            Err(ApprovalError::Unavailable(_)) => Code::StoreUnavailable.as_str(),
            Err(ApprovalError::NotFound | ApprovalError::Conflict(_)) => return,
        };
        let details = json::into_object(json!({
            "requester": { "issuer": request.issuer, "subject": request.subject },
            "state": result.as_ref().ok().map(|decided| decided.state),
            "note": decision.note,
        }));
        let qualified = self.rules_to_decide(viewer.person, request);
        let snapshot = self.gateway.snapshot();
        let entry = AuditEntry {
            request_id: &random::unique_hex(),
            issuer: Some(&decision.issuer),
            subject: Some(&decision.subject),
            upstream: &request.upstream,
            method: Some(&format!("approvals/{}", decision.action.as_str())),
            name: Some(&request.tool),
            operation: request.operation.as_deref(),
            outcome,
            rule: qualified.first().map(|it| it.rule.id.as_str()),
            policy: snapshot.backend(&UpstreamName::new(&request.upstream)).map(|it| it.policy.digest.as_str()),
            address: viewer.address,
            approval: Some(&request.audit_fields()),
            more: Some(&details),
            ..AuditEntry::after(started.elapsed())
        };
        // The line of a decision that may have taken effect is never dropped. Refused attempts can come without end.
        let may_have_effect = !matches!(result, Err(ApprovalError::Forbidden(_)));
        self.gateway.audit.write_for(LineOwner::Caller(viewer.person.identity), may_have_effect, &entry);
    }
}
