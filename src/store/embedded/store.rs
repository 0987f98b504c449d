//! Runs each store operation as a command on the writer thread.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::writer::Writer;
use super::{budgets, documents, records};
use crate::store::{
    AttemptToken, ClaimRequest, ClaimResponse, Counter, Document, DocumentChange, DocumentId, Record, RecordFilter,
    RecordId, RecordOutcome, Reservation, ReserveResponse, Result, Settlement, Store, SwapResponse, Usage,
};

pub(crate) struct EmbeddedStore {
    writer: Writer,
}

impl EmbeddedStore {
    pub(crate) fn open(path: &Path) -> std::result::Result<Self, String> {
        Writer::start(path)
            .map(|writer| Self { writer })
            .map_err(|cause| format!("cannot open the store {}: {cause}", path.display()))
    }

    /// Reads the entries under `prefix` a page at a time, so that a long listing neither blocks writes nor fills memory.
    fn list<Entry, T>(
        &self,
        prefix: &'static str,
        select: impl Fn(Entry, u64) -> Option<T> + Clone + Send + 'static,
    ) -> BoxStream<'_, Result<T>>
    where
        Entry: serde::de::DeserializeOwned + 'static,
        T: Send + 'static,
    {
        let pages = stream::try_unfold(Some(prefix.to_owned()), move |next_key| {
            let select = select.clone();
            async move {
                let Some(from) = next_key else { return Result::Ok(None) };
                let page = self.writer.run(move |entries| entries.page(prefix, &from, select)).await?;
                Ok(Some((stream::iter(page.items).map(Result::Ok), page.next_key)))
            }
        });
        pages.try_flatten().boxed()
    }
}

#[async_trait]
impl Store for EmbeddedStore {
    async fn lookup(&self, id: &RecordId) -> Result<Option<Record>> {
        let id = id.clone();
        self.writer.run(move |entries| records::lookup(entries, &id)).await
    }

    async fn lookup_with_result(&self, id: &RecordId) -> Result<Option<Record>> {
        let id = id.clone();
        self.writer.run(move |entries| records::lookup_with_result(entries, &id)).await
    }

    async fn claim(&self, claim: &ClaimRequest) -> Result<ClaimResponse> {
        let claim = claim.clone();
        self.writer.run(move |entries| records::claim(entries, claim)).await
    }

    async fn renew(&self, id: &RecordId, owner: &AttemptToken, lease: Duration) -> Result<bool> {
        let id = id.clone();
        let owner = owner.clone();
        self.writer.run(move |entries| records::renew(entries, &id, &owner, lease)).await
    }

    async fn finish(&self, id: &RecordId, owner: &AttemptToken, finish: &RecordOutcome) -> Result<()> {
        let record = id.clone();
        let owner = owner.clone();
        let finish = finish.clone();
        let is_result_left_out =
            self.writer.run(move |entries| records::finish(entries, &record, &owner, finish)).await?;
        if is_result_left_out {
            tracing::warn!(record = %id, reason = "the store file is full", "a write is recorded without its result");
        }
        Ok(())
    }

    async fn release(&self, id: &RecordId, owner: &AttemptToken) -> Result<()> {
        let id = id.clone();
        let owner = owner.clone();
        self.writer.run(move |entries| records::release(entries, &id, &owner)).await
    }

    async fn settle(&self, seen: &Record, settlement: Settlement) -> Result<bool> {
        let seen = seen.clone();
        self.writer.run(move |entries| records::settle(entries, &seen, settlement)).await
    }

    fn records<'a>(&'a self, filter: &'a RecordFilter) -> BoxStream<'a, Result<Record>> {
        let filter = filter.clone();
        let select = move |stored: records::StoredRecord, now| {
            Some(Record { result: None, ..stored.view(now) }).filter(|record| filter.matches(record))
        };
        self.list(records::PREFIX, select)
    }

    async fn reserve(&self, reservation: &Reservation) -> Result<ReserveResponse> {
        let reservation = reservation.clone();
        self.writer.run(move |entries| budgets::reserve(entries, reservation)).await
    }

    async fn give_back(&self, counter: &Counter, token: &AttemptToken) -> Result<()> {
        let counter = counter.clone();
        let token = token.clone();
        self.writer.run(move |entries| budgets::give_back(entries, &counter, &token)).await
    }

    async fn spent(&self, counter: &Counter) -> Result<f64> {
        let key = budgets::key(counter);
        self.writer
            .run(move |entries| {
                let found = entries.get::<budgets::StoredCounter>(&key)?;
                Ok(found.map_or(0.0, |(stored, _)| stored.usage(entries.now).spent))
            })
            .await
    }

    fn budgets(&self) -> BoxStream<'_, Result<Usage>> {
        self.list(budgets::PREFIX, |stored: budgets::StoredCounter, now| Some(stored.usage(now)))
    }

    async fn reset(&self, counter: &Counter) -> Result<()> {
        let key = budgets::key(counter);
        self.writer.run(move |entries| entries.remove(&key)).await
    }

    async fn document(&self, id: &DocumentId) -> Result<Option<Document>> {
        let id = id.clone();
        self.writer.run(move |entries| documents::get(entries, &id)).await
    }

    async fn swap_document(&self, change: &DocumentChange) -> Result<SwapResponse> {
        let change = change.clone();
        self.writer.run(move |entries| documents::swap(entries, change)).await
    }

    async fn seal_key(&self, proposal: &str) -> Result<String> {
        let proposal = proposal.to_owned();
        self.writer
            .run(move |entries| match entries.get("seal")? {
                Some((key, _)) => Ok(key),
                None => entries.put("seal", &proposal, u64::MAX).map(|()| proposal),
            })
            .await
    }

    fn is_up(&self) -> bool {
        self.writer.is_up()
    }

    async fn close(&self) {
        self.writer.stop().await;
    }
}
