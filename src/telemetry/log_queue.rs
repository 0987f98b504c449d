//! The log lines that wait for standard error. Adding one never waits: a line that finds no room is dropped and counted.
//!
//! `tracing-appender` does not fit here. It bounds lines and not bytes, and if its queue is full at exit it prints to
//! standard output, which may be the audit log and may be stalled too.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

pub(super) struct LogQueue {
    state: Mutex<State>,
    has_lines: Condvar,
    is_drained: Condvar,
}

struct State {
    lines: VecDeque<Box<[u8]>>,
    /// The bytes in `lines` and in the line that is being written.
    unwritten: usize,
    dropped: u64,
}

/// Takes each write as one whole line, which is how the subscriber writes an event.
pub(super) struct LineWriter {
    queue: &'static LogQueue,
    level: Level,
}

/// How many bytes may be waiting once a line of this level has been added. Anyone can cause lines at `info`, with a
/// wrong key, and so can a child process. They leave room for warnings, and warnings leave room for errors.
fn room_for(level: Level) -> usize {
    match level {
        Level::ERROR => 3 << 20,
        Level::WARN => 2 << 20,
        _ => 1 << 20,
    }
}

impl LogQueue {
    pub(super) const fn new() -> Self {
        let state = State { lines: VecDeque::new(), unwritten: 0, dropped: 0 };
        Self { state: Mutex::new(state), has_lines: Condvar::new(), is_drained: Condvar::new() }
    }

    pub(super) fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    /// Writes lines for as long as the process runs. Each time it has caught up, it logs how many were dropped.
    pub(super) fn serve(&self, mut output: impl Write) {
        let mut reported = 0;
        loop {
            let line = self.next_line();
            let is_written = output.write_all(&line).is_ok();
            let mut state = self.state.lock();
            state.unwritten -= line.len();
            state.dropped += u64::from(!is_written);
            if state.unwritten > 0 {
                continue;
            }
            let dropped = state.dropped;
            drop(state);
            if is_written && dropped > reported {
                tracing::warn!(
                    lines = dropped - reported,
                    "log lines were dropped, because standard error did not take them"
                );
                reported = dropped;
            }
            self.is_drained.notify_all();
        }
    }

    /// Waits for the lines to be written, and discards those that are left after `timeout`.
    pub(super) fn flush_or_discard(&self, timeout: Duration) {
        let mut state = self.state.lock();
        self.is_drained.wait_while_for(&mut state, |state| state.unwritten > 0, timeout);
        for line in std::mem::take(&mut state.lines) {
            state.unwritten -= line.len();
        }
    }

    fn add(&self, level: Level, line: &[u8]) {
        let mut state = self.state.lock();
        if state.unwritten + line.len() > room_for(level) {
            state.dropped += 1;
            return;
        }
        state.unwritten += line.len();
        state.lines.push_back(line.into());
        self.has_lines.notify_one();
    }

    fn next_line(&self) -> Box<[u8]> {
        let mut state = self.state.lock();
        loop {
            match state.lines.pop_front() {
                Some(line) => return line,
                None => self.has_lines.wait(&mut state),
            }
        }
    }
}

impl MakeWriter<'_> for &'static LogQueue {
    type Writer = LineWriter;

    fn make_writer(&self) -> LineWriter {
        LineWriter { queue: self, level: Level::INFO }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> LineWriter {
        LineWriter { queue: self, level: *event.level() }
    }
}

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.queue.add(self.level, line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_leaves_room_for_the_more_severe_ones() {
        let queue = LogQueue::new();
        for (level, mebibytes) in [(Level::INFO, 1), (Level::DEBUG, 1), (Level::WARN, 2), (Level::ERROR, 3)] {
            for _ in 0..2000 {
                queue.add(level, &[b'x'; 1024]);
            }
            assert_eq!(queue.state.lock().unwritten, mebibytes << 20);
        }
        assert_eq!(queue.dropped(), 4 * 2000 - 3 * 1024);
    }
}
