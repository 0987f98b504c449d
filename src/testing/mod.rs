//! What the unit tests share.

mod memory_store;
mod policy;
mod property;

pub(crate) use self::memory_store::{Command, Fault, MemoryStore};
pub(crate) use self::policy::compile_policy;
pub(crate) use self::property::seeded;
