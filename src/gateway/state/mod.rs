//! What a running gateway holds between requests.

mod admission;
mod gateway;
mod running_writes;
mod seal;
mod snapshot;
mod vault;

pub(crate) use self::admission::{Load, Permit};
pub(crate) use self::gateway::Gateway;
pub(crate) use self::running_writes::RunningWrite;
pub(crate) use self::seal::Seals;
pub(crate) use self::snapshot::{Backend, Route, Snapshot};
