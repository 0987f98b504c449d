//! The gateway's output for operators: the audit log, metrics, traces and logs.

mod audit_backlog;
mod audit_entry;
mod audit_log;
mod log_queue;
mod logs;
mod metrics;
mod policy_metrics;
mod series;
mod trace_settings;
mod traces;

pub(crate) use self::audit_backlog::LineOwner;
pub(crate) use self::audit_entry::{AuditEntry, MASKED, arguments_field, mask};
pub(crate) use self::audit_log::{AuditLog, StandardStream};
pub(crate) use self::logs::{QueuedLogs, start_logs};
pub(crate) use self::metrics::{Gauges, Metrics};
pub(crate) use self::traces::{SpanStart, TraceSpan, Traces};
