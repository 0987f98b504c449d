//! The operations on a budget counter. `redis/budgets.lua` implements the same ones.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::entries::Entries;
use crate::store::budget::RECEIPT_TTL;
use crate::store::{AttemptToken, Counter, Reservation, ReserveResponse, Result, Usage};

pub(crate) const PREFIX: &str = "budget:";

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredCounter {
    counter: Counter,
    /// The token that started this count. A reservation from before a reset is not subtracted after it.
    epoch: AttemptToken,
    /// Amounts by the time at which they stop counting.
    buckets: BTreeMap<u64, f64>,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    epoch: AttemptToken,
    bucket: u64,
    amount: f64,
}

impl StoredCounter {
    pub(crate) fn usage(self, now: u64) -> Usage {
        Usage { spent: self.spent(now), counter: self.counter }
    }

    fn spent(&self, now: u64) -> f64 {
        self.buckets.range(now + 1..).fold(0.0, |sum, (_, amount)| sum + amount)
    }
}

pub(crate) fn reserve(entries: &mut Entries, reservation: Reservation) -> Result<ReserveResponse> {
    let key = key(&reservation.counter);
    let receipt_key = receipt_key(&reservation.counter, &reservation.token);
    if entries.is_spent(&reservation.token) {
        return Ok(ReserveResponse::Spent);
    }
    if entries.get::<Receipt>(&receipt_key)?.is_some() {
        return Ok(ReserveResponse::Granted);
    }
    let bucket = entries.after(reservation.per).next_multiple_of(reservation.bucket_width_ms());
    let Reservation { counter, token, amount, max, .. } = reservation;
    let (mut stored, expires) = entries.get(&key)?.unwrap_or_else(|| {
        (StoredCounter { counter: counter.clone(), epoch: token.clone(), buckets: BTreeMap::new() }, 0)
    });
    let spent = stored.spent(entries.now);
    if spent + amount > max {
        entries.mark_spent(&token);
        return Ok(ReserveResponse::Exceeded { spent });
    }
    entries.check_room()?;
    // The newest label is kept, because it was redacted with the newest secrets.
    stored.counter = counter;
    stored.buckets.retain(|until, _| *until > entries.now);
    *stored.buckets.entry(bucket).or_default() += amount;
    entries.put(&key, &stored, expires.max(bucket))?;
    entries.put(&receipt_key, &Receipt { epoch: stored.epoch, bucket, amount }, entries.after(RECEIPT_TTL))?;
    Ok(ReserveResponse::Granted)
}

pub(crate) fn give_back(entries: &mut Entries, counter: &Counter, token: &AttemptToken) -> Result<()> {
    entries.mark_spent(token);
    let key = key(counter);
    let receipt_key = receipt_key(counter, token);
    let Some((receipt, _)) = entries.get::<Receipt>(&receipt_key)? else { return Ok(()) };
    entries.remove(&receipt_key)?;
    if let Some((mut stored, expires)) = entries.get::<StoredCounter>(&key)?
        && stored.epoch == receipt.epoch
        && let Some(bucket_amount) = stored.buckets.get_mut(&receipt.bucket)
    {
        *bucket_amount = (*bucket_amount - receipt.amount).max(0.0);
        entries.put(&key, &stored, expires)?;
    }
    Ok(())
}

pub(crate) fn key(counter: &Counter) -> String {
    format!("{PREFIX}{}", counter.name())
}

fn receipt_key(counter: &Counter, token: &AttemptToken) -> String {
    format!("receipt:{}:{}", counter.name(), token.0)
}
