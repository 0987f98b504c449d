//! How many calls there were in each of the last 24 hours.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::Verdict;

const HOUR_MS: u64 = 3600 * 1000;
const HOURS: u64 = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Counts {
    pub served: u64,
    pub refused: u64,
    pub failed: u64,
}

/// The counts by the number of their hour since the Unix epoch.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tally(BTreeMap<u64, Counts>);

impl Counts {
    pub(crate) fn calls(self) -> u64 {
        self.served + self.refused + self.failed
    }

    pub(crate) fn of(self, verdict: Verdict) -> u64 {
        match verdict {
            Verdict::Served => self.served,
            Verdict::Refused => self.refused,
            Verdict::Failed => self.failed,
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            served: self.served + other.served,
            refused: self.refused + other.refused,
            failed: self.failed + other.failed,
        }
    }
}

impl Tally {
    pub(super) fn count(&mut self, time_ms: u64, verdict: Verdict) {
        let counts = self.0.entry(time_ms / HOUR_MS).or_default();
        match verdict {
            Verdict::Served => counts.served += 1,
            Verdict::Refused => counts.refused += 1,
            Verdict::Failed => counts.failed += 1,
        }
    }

    /// Also forgets the hours that are more than a day from `now`.
    pub(super) fn add(&mut self, other: &Self, now: u64) {
        for (hour, counts) in &other.0 {
            let own = self.0.entry(*hour).or_default();
            *own = own.plus(*counts);
        }
        self.0.retain(|hour, _| hour.abs_diff(now / HOUR_MS) <= HOURS);
    }

    /// The start of each hour in Unix milliseconds, and its counts. The last hour is the one that is running.
    pub(super) fn last_day(&self, now: u64) -> Vec<(u64, Counts)> {
        let hours = (now / HOUR_MS + 1).saturating_sub(HOURS)..=now / HOUR_MS;
        hours.map(|hour| (hour * HOUR_MS, self.0.get(&hour).copied().unwrap_or_default())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_has_every_hour_and_older_ones_are_forgotten() {
        let mut stored = Tally::default();
        for hour in (100..200).step_by(2) {
            let mut batch = Tally::default();
            batch.count(hour * HOUR_MS, Verdict::Served);
            batch.count(hour * HOUR_MS + HOUR_MS - 1, Verdict::Refused);
            stored.add(&batch, hour * HOUR_MS);
        }
        assert_eq!(stored.0.len(), 13);
        let day = stored.last_day(198 * HOUR_MS + 5);
        assert_eq!((day.len(), day[0]), (24, (175 * HOUR_MS, Counts::default())));
        assert_eq!(day[23], (198 * HOUR_MS, Counts { served: 1, refused: 1, failed: 0 }));
    }
}
