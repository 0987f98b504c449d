//! A store on tokio's clock, so that tests can pause time. It passes the same suite as the real stores.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::clock::millis;
use crate::store::{
    AttemptToken, ClaimRequest, ClaimResponse, Counter, Document, DocumentChange, DocumentId, Record, RecordFilter,
    RecordId, RecordOutcome, RecordState, Reservation, ReserveResponse, Result, Settlement, Store, StoreClient,
    StoreError, SwapResponse, Usage,
};

pub(crate) struct MemoryStore {
    started: Instant,
    tables: Mutex<Tables>,
    faults: Mutex<Vec<(Command, Fault)>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Command {
    Lookup,
    Claim,
    Renew,
    Finish,
    Release,
    Settle,
    Reserve,
    GiveBack,
    Document,
    Swap,
    /// A listing, a reset or the seal key.
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// The command fails and has no effect.
    NotSent,
    /// The command takes effect and is reported as failed.
    ResponseLost,
}

#[derive(Default)]
struct Tables {
    /// Milliseconds since the store was created, as of the current command.
    now: u64,
    records: HashMap<RecordId, LeasedRecord>,
    /// The granted reservations, each with the time at which it stops counting.
    reservations: Vec<(Reservation, u64)>,
    spent_tokens: HashSet<AttemptToken>,
    /// Each with the time at which it expires.
    documents: HashMap<DocumentId, (Document, u64)>,
    seal_key: Option<String>,
}

struct LeasedRecord {
    record: Record,
    lease_until: u64,
    expires: u64,
    /// The record that a takeover replaced. A release restores it.
    prior: Option<Box<LeasedRecord>>,
}

impl MemoryStore {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { started: Instant::now(), tables: Mutex::default(), faults: Mutex::default() })
    }

    pub(crate) fn client(self: &Arc<Self>) -> StoreClient {
        StoreClient::new(self.clone())
    }

    /// Each call makes one more of the next commands of this kind fail.
    pub(crate) fn fail_next(&self, command: Command, fault: Fault) {
        self.faults.lock().push((command, fault));
    }

    async fn run<T>(&self, command: Command, apply: impl FnOnce(&mut Tables) -> T) -> Result<T> {
        // Concurrent requests interleave between commands, as they do with a real store.
        tokio::task::yield_now().await;
        let mut faults = self.faults.lock();
        let fault = faults.iter().position(|(failing, _)| *failing == command).map(|index| faults.remove(index).1);
        if fault == Some(Fault::NotSent) {
            return Err(StoreError { cause: format!("{command:?} was not sent"), sent: false });
        }
        let now = millis(self.started.elapsed());
        let mut tables = self.tables.lock();
        tables.now = now;
        tables.records.retain(|_, leased| leased.expires > now);
        tables.reservations.retain(|(_, expires)| *expires > now);
        tables.documents.retain(|_, (_, expires)| *expires > now);
        let response = apply(&mut tables);
        if fault == Some(Fault::ResponseLost) {
            return Err(StoreError { cause: format!("the response to {command:?} was lost"), sent: true });
        }
        Ok(response)
    }
}

impl Tables {
    fn read(&self, id: &RecordId) -> Option<Record> {
        let leased = self.records.get(id)?;
        let has_lapsed = leased.record.state == RecordState::Running && leased.lease_until <= self.now;
        let state = if has_lapsed { RecordState::Unknown } else { leased.record.state };
        Some(Record { state, seen_at: self.now, ..leased.record.clone() })
    }

    /// The record, if it is running and `owner` holds it. The lease may have expired.
    fn held(&mut self, id: &RecordId, owner: &AttemptToken) -> Option<&mut LeasedRecord> {
        let leased = self.records.get_mut(id)?;
        (leased.record.state == RecordState::Running && leased.record.owner == *owner).then_some(leased)
    }

    fn claim(&mut self, claim: &ClaimRequest) -> ClaimResponse {
        if self.spent_tokens.contains(&claim.token) {
            return ClaimResponse::Spent;
        }
        if let Some(found) = self.read(&claim.id) {
            if found.owner == claim.token {
                return ClaimResponse::Won;
            }
            let takes_over = claim.takeover.as_ref() == Some(&found.owner)
                && matches!(found.state, RecordState::Waiting | RecordState::Unknown);
            if !takes_over {
                self.spent_tokens.insert(claim.token.clone());
                return ClaimResponse::Found(Box::new(found.without_large_result()));
            }
        }
        let record = Record {
            id: claim.id.clone(),
            state: RecordState::Running,
            owner: claim.token.clone(),
            fingerprint: claim.fingerprint.clone(),
            origin: claim.origin.clone(),
            claimed_at: self.now,
            ended_at: None,
            result: None,
            omitted_result: None,
            seen_at: self.now,
        };
        let leased = LeasedRecord {
            record,
            lease_until: self.now + millis(claim.lease),
            expires: self.now + millis(claim.keep),
            prior: self.records.remove(&claim.id).map(Box::new),
        };
        self.records.insert(claim.id.clone(), leased);
        ClaimResponse::Won
    }

    fn renew(&mut self, id: &RecordId, owner: &AttemptToken, lease: Duration) -> bool {
        let lease_until = self.now + millis(lease);
        let Some(leased) = self.held(id, owner) else { return false };
        leased.lease_until = lease_until;
        true
    }

    fn finish(&mut self, id: &RecordId, owner: &AttemptToken, outcome: &RecordOutcome) {
        let now = self.now;
        let Some(leased) = self.held(id, owner) else { return };
        leased.record.state = outcome.state;
        leased.record.result = outcome.result.clone();
        leased.record.ended_at = Some(now);
        leased.expires = now + millis(outcome.keep);
    }

    fn release(&mut self, id: &RecordId, owner: &AttemptToken) {
        self.spent_tokens.insert(owner.clone());
        let Some(leased) = self.held(id, owner) else { return };
        match leased.prior.take() {
            Some(prior) => self.records.insert(id.clone(), *prior),
            None => self.records.remove(id),
        };
    }

    fn settle(&mut self, seen: &Record, settlement: Settlement) -> bool {
        if !self.read(&seen.id).is_some_and(|found| found.owner == seen.owner && found.state == seen.state) {
            return false;
        }
        self.spent_tokens.insert(seen.owner.clone());
        let mut leased = self.records.remove(&seen.id).unwrap();
        if settlement != Settlement::NotRun {
            leased.record =
                Record { state: RecordState::Done, result: None, ended_at: Some(self.now), ..leased.record };
            self.records.insert(seen.id.clone(), leased);
        }
        true
    }

    fn list(&self, filter: &RecordFilter) -> Vec<Record> {
        let same = |wanted: &Option<String>, found: &String| wanted.as_ref().is_none_or(|wanted| wanted == found);
        let is_selected = |record: &Record| {
            filter.state.is_none_or(|state| state == record.state)
                && same(&filter.upstream, &record.origin.upstream)
                && same(&filter.tool, &record.origin.tool)
                && same(&filter.subject, &record.origin.subject)
        };
        let selected = self.records.keys().filter_map(|id| self.read(id)).filter(is_selected);
        selected.map(|record| Record { result: None, ..record }).collect()
    }

    fn reserve(&mut self, reservation: &Reservation) -> ReserveResponse {
        if self.spent_tokens.contains(&reservation.token) {
            return ReserveResponse::Spent;
        }
        if self.reservations.iter().any(|(granted, _)| granted.token == reservation.token) {
            return ReserveResponse::Granted;
        }
        let usage = self.usage().into_iter().find(|usage| usage.counter == reservation.counter);
        let spent = usage.map_or(0.0, |usage| usage.spent);
        if spent + reservation.amount > reservation.max {
            self.spent_tokens.insert(reservation.token.clone());
            return ReserveResponse::Exceeded { spent };
        }
        self.reservations.push((reservation.clone(), self.now + millis(reservation.per)));
        ReserveResponse::Granted
    }

    fn give_back(&mut self, token: &AttemptToken) {
        self.spent_tokens.insert(token.clone());
        self.reservations.retain(|(granted, _)| granted.token != *token);
    }

    fn document(&self, id: &DocumentId) -> Option<Document> {
        self.documents.get(id).map(|(document, _)| document.clone())
    }

    fn swap_document(&mut self, change: &DocumentChange) -> SwapResponse {
        let found = self.document(&change.id);
        let version = found.as_ref().map(|found| &found.version);
        if version == Some(&change.token) {
            return SwapResponse::Swapped;
        }
        if version != change.replaces.as_ref() {
            return SwapResponse::Conflict(found);
        }
        self.documents.remove(&change.id);
        if let Some(content) = &change.content {
            let document = Document { version: change.token.clone(), content: content.text.clone() };
            self.documents.insert(change.id.clone(), (document, self.now + millis(content.keep)));
        }
        SwapResponse::Swapped
    }

    fn usage(&self) -> Vec<Usage> {
        let mut all: Vec<Usage> = Vec::new();
        for (granted, _) in &self.reservations {
            match all.iter_mut().find(|usage| usage.counter == granted.counter) {
                Some(usage) => usage.spent += granted.amount,
                None => all.push(Usage { counter: granted.counter.clone(), spent: granted.amount }),
            }
        }
        all
    }
}

fn listing<'a, T: Send + 'a>(all: impl Future<Output = Result<Vec<T>>> + Send + 'a) -> BoxStream<'a, Result<T>> {
    all.map_ok(|all| stream::iter(all).map(Ok)).try_flatten_stream().boxed()
}

#[async_trait]
impl Store for MemoryStore {
    async fn lookup(&self, id: &RecordId) -> Result<Option<Record>> {
        Ok(self.lookup_with_result(id).await?.map(Record::without_large_result))
    }

    async fn lookup_with_result(&self, id: &RecordId) -> Result<Option<Record>> {
        self.run(Command::Lookup, |tables| tables.read(id)).await
    }

    async fn claim(&self, claim: &ClaimRequest) -> Result<ClaimResponse> {
        self.run(Command::Claim, |tables| tables.claim(claim)).await
    }

    async fn renew(&self, id: &RecordId, owner: &AttemptToken, lease: Duration) -> Result<bool> {
        self.run(Command::Renew, |tables| tables.renew(id, owner, lease)).await
    }

    async fn finish(&self, id: &RecordId, owner: &AttemptToken, outcome: &RecordOutcome) -> Result<()> {
        self.run(Command::Finish, |tables| tables.finish(id, owner, outcome)).await
    }

    async fn release(&self, id: &RecordId, owner: &AttemptToken) -> Result<()> {
        self.run(Command::Release, |tables| tables.release(id, owner)).await
    }

    async fn settle(&self, seen: &Record, settlement: Settlement) -> Result<bool> {
        self.run(Command::Settle, |tables| tables.settle(seen, settlement)).await
    }

    fn records<'a>(&'a self, filter: &'a RecordFilter) -> BoxStream<'a, Result<Record>> {
        listing(self.run(Command::Other, |tables| tables.list(filter)))
    }

    async fn reserve(&self, reservation: &Reservation) -> Result<ReserveResponse> {
        self.run(Command::Reserve, |tables| tables.reserve(reservation)).await
    }

    async fn give_back(&self, _: &Counter, token: &AttemptToken) -> Result<()> {
        self.run(Command::GiveBack, |tables| tables.give_back(token)).await
    }

    async fn spent(&self, counter: &Counter) -> Result<f64> {
        let usage = self.run(Command::Other, |tables| tables.usage()).await?;
        Ok(usage.iter().find(|usage| usage.counter == *counter).map_or(0.0, |usage| usage.spent))
    }

    fn budgets(&self) -> BoxStream<'_, Result<Usage>> {
        listing(self.run(Command::Other, |tables| tables.usage()))
    }

    async fn reset(&self, counter: &Counter) -> Result<()> {
        self.run(Command::Other, |tables| tables.reservations.retain(|(granted, _)| granted.counter != *counter)).await
    }

    async fn document(&self, id: &DocumentId) -> Result<Option<Document>> {
        self.run(Command::Document, |tables| tables.document(id)).await
    }

    async fn swap_document(&self, change: &DocumentChange) -> Result<SwapResponse> {
        self.run(Command::Swap, |tables| tables.swap_document(change)).await
    }

    async fn seal_key(&self, proposal: &str) -> Result<String> {
        self.run(Command::Other, |tables| tables.seal_key.get_or_insert_with(|| proposal.to_owned()).clone()).await
    }

    fn is_up(&self) -> bool {
        true
    }
}
