//! The record of one keyed write.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AttemptToken, Result, StoreError};
use crate::crypto::digest::{self, Digest};

/// Stored with every record. A later format gets a higher number, and this version refuses to read it.
pub(super) const FORMAT: u32 = 1;
/// A larger result comes only with [`super::Store::lookup_with_result`], so that the reader can make room for it first.
pub(super) const MAX_INLINE_RESULT: usize = 32 << 10;
/// A running record whose lease is not renewed for this long reads as unknown.
pub(crate) const LEASE: Duration = Duration::from_secs(10);
/// A result up to this size is treated as a part of its record: it is always kept, and counts against the same quota.
pub(crate) const SMALL_RESULT: usize = 4 << 10;

/// Times are Unix milliseconds on the store's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub id: RecordId,
    pub state: RecordState,
    pub owner: AttemptToken,
    pub fingerprint: String,
    pub origin: RecordOrigin,
    pub claimed_at: u64,
    pub ended_at: Option<u64>,
    /// The response as [`crate::idempotency`] encodes it, if it was stored.
    pub result: Option<String>,
    /// The size of a large result that this copy leaves out.
    #[serde(skip)]
    pub omitted_result: Option<usize>,
    /// When this copy was read.
    #[serde(skip)]
    pub seen_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RecordState {
    Running,
    /// The upstream asked for input, and the client has not sent it yet.
    Waiting,
    /// The write may or may not have run. A running record whose lease has expired is also read as this.
    Unknown,
    Done,
}

/// What an operator needs to recognize a write. The key and the arguments are not stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordOrigin {
    pub upstream: String,
    pub tool: String,
    pub issuer: String,
    pub subject: String,
    /// Identifies the caller, for a record that several callers share.
    pub caller: String,
    /// A digest of the caller's claims that went to the server. A record without one matches any claims.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<String>,
    pub request_id: String,
    pub max_duration_ms: u64,
    /// When the first round was claimed, in the record of a later round of the same call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_claimed_at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RecordId(pub(super) String);

#[derive(Clone)]
pub(crate) struct ClaimRequest {
    pub id: RecordId,
    pub token: AttemptToken,
    pub fingerprint: String,
    pub origin: RecordOrigin,
    pub lease: Duration,
    /// How long the record is kept if it is never finished.
    pub keep: Duration,
    /// Takes the record over if it is waiting or unknown and still has this owner.
    pub takeover: Option<AttemptToken>,
}

#[derive(Debug, PartialEq)]
#[must_use]
pub(crate) enum ClaimResponse {
    Won,
    /// Another attempt holds the record, or has finished it.
    Found(Box<Record>),
    /// The attempt was abandoned before this claim arrived.
    Spent,
}

/// How a running record ends.
#[derive(Clone)]
pub(crate) struct RecordOutcome {
    pub state: RecordState,
    pub result: Option<String>,
    pub keep: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Settlement {
    /// The record keeps its expiry.
    Done,
    /// The record is kept for this long from now on.
    DoneFor(Duration),
    NotRun,
}

/// Selects records. A field that is `None` matches every record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RecordFilter {
    pub state: Option<RecordState>,
    pub upstream: Option<String>,
    pub tool: Option<String>,
    pub subject: Option<String>,
}

impl Record {
    pub(crate) fn without_large_result(mut self) -> Self {
        self.omitted_result = self.result.take_if(|result| result.len() > MAX_INLINE_RESULT).map(|result| result.len());
        self
    }

    /// When the call began. The server may have acted in any of its rounds.
    pub(crate) fn started_at(&self) -> u64 {
        self.origin.first_claimed_at.unwrap_or(self.claimed_at)
    }

    /// Whether it reads as unknown only because its lease has run out.
    pub(crate) fn has_lapsed(&self) -> bool {
        self.state == RecordState::Unknown && self.ended_at.is_none()
    }
}

impl RecordId {
    pub(crate) fn new(digest: &Digest) -> Self {
        Self(digest::short(digest))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        (text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| Self(text.to_lowercase()))
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl RecordState {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Unknown => "unknown",
            Self::Done => "done",
        }
    }
}

impl RecordFilter {
    pub(super) fn matches(&self, record: &Record) -> bool {
        let same = |wanted: &Option<String>, found: &String| wanted.as_ref().is_none_or(|wanted| wanted == found);
        self.state.is_none_or(|state| state == record.state)
            && same(&self.upstream, &record.origin.upstream)
            && same(&self.tool, &record.origin.tool)
            && same(&self.subject, &record.origin.subject)
    }
}

pub(super) fn check_format(format: u32) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    Err(StoreError::new(format!("it holds format {format}, and this version of toolgate reads format {FORMAT}")))
}
