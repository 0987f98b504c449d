//! Servers that the gateway runs as child processes.

mod child;
mod input;
mod isolation;
mod pool;
mod process;
mod startup;
mod supervisor;

pub(super) use self::input::InputOffset;
pub(crate) use self::isolation::Isolation;
pub(crate) use self::pool::ChildProcesses;
pub(in crate::upstream) use self::pool::ProcessPool;
pub(super) use self::process::ProcessLease;
pub(in crate::upstream) use self::process::Purpose;
