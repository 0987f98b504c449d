//! What a call takes on its way to the upstream, and gives back if it does not run.

use super::rounds::Progress;
use crate::gateway::approvals::UsedApproval;
use crate::gateway::held::HeldSlot;
use crate::gateway::send::Delivery;
use crate::idempotency::{AttemptOutcome, Claim};
use crate::limits::Reservations;
use crate::policy::KeySettings;
use crate::policy::spec::OnToolError;
use crate::store::{AttemptToken, StoreClient};
use crate::upstream::ServerReply;

#[derive(Default)]
pub(super) struct Holds {
    /// The one use of a person's confirmation.
    pub consent: Reservations,
    pub claim: Option<Claim>,
    /// The amounts that are reserved in budgets.
    pub spending: Reservations,
    pub approval: Option<UsedApproval>,
    pub held: HeldSlot,
}

/// Proof that what became of a call has been recorded. Without [`Holds::settle`], the key of a write that ran would be
/// given back.
#[must_use]
pub(super) struct Recorded {
    delivery: Delivery,
    record_owner: Option<AttemptToken>,
}

impl Recorded {
    /// The attempt that now owns the write's record.
    pub(super) fn record_owner(&self) -> Option<AttemptToken> {
        self.record_owner.clone()
    }

    pub(super) fn into_delivery(self) -> Delivery {
        self.delivery
    }
}

impl Holds {
    /// Records what became of the call, and takes out what it has used up. `quota` is how many bytes of results a caller
    /// may have stored.
    pub(super) async fn settle(
        &mut self,
        store: &StoreClient,
        delivery: Delivery,
        key_settings: Option<&KeySettings>,
        progress: &Progress,
        quota: usize,
    ) -> Recorded {
        let record_owner = self.use_up(store, &delivery, key_settings, progress, quota).await;
        self.held.end(&delivery);
        Recorded { delivery, record_owner }
    }

    async fn use_up(
        &mut self,
        store: &StoreClient,
        delivery: &Delivery,
        key_settings: Option<&KeySettings>,
        progress: &Progress,
        quota: usize,
    ) -> Option<AttemptToken> {
        let outcome = match delivery {
            Delivery::NotRun(_) => return None,
            // A server asks before it acts, and this one could not ask.
            Delivery::Answered(ServerReply::MissingCapability(_)) if !progress.is_later_round => return None,
            Delivery::Answered(ServerReply::Complete(reply) | ServerReply::MissingCapability(reply)) => {
                AttemptOutcome::Done(reply)
            }
            Delivery::Answered(ServerReply::UrlElicitation(reply)) => AttemptOutcome::SentToUrl(reply),
            Delivery::Answered(ServerReply::InputRequired(question)) => AttemptOutcome::Asked {
                question,
                progress: serde_json::json!(progress),
                is_first: !progress.is_later_round,
            },
            Delivery::ReplyDropped { is_error, .. } => AttemptOutcome::DoneWithoutResult { is_error: *is_error },
            Delivery::Unknown(_) | Delivery::Abandoned => AttemptOutcome::Unknown,
        };
        self.consent = Reservations::default();
        self.approval = None;
        let errors_have_no_effect = key_settings.is_some_and(|settings| settings.on_tool_error == OnToolError::Release);
        if errors_have_no_effect && outcome.is_error() {
            return None;
        }
        self.spending = Reservations::default();
        let attempt = self.claim.take()?.into_attempt()?;
        let owner = attempt.token.clone();
        Box::pin(attempt.finish(store, outcome, quota)).await;
        Some(owner)
    }

    pub(super) async fn give_back(self, store: &StoreClient) {
        let attempt = self.claim.and_then(Claim::into_attempt);
        if attempt.is_none() && self.spending.is_empty() && self.consent.is_empty() {
            return;
        }
        // The key goes last, so that the next attempt finds the budget and the confirmation free.
        Box::pin(async {
            self.spending.give_back(store).await;
            self.consent.give_back(store).await;
            if let Some(attempt) = attempt {
                attempt.release(store).await;
            }
        })
        .await;
    }
}
