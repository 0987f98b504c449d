//! Finds the paths by which someone could leak data with no person asked: they can reach something `untrusted`, something
//! `private`, and something `outbound`.
//!
//! Wherever the policy leaves room for doubt, the answer errs towards `open`. Nothing that is called `closed` can be done.

mod audiences;
mod judge;
mod report;
mod targets;

pub(crate) use self::report::{AudienceFlows, Exit, FlowReport, FlowTarget, FlowVerdict, find_flows};
