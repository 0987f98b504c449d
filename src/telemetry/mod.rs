//! What the gateway tells its operators: the audit log, metrics, traces and logs.

mod audit;
mod audit_file;
mod logs;
mod metrics;
mod traces;

pub(crate) use self::audit::{AuditEntry, MASKED, mask};
pub(crate) use self::audit_file::{AuditLog, StandardStream};
pub(crate) use self::logs::start_logs;
pub(crate) use self::metrics::{Gauges, Metrics};
pub(crate) use self::traces::{TraceSpan, Traces};
