//! Amounts spent in a sliding window.
//!
//! A counter is a set of buckets, each keyed by the time at which its amount stops counting. That time is
//! rounded up to a hundredth of the window, so a counter stays small and no amount expires early.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::AttemptToken;
use crate::clock;
use crate::crypto::digest;

/// How long a reservation can be given back. After that its amount stays spent, since counting too much is safer
/// than spending too much.
pub(super) const RECEIPT_TTL: Duration = Duration::from_secs(15 * 60);

/// One holder's count under one budget or rate limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counter {
    /// An upstream's name, or `file:PATH` for a limit that the upstreams of a policy file share.
    pub upstream: String,
    pub id: String,
    pub holder: String,
    /// The holder in readable form. It is not part of the counter's key in the store.
    pub label: String,
}

#[derive(Clone)]
pub(crate) struct Reservation {
    pub counter: Counter,
    pub token: AttemptToken,
    pub amount: f64,
    pub max: f64,
    pub per: Duration,
}

#[derive(Debug, PartialEq)]
#[must_use]
pub(crate) enum ReserveResponse {
    Granted,
    Exceeded {
        spent: f64,
    },
    /// The attempt was abandoned before this reservation arrived.
    Spent,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub counter: Counter,
    pub spent: f64,
}

impl Counter {
    /// A counter for the gateway's internal use. Its upstream name is empty, which no real upstream's is.
    pub(crate) fn internal(id: &str, holder: String) -> Self {
        Self { upstream: String::new(), id: id.to_owned(), holder, label: String::new() }
    }

    pub(crate) fn is_internal(&self) -> bool {
        self.upstream.is_empty()
    }

    pub(crate) fn name(&self) -> String {
        digest::short(&digest::of_fields([&self.upstream, &self.id, &self.holder]))
    }
}

impl Reservation {
    pub(super) fn bucket_width_ms(&self) -> u64 {
        (clock::millis(self.per) / 100).max(1)
    }
}
