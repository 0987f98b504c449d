//! The latest calls of all replicas, and how many there were in each hour, for the console.
//!
//! A request only adds a line to a queue in memory. A task stores the queue in batches, in a fixed set of documents.
//! Activity is a convenience and can have gaps. The audit log is the record.

mod call;
mod recorder;
mod search;
mod stored;
mod tally;

pub(crate) use self::call::{Call, Verdict};
pub(crate) use self::recorder::Recorder;
pub(crate) use self::search::{Filter, search};
pub(crate) use self::stored::last_day;
pub(crate) use self::tally::Counts;
