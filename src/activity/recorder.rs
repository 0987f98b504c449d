//! The calls that wait in memory, and the task that stores them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::stored::{self, CALLS_KEPT};
use super::tally::Tally;
use crate::clock::now_ms;
use crate::store::StoreClient;
use crate::telemetry::AuditEntry;

/// How long a batch gathers calls.
const BATCH_DELAY: Duration = Duration::from_millis(500);
/// Each call of a batch delays the next batch by this. A busy gateway so stores at most 2,500 calls a second. The others
/// are counted, but would no longer be among the latest by the time they were stored.
const PAUSE_PER_CALL: Duration = Duration::from_micros(400);

#[derive(Default)]
pub(crate) struct Recorder {
    waiting: Mutex<Batch>,
    has_calls: Notify,
    /// Held while a batch is being stored.
    storing: tokio::sync::Mutex<()>,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Batch {
    lines: VecDeque<String>,
    tally: Tally,
}

impl Recorder {
    /// Notes the request of an audit line, if it is a call.
    pub(crate) fn record(&self, entry: &AuditEntry) {
        let Some(call) = Call::of(entry, now_ms()) else { return };
        let line = call.to_line();
        let mut batch = self.waiting.lock();
        if !call.is_late {
            batch.tally.count(call.time_ms, call.verdict());
        }
        match batch.lines.len() {
            0 => self.has_calls.notify_one(),
            CALLS_KEPT => drop(batch.lines.pop_front()),
            _ => {}
        }
        batch.lines.push_back(line);
    }

    /// How many calls the store did not take.
    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Stores batches until `stop` is cancelled. While there are no calls, it does not wake.
    pub(crate) async fn run(&self, store: &StoreClient, stop: &CancellationToken) {
        let mut last_size = 0;
        loop {
            let gathering = async {
                tokio::time::sleep(PAUSE_PER_CALL * last_size as u32).await;
                self.has_calls.notified().await;
                tokio::time::sleep(BATCH_DELAY).await;
            };
            if stop.run_until_cancelled(gathering).await.is_none() {
                return;
            }
            last_size = self.flush(store).await;
        }
    }

    /// Stores the calls that wait, and returns their number. A batch is not tried again, which could count it twice.
    pub(crate) async fn flush(&self, store: &StoreClient) -> usize {
        let _storing = self.storing.lock().await;
        let Batch { mut lines, tally } = std::mem::take(&mut *self.waiting.lock());
        if !lines.is_empty() {
            let dropped = stored::append(store, lines.make_contiguous(), &tally).await;
            self.dropped.fetch_add(dropped as u64, Relaxed);
        }
        lines.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::activity::{Counts, Filter, last_day, search};
    use crate::testing::MemoryStore;

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_counted_whole_and_only_its_latest_calls_are_kept() {
        let (recorder, store) = (Recorder::default(), MemoryStore::new().client());
        let known = || AuditEntry { issuer: Some("corp"), subject: Some("a"), ..AuditEntry::default() };
        let method = Some("tools/call");
        for number in 0..CALLS_KEPT + 500 {
            let outcome = ["ok", "ok", "FORBIDDEN", "UPSTREAM_TIMEOUT"][number % 4];
            recorder.record(&AuditEntry { method, request_id: &number.to_string(), outcome, ..known() });
        }
        recorder.record(&AuditEntry { method: Some("tools/list"), ..known() });
        recorder.record(&AuditEntry { method, ..AuditEntry::default() });
        assert_eq!((recorder.flush(&store).await, recorder.flush(&store).await), (CALLS_KEPT, 0));
        recorder.record(&AuditEntry { method, request_id: "late", outcome: "ok", late: true, ..known() });
        recorder.flush(&store).await;

        let total = last_day(&store).await.unwrap().into_iter().map(|(_, counts)| counts).reduce(Counts::plus);
        assert_eq!(total, Some(Counts { served: 5250, refused: 2625, failed: 2625 }));
        let found = search(&store, &Filter::default()).await.unwrap();
        assert_eq!((found.searched, found.calls.len()), (CALLS_KEPT, CALLS_KEPT));
        assert_eq!([&found.calls[0].request_id, &found.calls[CALLS_KEPT - 1].request_id], ["late", "501"]);
    }
}
