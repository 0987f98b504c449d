//! Logs, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};
use std::sync::mpsc;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::log_queue::LogQueue;

/// How long an exit waits for the lines in the queue, and again for the error that it ends with.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// The gateway's log. Dropping it gives the waiting lines a bounded time to be written.
pub(crate) struct QueuedLogs(&'static LogQueue);

static QUEUE: LogQueue = LogQueue::new();

/// For a command that a person runs. Each line is written at once, in order with the command's own output.
pub(crate) fn start_logs(level: Level) {
    subscribe(level, io::stderr);
}

/// The number of lines that the gateway's log has lost.
pub(super) fn dropped_lines() -> u64 {
    QUEUE.dropped()
}

impl QueuedLogs {
    /// From here on, neither a log line nor a panic's message waits for whoever reads standard error.
    pub(crate) fn start(level: Level) -> io::Result<Self> {
        std::thread::Builder::new().name("log".into()).spawn(|| QUEUE.serve(io::stderr()))?;
        subscribe(level, &QUEUE);
        std::panic::set_hook(Box::new(|panic| {
            let backtrace = Backtrace::capture();
            match backtrace.status() {
                BacktraceStatus::Captured => tracing::error!("a thread {panic}\n{backtrace}"),
                _ => tracing::error!("a thread {panic}"),
            }
        }));
        Ok(Self(&QUEUE))
    }

    /// Ends the log with what `print` writes to standard error. If nobody reads that, the process exits without it.
    pub(crate) fn end_with(self, print: impl FnOnce() + Send + 'static) {
        drop(self);
        let (printed, wait) = mpsc::channel();
        let _ = std::thread::Builder::new().spawn(move || {
            print();
            printed.send(())
        });
        let _ = wait.recv_timeout(EXIT_TIMEOUT);
    }
}

impl Drop for QueuedLogs {
    fn drop(&mut self) {
        self.0.flush_or_discard(EXIT_TIMEOUT);
    }
}

/// Only toolgate's own events are shown, at any level: its libraries log headers and bodies.
fn subscribe(level: Level, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let format = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(colour).with_target(false);
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("toolgate", level)).init();
}
