//! Replays an audit log against the current policies.

mod gaps;
mod replay;

pub(crate) use self::replay::Simulation;
