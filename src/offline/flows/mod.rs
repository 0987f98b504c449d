//! Finds the paths by which someone could leak data with no person asked: they can reach something `untrusted`, something
//! `private`, and something `outbound`.
//!
//! Wherever the policy leaves room for doubt, the answer errs towards `open`. Nothing that is called `closed` can be done.

mod audiences;
mod combinations;
mod judge;
mod paths;
mod report;
mod targets;

pub(crate) use self::paths::{AudienceFlows, Exit, FlowTarget, FlowVerdict};
pub(crate) use self::report::{FlowReport, find_flows};
