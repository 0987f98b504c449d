//! The store in one file, for one gateway.

mod budgets;
mod entries;
mod file;
mod records;
mod writer;

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use self::writer::Writer;
use super::{
    AttemptToken, ClaimRequest, ClaimResponse, Counter, Finish, Record, RecordFilter, RecordId, Reservation,
    ReserveResponse, Result, Settlement, Store, Usage,
};

pub(crate) struct Embedded(Writer);

impl Embedded {
    pub(crate) fn open(path: &Path) -> std::result::Result<Self, String> {
        Writer::start(path).map(Self).map_err(|cause| format!("cannot open the store {}: {cause}", path.display()))
    }

    /// Goes through the entries under `prefix` a page at a time, so that writes get their turn.
    async fn collect<Entry, T>(
        &self,
        prefix: &'static str,
        pick: impl Fn(Entry, u64) -> Option<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>>
    where
        Entry: serde::de::DeserializeOwned,
        T: Send + 'static,
    {
        let (mut all, mut next) = (Vec::new(), Some(prefix.to_owned()));
        while let Some(from) = next {
            let pick = pick.clone();
            let page;
            (page, next) = self.0.run(move |entries| entries.page(prefix, &from, pick)).await?;
            all.extend(page);
        }
        Ok(all)
    }
}

#[async_trait]
impl Store for Embedded {
    async fn lookup(&self, id: &RecordId) -> Result<Option<Record>> {
        let id = id.clone();
        self.0.run(move |entries| records::lookup(entries, &id)).await
    }

    async fn claim(&self, claim: &ClaimRequest) -> Result<ClaimResponse> {
        let claim = claim.clone();
        self.0.run(move |entries| records::claim(entries, claim)).await
    }

    async fn renew(&self, id: &RecordId, owner: &AttemptToken, lease: Duration) -> Result<bool> {
        let (id, owner) = (id.clone(), owner.clone());
        self.0.run(move |entries| records::renew(entries, &id, &owner, lease)).await
    }

    async fn finish(&self, id: &RecordId, owner: &AttemptToken, finish: &Finish) -> Result<()> {
        let (id, owner, finish) = (id.clone(), owner.clone(), finish.clone());
        self.0.run(move |entries| records::finish(entries, &id, &owner, finish)).await
    }

    async fn release(&self, id: &RecordId, owner: &AttemptToken) -> Result<()> {
        let (id, owner) = (id.clone(), owner.clone());
        self.0.run(move |entries| records::release(entries, &id, &owner)).await
    }

    async fn settle(&self, seen: &Record, settlement: Settlement) -> Result<bool> {
        let seen = seen.clone();
        self.0.run(move |entries| records::settle(entries, &seen, settlement)).await
    }

    async fn records(&self, filter: &RecordFilter) -> Result<Vec<Record>> {
        let filter = filter.clone();
        let pick = move |stored: records::Stored, now| {
            Some(Record { result: None, ..stored.view(now) }).filter(|record| filter.matches(record))
        };
        self.collect(records::PREFIX, pick).await
    }

    async fn reserve(&self, reservation: &Reservation) -> Result<ReserveResponse> {
        let reservation = reservation.clone();
        self.0.run(move |entries| budgets::reserve(entries, reservation)).await
    }

    async fn give_back(&self, counter: &Counter, token: &AttemptToken) -> Result<()> {
        let (counter, token) = (counter.clone(), token.clone());
        self.0.run(move |entries| budgets::give_back(entries, &counter, &token)).await
    }

    async fn budgets(&self) -> Result<Vec<Usage>> {
        self.collect(budgets::PREFIX, |stored: budgets::Stored, now| Some(stored.usage(now))).await
    }

    async fn reset(&self, counter: &Counter) -> Result<()> {
        let key = budgets::key(counter);
        self.0.run(move |entries| entries.remove(&key)).await
    }

    async fn seal_key(&self, proposal: &str) -> Result<String> {
        let proposal = proposal.to_owned();
        self.0
            .run(move |entries| match entries.get("seal")? {
                Some((key, _)) => Ok(key),
                None => entries.put("seal", &proposal, u64::MAX).map(|()| proposal),
            })
            .await
    }

    fn is_up(&self) -> bool {
        self.0.is_up()
    }

    async fn close(&self) {
        self.0.stop().await;
    }
}
