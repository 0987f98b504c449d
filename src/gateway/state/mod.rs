//! What a running gateway holds between requests.

mod admission;
mod backend;
mod endpoint;
mod gateway;
mod late_lists;
mod lookup_cache;
mod running_writes;
mod seal;
mod snapshot;
mod vault;

pub(crate) use self::admission::{Load, Permit};
pub(crate) use self::backend::Backend;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::gateway::Gateway;
pub(super) use self::late_lists::LateList;
pub(crate) use self::running_writes::{RunningWrite, RunningWrites};
pub(crate) use self::seal::Seals;
pub(crate) use self::snapshot::{Route, Snapshot};
