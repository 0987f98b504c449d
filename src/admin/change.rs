//! A change that an operator makes to the store, and its audit line.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::clock::now_ms;
use crate::crypto::random;
use crate::json::{self, Object};
use crate::telemetry::{AuditEntry, AuditLog};

/// The outcome of a change that the store did not acknowledge. It may have taken effect.
const UNACKNOWLEDGED: &str = "STORE_UNAVAILABLE";
/// The issuer of an operator who uses the command line.
const COMMAND_LINE_ISSUER: &str = "operator";

/// What the change's audit line says.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub request_id: String,
    time_ms: u64,
    duration: Duration,
    operator: String,
    /// The issuer of an operator who has signed in to the console.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    issuer: Option<String>,
    /// Where a change in the console came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    method: String,
    upstream: String,
    /// The tool, the budget's id, or the subject whose block or labels are changed.
    name: String,
    is_acknowledged: bool,
    details: Object,
}

/// Why a block, an unblock, a reset or a clearing was not made.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ChangeError {
    /// The change looks like a mistake.
    #[error("{0}")]
    Invalid(String),
    /// What is stored does not allow the change.
    #[error("{0}")]
    Refused(String),
    #[error("{0}, so nothing is changed")]
    NotLogged(String),
    #[error("{0}; the change is not confirmed, so make it again")]
    Store(String),
}

impl Change {
    pub(super) fn planned(operator: &str, method: &str, upstream: &str, name: &str, details: Value) -> Self {
        Self {
            request_id: random::unique_hex(),
            time_ms: now_ms(),
            duration: Duration::ZERO,
            operator: operator.to_owned(),
            issuer: None,
            address: None,
            method: method.to_owned(),
            upstream: upstream.to_owned(),
            name: name.to_owned(),
            is_acknowledged: false,
            details: json::into_object(details),
        }
    }

    /// The change once it has been sent to the store.
    pub(super) fn attempted(&self, started: Instant, is_acknowledged: bool) -> Self {
        Self { time_ms: now_ms(), duration: started.elapsed(), is_acknowledged, ..self.clone() }
    }

    pub(super) fn write_to(&self, audit: &AuditLog) {
        audit.write(&AuditEntry {
            time: Duration::from_millis(self.time_ms).into(),
            request_id: &self.request_id,
            issuer: Some(self.issuer.as_deref().unwrap_or(COMMAND_LINE_ISSUER)),
            subject: Some(&self.operator),
            upstream: &self.upstream,
            method: Some(&self.method),
            name: Some(&self.name),
            outcome: if self.is_acknowledged { "ok" } else { UNACKNOWLEDGED },
            address: self.address,
            more: Some(&self.details),
            ..AuditEntry::after(self.duration)
        });
    }
}

/// Where changes are recorded.
#[async_trait::async_trait]
pub(crate) trait ChangeLog: Sync {
    /// The issuer under which the operator is recorded.
    fn issuer(&self) -> &str {
        COMMAND_LINE_ISSUER
    }

    /// How many changes may be made between [`Self::prepare`] and [`Self::record`].
    fn batch_size(&self) -> usize;

    /// Comes before the changes, which must not be made if it fails.
    async fn prepare(&self, planned: &[Change]) -> Result<(), String>;

    /// Records those of the planned changes that were attempted.
    async fn record(&self, planned: &[Change], attempted: &[Change]);
}

#[async_trait::async_trait]
impl ChangeLog for AuditLog {
    /// Nothing is kept of a planned change, so each is recorded before the next is made.
    fn batch_size(&self) -> usize {
        1
    }

    async fn prepare(&self, _: &[Change]) -> Result<(), String> {
        if self.is_failing() { Err("the audit log cannot be written".to_owned()) } else { Ok(()) }
    }

    async fn record(&self, _: &[Change], attempted: &[Change]) {
        for change in attempted {
            change.write_to(self);
        }
    }
}

/// The audit log, for the changes of an operator whom `issuer` has vouched for.
pub(crate) struct SignedInLog<'a> {
    pub audit: &'a AuditLog,
    pub issuer: &'a str,
    pub address: Option<IpAddr>,
}

#[async_trait::async_trait]
impl ChangeLog for SignedInLog<'_> {
    fn issuer(&self) -> &str {
        self.issuer
    }

    fn batch_size(&self) -> usize {
        self.audit.batch_size()
    }

    async fn prepare(&self, planned: &[Change]) -> Result<(), String> {
        self.audit.prepare(planned).await
    }

    async fn record(&self, _: &[Change], attempted: &[Change]) {
        for change in attempted {
            Change { issuer: Some(self.issuer.to_owned()), address: self.address, ..change.clone() }
                .write_to(self.audit);
        }
    }
}
