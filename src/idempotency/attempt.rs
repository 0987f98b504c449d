//! A claim that has been won, until its record is ended or released.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::Instant;

use super::{KEEP_UNKNOWN, LEASE, Write, stored};
use crate::limits::Spending;
use crate::mcp::Reply;
use crate::policy::spec::OnToolError;
use crate::store::{AttemptToken, Counter, Finish, RecordState, Reservation, ReserveResponse};
use crate::upstream::SendOutcome;

const MAX_RESULT: usize = 1 << 20;
/// A result up to this size weighs about as much as its record, and counts against no quota.
const SMALL_RESULT: usize = 4 << 10;
const RENEW_EVERY: Duration = Duration::from_secs(2);

/// Proof that this request, and no other, may send the write.
#[must_use]
pub(crate) struct Attempt<'a> {
    pub(super) write: &'a Write<'a>,
    pub token: AttemptToken,
    /// From before the claim, so that `max_duration` ends here no later than an operator reckons.
    pub started: Instant,
    /// See [`super::Vacancy::continues`].
    pub continues: bool,
}

impl Attempt<'_> {
    /// Renews the lease for as long as it is polled.
    pub(crate) async fn hold(&self) -> Infallible {
        let Write { ledger, key, .. } = self.write;
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            let _ = ledger.counted(ledger.store.renew(&key.id, &self.token, LEASE).await);
        }
    }

    /// Frees the key. The budget goes first, so that the next attempt finds it there.
    pub(crate) async fn release(self, spending: Spending) {
        spending.give_back(self.write.ledger).await;
        self.write.ledger.release(self.write.key.id.clone(), self.token).await;
    }

    /// Records how the attempt ended. `quota` is how many bytes of results a caller may have stored.
    pub(crate) async fn end(self, ending: &SendOutcome, spending: Spending, quota: usize) {
        let Write { ledger, settings, key, .. } = self.write;
        let finish = match ending {
            SendOutcome::NotRun(_) => return self.release(spending).await,
            SendOutcome::Unknown(_) => {
                Finish { state: RecordState::Unknown, result: None, keep: KEEP_UNKNOWN.max(settings.ttl) }
            }
            SendOutcome::Reply(reply) if reply.wants_input(self.write.revision) => {
                Finish { state: RecordState::Waiting, result: self.keepable(reply, quota).await, keep: settings.ttl }
            }
            SendOutcome::Reply(reply) if reply.is_error() && settings.on_tool_error == OnToolError::Release => {
                return self.release(spending).await;
            }
            SendOutcome::Reply(reply) => {
                Finish { state: RecordState::Done, result: self.keepable(reply, quota).await, keep: settings.ttl }
            }
        };
        ledger.finish(key.id.clone(), self.token, finish).await;
    }

    async fn keepable(&self, reply: &Reply, quota: usize) -> Option<String> {
        if matches!(reply, Reply::Result(result) if result.size() > MAX_RESULT) {
            return None;
        }
        let encoded = stored::encode(reply)?;
        if encoded.len() <= SMALL_RESULT {
            return Some(encoded);
        }
        let Write { ledger, settings, origin, .. } = self.write;
        let counter = Counter::own("results", origin.caller.clone());
        let (token, amount, max) = (AttemptToken::fresh(), encoded.len() as f64, quota as f64);
        let reservation = Reservation { counter, token, amount, max, per: settings.ttl };
        // An outage must not cost the result: it is what the gateway then keeps trying to store.
        let over_quota =
            ledger.counted(ledger.store.reserve(&reservation).await).is_ok_and(|it| it != ReserveResponse::Granted);
        (!over_quota && encoded.len() <= MAX_RESULT + SMALL_RESULT).then_some(encoded)
    }
}
