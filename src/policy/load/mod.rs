//! Finds the policy files, compiles them, and reports their errors.

mod conflicts;
mod discovery;
mod file;
mod lookups;
mod policies;

pub(crate) use self::discovery::policy_files;
pub(crate) use self::policies::Policies;
