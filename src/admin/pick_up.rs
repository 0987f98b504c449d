//! A gateway's side of the [waiting lines](super::waiting_lines): it takes them, writes them and removes them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::waiting_lines::{self, LineState, WaitingLine};
use crate::crypto::random;
use crate::store::StoreClient;
use crate::telemetry::AuditLog;

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// A line that stays planned or taken for this many rounds was left by a process that died. Only rounds in which the store
/// answered are counted, so neither an outage nor a wrong clock makes a live process look dead.
const ROUNDS_UNTIL_ABANDONED: u64 = 30;

struct PickUp {
    store: StoreClient,
    audit: AuditLog,
    gateway: String,
    round: u64,
    /// By request id, each line's state and the round in which it was first seen in that state.
    seen: HashMap<String, (LineState, u64)>,
    /// The request ids of the lines that have been given to the audit log and are still in the store.
    logged: HashSet<String>,
}

/// Writes the lines that operators' commands leave in the store to the audit log, until `stop` is cancelled.
pub(crate) async fn log_waiting_lines(store: StoreClient, audit: AuditLog, stop: CancellationToken) {
    let gateway = random::unique_hex();
    let mut pick_up = PickUp { store, audit, gateway, round: 0, seen: HashMap::new(), logged: HashSet::new() };
    // A round that has taken lines is not interrupted, or another gateway would write them again.
    while let Some(found) = stop.run_until_cancelled(waiting_lines::read(&pick_up.store)).await {
        let result = match found {
            // Commands go through the gateway that holds an embedded store, so no more lines can come.
            Ok(lines) if lines.is_empty() && !pick_up.store.backend.is_shared() => return,
            Ok(lines) => pick_up.run_round(&lines).await,
            Err(cause) => Err(cause),
        };
        if let Err(cause) = result {
            tracing::debug!(cause, "operators' audit lines cannot be picked up");
        }
        stop.run_until_cancelled(tokio::time::sleep(ROUND_INTERVAL)).await;
    }
}

impl PickUp {
    async fn run_round(&mut self, lines: &[WaitingLine]) -> Result<(), String> {
        self.observe(lines);
        if !lines.iter().any(|line| self.may_take(line)) {
            return Ok(());
        }
        let take = |lines: &mut Vec<WaitingLine>| {
            let mut taken = Vec::new();
            for line in lines.iter_mut().filter(|line| self.may_take(line)) {
                line.state = LineState::Taken { gateway: self.gateway.clone(), round: self.round };
                taken.push(line.change.clone());
            }
            Ok(taken)
        };
        let taken = waiting_lines::update(&self.store, take).await?;
        for change in taken {
            if self.logged.insert(change.request_id.clone()) {
                change.write_to(&self.audit);
            }
        }
        if !self.audit.catches_up(ROUND_INTERVAL).await {
            return Err("the audit log is behind".to_owned());
        }
        let remove = |lines: &mut Vec<WaitingLine>| {
            lines.retain(|line| !self.logged.contains(&line.change.request_id));
            Ok(())
        };
        waiting_lines::update(&self.store, remove).await
    }

    fn observe(&mut self, lines: &[WaitingLine]) {
        self.round += 1;
        let before = std::mem::take(&mut self.seen);
        for WaitingLine { change, state } in lines {
            let unchanged = before.get(&change.request_id).filter(|(earlier, _)| earlier == state);
            let since = unchanged.map_or(self.round, |(_, since)| *since);
            self.seen.insert(change.request_id.clone(), (state.clone(), since));
        }
        self.logged.retain(|id| self.seen.contains_key(id));
    }

    fn may_take(&self, line: &WaitingLine) -> bool {
        if self.logged.contains(&line.change.request_id) {
            return true;
        }
        let is_free = match &line.state {
            LineState::Ready => true,
            LineState::Taken { gateway, .. } if *gateway == self.gateway => true,
            LineState::Planned | LineState::Taken { .. } => self
                .seen
                .get(&line.change.request_id)
                .is_some_and(|(state, since)| *state == line.state && self.round - since >= ROUNDS_UNTIL_ABANDONED),
        };
        is_free && !self.audit.is_failing()
    }
}
