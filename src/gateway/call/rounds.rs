//! A call that asks for input takes several rounds, and is counted and charged once.
//!
//! A client can send the same round again, to any replica. What a round carries over is therefore used through the
//! store, which lets one copy have it. Any other copy is counted and charged as a new call.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::unknown_charge;
use crate::clock::{millis, now_ms};
use crate::crypto::random;
use crate::gateway::request::{CONTINUATION_LIFETIME, Continuation, Operation, Payment, Resumption};
use crate::idempotency::{Claim, Takeover};
use crate::json::RawObject;
use crate::limits::{Breach, Charges, Reservations};
use crate::store::StoreClient;

/// How long the store remembers that a round has been used.
pub(super) const REMEMBER_USE_FOR: Duration = CONTINUATION_LIFETIME.saturating_mul(2);
/// After this many rounds a call is counted again, so that answering without end is no way round a rate limit.
const MAX_FREE_ROUNDS: u32 = 10;

/// What a call brings to its next round, should the server ask for input. A write's record keeps it with the question.
#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    pub payment: Payment,
    pub was_confirmed: bool,
    /// Names this round's use of an approval. A keyed write needs none, because its record names the attempt.
    #[serde(skip)]
    pub approval_use: Option<String>,
    /// This round took an answer or a state to the server, which may therefore have begun to act.
    #[serde(skip)]
    pub is_later_round: bool,
}

/// The payment for `charges`. It covers later rounds only briefly. Otherwise calls could be charged apart and take
/// effect together.
pub(super) fn payment_at(paid_at: impl FnOnce() -> u64, charges: &Charges, max_duration: Duration) -> Payment {
    let Some(period) = charges.shortest_period() else { return Payment::default() };
    payment_until(paid_at() + millis(max_duration.min(period / 100)), charges)
}

pub(super) fn payment_until(covers_until: u64, charges: &Charges) -> Payment {
    Payment { id: String::new(), budgets: Some(charges.budget_ids()), covers_until }
}

/// The payment of the previous round, unless it has run out. Another copy of this round may have used it.
fn current_payment(resumption: Option<&Resumption>) -> Option<&Payment> {
    Some(&resumption?.continuation.payment).filter(|payment| payment.covers_until > now_ms())
}

/// Whether the budgets that the call has not paid yet have room for it. Nothing is reserved.
pub(super) async fn check_budget_room<'a>(
    store: &StoreClient,
    operation: &Operation,
    takeover: Option<&Takeover>,
    charges: &'a Charges,
) -> Result<(), Breach<'a>> {
    let replaced = takeover.filter(|takeover| takeover.is_verified).map(|takeover| &takeover.owner);
    let of_replaced = unknown_charge::find(store, replaced).await;
    let payment = of_replaced.as_ref().or_else(|| current_payment(operation.resumption.as_ref()));
    charges.check_room(store, |budget: &str| payment.is_some_and(|payment| payment.includes(budget))).await
}

/// The payment of the previous round, if it covers this one. Using it up is added to `spending`.
pub(super) async fn use_previous_payment<'a>(
    store: &StoreClient,
    resumption: Option<&'a Resumption>,
    claim: &Claim,
    spending: &mut Reservations,
) -> Option<&'a Payment> {
    let previous = &resumption?.continuation;
    let payment = current_payment(resumption)?;
    let is_first_use = match claim.attempt() {
        // Only one request can take over the record that waits for this round.
        Some(attempt) => attempt.continues,
        None if previous.record_owner.is_some() || payment.id.is_empty() => false,
        None => {
            Box::pin(spending.use_once(store, "round-budget", &payment.id, REMEMBER_USE_FOR)).await.unwrap_or(false)
        }
    };
    is_first_use.then_some(payment)
}

/// Lets a round that answers its questions skip the rate limits that have counted the call.
pub(super) async fn carry_over_rate_counts(store: &StoreClient, operation: &mut Operation) {
    let Some(resumption) = operation.resumption.as_mut().filter(|resumption| resumption.can_be_replayed) else {
        return;
    };
    let previous = &mut resumption.continuation;
    let counted = std::mem::take(&mut previous.counted_rates);
    let has_answers = !resumption.answers.is_empty() || previous.open_questions.is_empty();
    if counted.is_empty() || !has_answers {
        return;
    }
    // This use is never given back, since a rate limit counts attempts.
    let mut kept = Reservations::default();
    if Box::pin(kept.use_once(store, "round-rate", &previous.id, REMEMBER_USE_FOR)).await.unwrap_or(false) {
        operation.counted_rates = counted;
    }
}

/// The keys of the questions in a result that asks for input.
pub(in crate::gateway) fn question_keys(result: &RawObject) -> Vec<String> {
    result.object("inputRequests").unwrap_or_default().iter().map(|(key, _)| key.to_owned()).collect()
}

/// The continuation for the round after this one, with what the call has been counted for and has paid.
pub(in crate::gateway) fn next_round(operation: &Operation, payment: Payment) -> Continuation {
    let rounds = operation.resumption.as_ref().map_or(0, |resumption| resumption.continuation.free_rounds) + 1;
    let is_free = rounds <= MAX_FREE_ROUNDS;
    Continuation {
        id: random::hex::<16>(),
        free_rounds: if is_free { rounds } else { 0 },
        counted_rates: if is_free { operation.counted_rates.clone() } else { Vec::new() },
        payment: Payment { id: random::hex::<16>(), ..payment },
        resolved_to: operation.resolved_to(),
        own_labels: operation.own_labels(),
        ..Continuation::default()
    }
}
