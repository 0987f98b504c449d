//! A process's standard input. It counts the bytes, so that after a crash it can say which requests were never read.

use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::mpsc;

use crate::net::http_client::SentFlag;
use crate::upstream::outcome::Failure;

/// How many bytes of input a process must read in order to have a whole message.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(in crate::upstream) struct InputOffset(u64);

/// The end of the input that requests write to.
pub(in crate::upstream) struct InputQueue {
    /// It has room for one line. A request that waits for that place is unsent, and can still be withdrawn.
    lines: mpsc::Sender<Vec<u8>>,
    queued_bytes: Mutex<u64>,
    /// Set when the process has ended: it has read no further than this.
    read_at_most: OnceLock<InputOffset>,
}

/// The end of the input that the supervisor holds.
pub(super) struct InputWriter {
    lines: mpsc::Receiver<Vec<u8>>,
    written_bytes: u64,
}

pub(super) fn channel() -> (InputQueue, InputWriter) {
    let (sender, receiver) = mpsc::channel(1);
    let queue = InputQueue { lines: sender, queued_bytes: Mutex::default(), read_at_most: OnceLock::new() };
    (queue, InputWriter { lines: receiver, written_bytes: 0 })
}

impl InputQueue {
    /// Waits for its turn. `sent` is set in the poll that queues the message.
    pub(in crate::upstream) async fn write(&self, message: &[u8], sent: &SentFlag) -> Result<InputOffset, Failure> {
        let place = self.lines.reserve().await.map_err(|_| Failure::unreachable("the process has closed its input"))?;
        // A client's JSON is forwarded as it was written, so it may have line breaks between its tokens.
        let mut line: Vec<u8> = message.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
        let mut queued_bytes = self.queued_bytes.lock();
        // A server may act on a message without waiting for the end of its line.
        let end = InputOffset(*queued_bytes + line.len() as u64);
        line.push(b'\n');
        *queued_bytes += line.len() as u64;
        sent.set(true);
        place.send(line);
        Ok(end)
    }

    pub(in crate::upstream) fn may_have_been_read(&self, end: InputOffset) -> bool {
        self.read_at_most.get().is_none_or(|read| end <= *read)
    }
}

impl InputWriter {
    /// Writes each queued line. It never returns: a process that closes its input may still have output to read, and the
    /// reader detects its end.
    pub(super) async fn run(&mut self, stdin: &mut ChildStdin) {
        'lines: while let Some(line) = self.lines.recv().await {
            let mut rest = &line[..];
            while !rest.is_empty() {
                let Ok(written @ 1..) = stdin.write(rest).await else { break 'lines };
                self.written_bytes += written as u64;
                rest = &rest[written..];
            }
        }
        self.lines.close();
        std::future::pending().await
    }

    /// Closes the input, and tells `queue` how much of it can have been read. What is left in the pipe counts as read
    /// while any process, such as a grandchild, could still read it.
    pub(super) fn finish(self, stdin: ChildStdin, queue: &InputQueue) {
        let mut pipe = [PollFd::new(&stdin, PollFlags::empty())];
        let has_no_reader =
            poll(&mut pipe, Some(&Timespec::default())).is_ok() && pipe[0].revents().contains(PollFlags::ERR);
        let unread = if has_no_reader { rustix::io::ioctl_fionread(&stdin).unwrap_or(0) } else { 0 };
        let _ = queue.read_at_most.set(InputOffset(self.written_bytes.saturating_sub(unread)));
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_message_is_unsent_until_the_queue_has_room_for_it() {
        let (queue, mut writer) = channel();
        assert_eq!(queue.write(b"ear\r\nlier", &SentFlag::default()).await.unwrap().0, 7);
        let sent = SentFlag::default();
        assert!(queue.write(b"dropped", &sent).now_or_never().is_none());
        let mut waiting = pin!(queue.write(b"kept", &sent));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(!sent.get());

        assert_eq!(writer.lines.try_recv().unwrap(), b"earlier\n");
        assert_eq!(waiting.await.unwrap().0, 12);
        assert!(sent.get());
        assert_eq!(writer.lines.try_recv().unwrap(), b"kept\n");
    }
}
