//! Replays an audit log against the current policies.

mod audit_line;
mod history;
mod lines;
mod replay;
mod risks;
mod summary;

pub(crate) use self::summary::{Simulation, simulate};
