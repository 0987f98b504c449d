//! A command's side of the [waiting lines](super::waiting_lines): it leaves them in the store, and sees what becomes of them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::change::{Change, ChangeLog};
use super::waiting_lines::{self, LineState, WaitingLine};
use crate::store::StoreClient;

const MAX_WAITING_BYTES: usize = 8 << 20;
/// Each update rewrites the whole document, so many changes share one.
const CHANGES_PER_UPDATE: usize = 256;
/// How long a command waits for a gateway to write its lines.
const PICK_UP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct HandOver {
    store: StoreClient,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The request ids of the lines that this command has left.
    lines: HashSet<String>,
    lacks_outcome: bool,
}

/// What has become of a command's audit lines.
pub(crate) enum LineDelivery {
    /// The command changed nothing.
    NoLines,
    Written,
    Waiting,
    /// A line is in the store or in the log, but does not say that its change succeeded.
    WithoutOutcome,
}

impl HandOver {
    pub(crate) fn new(store: StoreClient) -> Self {
        Self { store, progress: Mutex::default() }
    }

    /// Waits a few seconds for a gateway to write the lines.
    pub(crate) async fn finish(self) -> LineDelivery {
        let Progress { lines, lacks_outcome } = self.progress.into_inner();
        if lacks_outcome {
            return LineDelivery::WithoutOutcome;
        }
        if lines.is_empty() {
            return LineDelivery::NoLines;
        }
        let started = Instant::now();
        // No gateway can run while this command holds the embedded store.
        while self.store.backend.is_shared() && started.elapsed() < PICK_UP_TIMEOUT {
            tokio::time::sleep(POLL_INTERVAL).await;
            let waiting = waiting_lines::read(&self.store).await;
            if waiting.is_ok_and(|waiting| !waiting.iter().any(|line| lines.contains(&line.change.request_id))) {
                return LineDelivery::Written;
            }
        }
        LineDelivery::Waiting
    }
}

#[async_trait::async_trait]
impl ChangeLog for HandOver {
    fn batch_size(&self) -> usize {
        CHANGES_PER_UPDATE
    }

    async fn prepare(&self, planned: &[Change]) -> Result<(), String> {
        let add = |lines: &mut Vec<WaitingLine>| {
            lines
                .extend(planned.iter().map(|change| WaitingLine { change: change.clone(), state: LineState::Planned }));
            if serde_json::to_vec(lines).is_ok_and(|text| text.len() <= MAX_WAITING_BYTES) {
                Ok(())
            } else {
                Err("too many lines wait for a gateway to log them".to_owned())
            }
        };
        let added = waiting_lines::update(&self.store, add).await;
        added.map_err(|cause| format!("the audit line cannot be stored ({cause})"))
    }

    async fn record(&self, planned: &[Change], attempted: &[Change]) {
        let complete = |lines: &mut Vec<WaitingLine>| {
            let mut completed = 0;
            lines.retain_mut(|line| {
                let is_same = |change: &Change| change.request_id == line.change.request_id;
                if line.state != LineState::Planned || !planned.iter().any(is_same) {
                    return true;
                }
                let Some(change) = attempted.iter().find(|change| is_same(change)) else { return false };
                *line = WaitingLine { change: change.clone(), state: LineState::Ready };
                completed += 1;
                true
            });
            Ok(completed)
        };
        let completed = waiting_lines::update(&self.store, complete).await;
        let mut progress = self.progress.lock();
        progress.lines.extend(attempted.iter().map(|change| change.request_id.clone()));
        progress.lacks_outcome |= completed != Ok(attempted.len());
    }
}
