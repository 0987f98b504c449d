//! A claim that has been won, until its record is finished or released.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::existing::Takeover;
use super::key::WriteKey;
use super::stored;
use crate::json::RawObject;
use crate::mcp::Reply;
use crate::policy::{KEEP_UNKNOWN, KeySettings};
use crate::store::{
    AttemptToken, ClaimRequest, Counter, LEASE, Quotas, RecordOutcome, RecordState, Reservation, ReserveResponse,
    SMALL_RESULT, StoreClient,
};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// After a failure, so that the lease is renewed soon after the store is back.
const RENEW_AGAIN_AFTER: Duration = Duration::from_millis(500);
const MAX_RESULT: usize = 1 << 20;

#[must_use]
pub(crate) struct Attempt {
    key: WriteKey,
    /// As records name callers.
    caller: String,
    /// What the record takes in the store, without a result.
    record_size: usize,
    pub token: AttemptToken,
    /// From before the claim, so that `max_duration` ends here no later than an operator reckons.
    pub started: Instant,
    /// The attempt is a later round of the call that made the record.
    pub continues: bool,
    /// The earlier attempt, if this one took its place because `idempotency.verify` found that it did not run.
    pub replaces: Option<AttemptToken>,
}

/// How an attempt that may have run ended.
pub(crate) enum AttemptOutcome<'a> {
    Done(&'a Reply),
    DoneWithoutResult {
        is_error: bool,
    },
    /// The server asks for input, and the answer will be the next round of the call.
    Asked {
        question: &'a RawObject,
        /// What the call brings to its next round. A retry gets it back with the question.
        progress: Value,
        /// No answer to any earlier question has gone to the server.
        is_first: bool,
    },
    /// The server sent the user to a URL, after which the client repeats the call.
    SentToUrl(&'a Reply),
    Unknown,
}

impl AttemptOutcome<'_> {
    /// Whether the server has finished, and reported an error.
    pub(crate) fn is_error(&self) -> bool {
        match self {
            Self::Done(reply) => reply.is_error(),
            Self::DoneWithoutResult { is_error } => *is_error,
            Self::Asked { .. } | Self::SentToUrl(_) | Self::Unknown => false,
        }
    }
}

pub(super) fn keep_unknown_for(settings: &KeySettings) -> Duration {
    KEEP_UNKNOWN.max(settings.ttl)
}

impl Attempt {
    pub(super) fn new(key: WriteKey, won: ClaimRequest, started: Instant, takeover: Option<Takeover>) -> Self {
        let record_size = Quotas::record_size(&won.origin);
        let continues = takeover.as_ref().is_some_and(|takeover| takeover.continues);
        let replaces = takeover.filter(|takeover| takeover.is_verified).map(|takeover| takeover.owner);
        Self { key, caller: won.origin.caller, record_size, token: won.token, started, continues, replaces }
    }

    /// Renews the lease for as long as it is polled. A renewal that fails is made up for by the next.
    pub(crate) async fn renew_lease(&self, store: &StoreClient) -> Infallible {
        let mut pause = RENEW_EVERY;
        loop {
            tokio::time::sleep(pause).await;
            let renewal = store.count_error(store.backend.renew(&self.key.id, &self.token, LEASE).await);
            pause = if renewal.is_ok() { RENEW_EVERY } else { RENEW_AGAIN_AFTER };
        }
    }

    /// Frees the key, for a write that has had no effect.
    pub(crate) async fn release(self, store: &StoreClient) {
        store.quotas.count_spent_token(&self.caller);
        store.release(self.key.id, self.token).await;
    }

    /// Records how the attempt ended. `quota` is how many bytes of large results a caller may have stored.
    pub(crate) async fn finish(self, store: &StoreClient, outcome: AttemptOutcome<'_>, quota: usize) {
        let (state, result) = match outcome {
            AttemptOutcome::Done(reply) => (RecordState::Done, self.storable(store, reply, quota).await),
            AttemptOutcome::SentToUrl(reply) => (RecordState::Waiting, self.storable(store, reply, quota).await),
            AttemptOutcome::Asked { question, progress, is_first } => {
                let reply = stored::question(question.clone(), progress, is_first);
                let stored = self.storable(store, &reply, quota).await;
                (RecordState::Waiting, stored.or_else(|| stored::omitted_first_question().filter(|_| is_first)))
            }
            AttemptOutcome::DoneWithoutResult { .. } => (RecordState::Done, None),
            AttemptOutcome::Unknown => (RecordState::Unknown, None),
        };
        let settings = &self.key.settings;
        let keep = if state == RecordState::Unknown { keep_unknown_for(settings) } else { settings.ttl };
        let small_result = result.as_ref().map(String::len).filter(|bytes| *bytes <= SMALL_RESULT);
        store.quotas.count(&self.caller, self.record_size + small_result.unwrap_or(0), keep);
        store.finish(self.key.id, self.token, RecordOutcome { state, result, keep }, self.caller).await;
    }

    /// The reply as the record stores it, or `None` if it is too large or past the caller's quota.
    async fn storable(&self, store: &StoreClient, reply: &Reply, quota: usize) -> Option<String> {
        if matches!(reply, Reply::Result(result) if result.size() > MAX_RESULT) {
            return None;
        }
        let encoded = stored::encode(reply)?;
        if encoded.len() <= SMALL_RESULT {
            return Some(encoded);
        }
        let reservation = Reservation {
            counter: Counter::internal("results", self.caller.clone()),
            token: AttemptToken::fresh(),
            amount: encoded.len() as f64,
            max: quota as f64,
            per: self.key.settings.ttl,
        };
        // An outage must not cost the result: it is what the gateway then keeps trying to store.
        let response = store.count_error(store.backend.reserve(&reservation).await);
        let is_over_quota = response.is_ok_and(|response| response != ReserveResponse::Granted);
        (!is_over_quota && encoded.len() <= MAX_RESULT + SMALL_RESULT).then_some(encoded)
    }
}
