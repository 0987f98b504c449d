//! Amounts spent in a sliding window.
//!
//! A counter is a set of buckets, each named by the moment when it stops counting. That moment is
//! rounded up to a hundredth of the window, so a counter stays small and never forgets too early.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::AttemptToken;
use crate::clock;
use crate::crypto::digest;

/// One holder's count under one budget or rate limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counter {
    pub upstream: String,
    pub id: String,
    pub holder: String,
    /// The holder, for people. It is no part of the counter's name.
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
    /// The token was given up before this reservation arrived.
    Spent,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub counter: Counter,
    pub spent: f64,
}

impl Counter {
    /// A count that the gateway keeps for itself. No upstream has an empty name.
    pub(crate) fn own(id: &str, holder: String) -> Self {
        Self { upstream: String::new(), id: id.to_owned(), holder, label: String::new() }
    }

    pub(crate) fn is_own(&self) -> bool {
        self.upstream.is_empty()
    }

    pub(super) fn name(&self) -> String {
        digest::short(&digest::of_fields([&self.upstream, &self.id, &self.holder]))
    }
}

impl Reservation {
    pub(super) fn bucket_width_ms(&self) -> u64 {
        (clock::millis(self.per) / 100).max(1)
    }
}
