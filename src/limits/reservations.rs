//! What a call has reserved in the store, so that it can be given back if the call does not run.

use std::sync::Arc;
use std::time::Duration;

use crate::crypto::digest;
use crate::names::UpstreamName;
use crate::policy::{Holder, Limit};
use crate::store::{AttemptToken, Counter, Reservation, ReserveResponse, StoreClient, StoreError};

/// If this is dropped, the amounts stay spent.
#[derive(Default)]
pub(crate) struct Reservations(Vec<Reservation>);

impl Reservations {
    /// Reserves `amount` of a counter that allows `max` in each `per`.
    pub(super) async fn reserve(
        &mut self,
        store: &StoreClient,
        counter: Counter,
        amount: f64,
        max: f64,
        per: Duration,
    ) -> Result<ReserveResponse, StoreError> {
        let reservation = Reservation { counter, token: AttemptToken::fresh(), amount, max, per };
        let response = store.count_error(store.backend.reserve(&reservation).await);
        let may_be_held = match &response {
            Ok(response) => *response == ReserveResponse::Granted,
            Err(error) => error.sent,
        };
        if may_be_held {
            self.0.push(reservation);
        }
        response
    }

    /// Whether this is the first use of the single-use value `id`, on any replica. The store remembers that for
    /// `keep`. `purpose` keeps apart the uses that one id may have.
    pub(crate) async fn use_once(
        &mut self,
        store: &StoreClient,
        purpose: &str,
        id: &str,
        keep: Duration,
    ) -> Result<bool, StoreError> {
        let response = self.reserve(store, Counter::internal(purpose, id.to_owned()), 1.0, 1.0, keep).await?;
        Ok(response == ReserveResponse::Granted)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The counters' owner and the id of each budget that holds a reservation, and the amount.
    pub(crate) fn amounts(&self) -> Vec<(Arc<str>, String, f64)> {
        let of_budgets = self.0.iter().filter(|reservation| !reservation.counter.is_internal());
        of_budgets
            .map(|Reservation { counter, amount, .. }| (counter.upstream.as_str().into(), counter.id.clone(), *amount))
            .collect()
    }

    pub(crate) async fn give_back(self, store: &StoreClient) {
        for Reservation { counter, token, .. } in self.0 {
            store.give_back(counter, token).await;
        }
    }
}

/// The store's counter for one holder under one limit.
pub(super) fn counter(upstream: &UpstreamName, limit: &Limit, holder: Holder) -> Counter {
    Counter {
        upstream: limit.counter_owner(upstream).to_string(),
        id: limit.id.clone(),
        holder: holder.digest.as_ref().map_or_else(|| "global".to_owned(), digest::short),
        label: holder.label.into_owned(),
    }
}
