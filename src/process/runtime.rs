//! The asynchronous runtime of a thread.

use tokio::runtime::{Builder, Runtime};

/// While tasks are ready to run, the runtime looks for I/O after this many. A call takes several, so Tokio's default of 61
/// would cut up the batch of calls that one look finds, at about a twentieth more CPU for each.
const TASKS_BETWEEN_IO_POLLS: u32 = 511;

pub(crate) fn single_threaded_runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().event_interval(TASKS_BETWEEN_IO_POLLS).enable_all().build()
}
