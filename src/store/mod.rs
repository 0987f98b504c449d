//! Durable state: write records, budgets, documents and the seal key, kept in an embedded file or in Redis.
//!
//! A command to a store can be lost, repeated or reordered. Every change therefore carries an
//! [`AttemptToken`], and repeating a command changes nothing. The token of an abandoned attempt is
//! remembered as spent, so that its claim or reservation has no effect if it arrives late.

mod backend;
mod budget;
mod client;
mod document;
mod embedded;
mod error;
mod open;
mod quota;
mod record;
mod redis;
mod retries;
#[cfg(test)]
mod tests;
mod token;

pub(crate) use self::backend::{RateDecision, SharedRates, Store};
pub(crate) use self::budget::{Counter, Reservation, ReserveResponse, Usage};
pub(crate) use self::client::StoreClient;
pub(crate) use self::document::{Document, DocumentChange, DocumentContent, DocumentId, Durability, SwapResponse};
pub(crate) use self::error::{Result, StoreError};
pub(crate) use self::open::open;
pub(crate) use self::quota::Quotas;
pub(crate) use self::record::{
    ClaimRequest, ClaimResponse, Record, RecordFilter, RecordId, RecordOrigin, RecordOutcome, RecordState, Settlement,
};
pub(crate) use self::record::{LEASE, SMALL_RESULT};
pub(crate) use self::token::AttemptToken;
