//! Verifies and searches audit logs, in memory that does not grow with their length.

mod files;
mod search;
mod verdict;
mod verify;

pub(crate) use self::files::AuditFiles;
pub(crate) use self::search::{Filter, FoundLine, search};
pub(crate) use self::verdict::{Remarks, Verdict};
pub(crate) use self::verify::{Strictness, verify};
