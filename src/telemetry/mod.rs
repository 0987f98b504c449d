//! The gateway's output for operators: the audit log, metrics, traces and logs.

mod approval_metrics;
mod audit_appender;
mod audit_backlog;
mod audit_bookmark;
mod audit_chain;
mod audit_entry;
mod audit_event;
mod audit_keys;
mod audit_log;
mod audit_output;
mod block_metrics;
mod console_metrics;
mod endpoint_metrics;
mod log_queue;
mod login_metrics;
mod logs;
mod lookup_metrics;
mod metrics;
mod policy_metrics;
mod series;
mod trace_settings;
mod traces;

pub(crate) use self::audit_backlog::LineOwner;
pub(crate) use self::audit_chain::{ChainHead, ChainId, ChainLink};
pub(crate) use self::audit_entry::{
    ApprovalAudit, AuditEntry, DeclaredClient, LookupAudit, MASKED, arguments_field, mask,
};
pub(crate) use self::audit_event::AuditEvent;
pub(crate) use self::audit_keys::{SigningKey, VerifyingKey};
pub(crate) use self::audit_log::AuditLog;
pub(crate) use self::block_metrics::BlockGauges;
pub(crate) use self::logs::{QueuedLogs, start_logs};
pub(crate) use self::metrics::{Gauges, Metrics};
pub(crate) use self::traces::{SpanStart, TraceSpan, Traces};
