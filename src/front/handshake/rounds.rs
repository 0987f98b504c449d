//! Makes the rounds of a call to a stateless server look like the one request that a client with a session has sent.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::gateway::{Code, RequestError};
use crate::json::RawObject;

const MAX_ROUNDS: u32 = 32;
/// A server that wants the call again without asking anything is busy. Each such round waits this much longer than the last.
const PAUSE_STEP: Duration = Duration::from_millis(100);

/// The rounds in which the server has asked for input.
#[derive(Default)]
pub(super) struct ServerRounds {
    count: u32,
    first_ended: Option<Instant>,
    pub progress: RisingProgress,
}

/// A request's progress must rise with each notification, and a server may count from the start in each round.
#[derive(Default)]
pub(super) struct RisingProgress(Mutex<ProgressState>);

#[derive(Default)]
struct ProgressState {
    /// The last value that the client was sent.
    last: Option<f64>,
    is_later_round: bool,
    /// What is added to this round's values. It is set by the round's first notification.
    offset: Option<f64>,
}

impl ServerRounds {
    /// Counts a round that has asked for input, and fails once the call has had too many or has taken `max_duration`.
    /// Returns how long to wait before the next round if this one has no questions.
    pub(super) fn count(&mut self, max_duration: Duration) -> Result<Duration, RequestError> {
        self.count += 1;
        if self.count > MAX_ROUNDS || self.first_ended.get_or_insert_with(Instant::now).elapsed() > max_duration {
            return Err(Code::UpstreamError
                .because("The server keeps asking for input, and has not finished the call.")
                .into());
        }
        let progress = self.progress.0.get_mut();
        progress.is_later_round = true;
        progress.offset = None;
        Ok(PAUSE_STEP * self.count)
    }
}

impl RisingProgress {
    /// Adjusts the parameters of a progress notification. Returns false if it must be left out.
    pub(super) fn keep_rising(&self, params: &mut RawObject) -> bool {
        let Some(progress) = params.get("progress").and_then(|value| value.as_f64()) else { return true };
        let state = &mut *self.0.lock();
        let Some(last) = state.last.filter(|_| state.is_later_round) else {
            state.last = Some(progress);
            state.offset = Some(0.0);
            return true;
        };
        let offset = *state.offset.get_or_insert(if progress > last { 0.0 } else { last });
        if progress + offset <= last {
            return false;
        }
        state.last = Some(progress + offset);
        for key in ["progress", "total"].into_iter().filter(|_| offset != 0.0) {
            if let Some(value) = params.get(key).and_then(|value| value.as_f64()) {
                params.set(key, value + offset);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(rounds_of_values: &[&[u32]]) -> Vec<f64> {
        let mut rounds = ServerRounds::default();
        let mut shown = Vec::new();
        for values in rounds_of_values {
            for value in *values {
                let mut params = RawObject::default();
                params.set("progress", *value);
                if rounds.progress.keep_rising(&mut params) {
                    shown.extend(params.get("progress").and_then(|value| value.as_f64()));
                }
            }
            assert!(rounds.count(Duration::MAX).is_ok());
        }
        shown
    }

    #[test]
    fn progress_rises_whether_or_not_a_server_counts_from_the_start_again() {
        assert_eq!(shown(&[&[1, 2], &[3, 4]]), [1.0, 2.0, 3.0, 4.0]);
        assert_eq!(shown(&[&[0, 2], &[0, 1], &[1]]), [0.0, 2.0, 3.0, 4.0]);
        assert_eq!(shown(&[&[], &[0, 1]]), [0.0, 1.0]);
    }
}
