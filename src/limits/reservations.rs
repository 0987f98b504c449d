//! What a call has reserved in the store, so that it can be given back if the call does not run.

use std::time::Duration;

use crate::crypto::digest;
use crate::names::UpstreamName;
use crate::policy::{Holder, Limit};
use crate::store::{AttemptToken, Counter, Ledger, Reservation, ReserveResponse, StoreError};

/// If this is dropped, the amounts stay spent.
#[derive(Default)]
pub(crate) struct Reservations(Vec<(Counter, AttemptToken)>);

impl Reservations {
    /// Reserves `amount` of a counter that allows `max` in each `per`.
    pub(super) async fn reserve(
        &mut self,
        ledger: &Ledger,
        counter: Counter,
        amount: f64,
        max: f64,
        per: Duration,
    ) -> Result<ReserveResponse, StoreError> {
        let reservation = Reservation { counter, token: AttemptToken::fresh(), amount, max, per };
        let response = ledger.counted(ledger.store.reserve(&reservation).await);
        let may_be_held = match &response {
            Ok(response) => *response == ReserveResponse::Granted,
            Err(error) => error.sent,
        };
        if may_be_held {
            self.0.push((reservation.counter, reservation.token));
        }
        response
    }

    /// Whether this is the first use of the single-use value `id`, on any replica. The store remembers that for
    /// `keep`. `purpose` keeps apart the uses that one id may have.
    pub(crate) async fn use_once(
        &mut self,
        ledger: &Ledger,
        purpose: &str,
        id: &str,
        keep: Duration,
    ) -> Result<bool, StoreError> {
        let response = self.reserve(ledger, Counter::own(purpose, id.to_owned()), 1.0, 1.0, keep).await?;
        Ok(response == ReserveResponse::Granted)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn give_back(self, ledger: &Ledger) {
        for (counter, token) in self.0 {
            ledger.give_back(counter, token).await;
        }
    }
}

/// The store's counter for one holder under one limit.
pub(super) fn counter(upstream: &UpstreamName, limit: &Limit, holder: Holder) -> Counter {
    Counter {
        upstream: upstream.as_str().to_owned(),
        id: limit.id.clone(),
        holder: holder.digest.as_ref().map_or_else(|| "global".to_owned(), digest::short),
        label: holder.label.into_owned(),
    }
}
