//! Servers that the gateway runs as child processes.

mod child;
mod pool;
mod process;
mod supervisor;

pub(crate) use self::pool::ChildProcesses;
pub(in crate::upstream) use self::pool::ProcessPool;
pub(super) use self::process::ProcessLease;
