//! A gateway's copy of the block list.
//!
//! The copy only ever moves forward. An unblock is an entry too, so a store that lacks an entry has lost it, in a restart
//! or a failover. The gateway then goes on with what it knows, and writes that back.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::sync::{Mutex, watch};

use super::list::{Block, BlockList, Issuer};
use super::stored;
use crate::clock::now_ms;
use crate::config::auth::Auth;
use crate::store::{AttemptToken, StoreClient};
use crate::telemetry::BlockGauges;

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Blocks {
    known: watch::Sender<Known>,
    /// While this is false, a request needs to read nothing else.
    is_anyone_blocked: AtomicBool,
    /// When the store's list was last read, in Unix milliseconds. Zero is never.
    read_at: AtomicU64,
    restorations: AtomicU64,
    /// The version of the document that is known to hold everything in the copy.
    complete_version: Mutex<Option<AttemptToken>>,
}

#[derive(Default)]
struct Known {
    list: BlockList,
    /// The issuers of the config in force.
    issuers: Vec<Issuer>,
}

impl Blocks {
    /// `issuer` is the name that policies use. Nobody is blocked until the list [has been read](Self::has_been_read).
    pub(crate) fn is_blocked(&self, issuer: &str, subject: &str) -> bool {
        self.is_anyone_blocked.load(Acquire) && self.has_block(issuer, subject, |block| !block.is_lifted)
    }

    /// Whether the caller is blocked now, or was at any time after `since_ms`. What was granted to a caller before a
    /// block stays void by this check, for 62 days after the unblock.
    pub(crate) fn blocked_since_ms(&self, issuer: &str, subject: &str, since_ms: u64) -> bool {
        self.has_block(issuer, subject, |block| !block.is_lifted || block.changed_at > since_ms)
    }

    pub(crate) fn has_been_read(&self) -> bool {
        self.read_at.load(Acquire) != 0
    }

    /// Returns once the caller is blocked, which may be at once.
    pub(crate) async fn until_blocked(&self, issuer: &str, subject: &str) {
        self.until(|| self.is_blocked(issuer, subject)).await;
    }

    /// Returns once `condition` holds. It is asked at once, and again after each change of the list.
    pub(crate) async fn until(&self, condition: impl Fn() -> bool) {
        let mut changes = self.known.subscribe();
        while !condition() {
            // The sender is part of `self`, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    pub(crate) fn use_issuers(&self, auth: &Auth) {
        self.known.send_modify(|known| known.issuers = Issuer::all(auth));
    }

    pub(crate) fn gauges(&self) -> BlockGauges {
        BlockGauges {
            blocks: self.known.borrow().list.in_force().count(),
            read_at_ms: self.read_at.load(Relaxed),
            restorations: self.restorations.load(Relaxed),
        }
    }

    /// Keeps the copy fresh, and never returns.
    pub(crate) async fn follow(&self, store: &StoreClient) {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            let result = self.refresh(store).await;
            match &result {
                Err(cause) if !was_failing => {
                    let has_list = self.has_been_read();
                    tracing::warn!(cause, has_list, "the block list cannot be kept in step with the store");
                }
                Ok(()) if was_failing => tracing::info!("the block list is in step with the store again"),
                _ => {}
            }
            was_failing = result.is_err();
        }
    }

    /// Takes up the store's changes, and gives the store back what it has lost.
    pub(crate) async fn refresh(&self, store: &StoreClient) -> Result<(), String> {
        let mut complete_version = self.complete_version.lock().await;
        let found = store.backend.document(&stored::document_id()).await.map_err(|error| error.cause)?;
        let (version, content) = found.map(|found| (found.version, found.content)).unzip();
        if version.is_some() && version == *complete_version {
            self.read_at.store(now_ms(), Release);
            return Ok(());
        }
        let mut list = BlockList::decode(content.as_deref())?;
        let lost = list.merge(&self.known.borrow().list, now_ms());
        self.take_up(list.clone());
        *complete_version = version.filter(|_| lost == 0);
        if lost > 0 {
            let restore = |stored: &mut BlockList| {
                stored.merge(&list, now_ms());
                Ok(())
            };
            stored::update(store, restore).await.map_err(|error| error.cause)??;
            self.restorations.fetch_add(1, Relaxed);
            tracing::warn!(lost, "the store had lost changes of the block list, and this gateway has put them back");
        }
        Ok(())
    }

    fn take_up(&self, list: BlockList) {
        self.known.send_if_modified(|known| {
            self.is_anyone_blocked.store(list.in_force().next().is_some(), Release);
            std::mem::replace(&mut known.list, list) != known.list
        });
        self.read_at.store(now_ms(), Release);
    }

    fn has_block(&self, issuer: &str, subject: &str, counts: impl Fn(&Block) -> bool) -> bool {
        let known = self.known.borrow();
        let mut blocks = known.list.of_subject(subject).iter();
        blocks.any(|block| counts(block) && block.target.covers(&Issuer::named(issuer, &known.issuers)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blocks::Target;
    use crate::testing::MemoryStore;

    #[tokio::test]
    async fn what_was_granted_before_an_unblock_stays_void() {
        let (blocks, store) = (Blocks::default(), MemoryStore::new().client());
        let target = Target { subject: "a".to_owned(), issuer: Some(Issuer::named("corp", &[])) };
        let now = now_ms();
        let by = crate::blocks::Operator { issuer: "operator", subject: "root" };
        stored::update(&store, |list| list.block(&target, by, None, now)).await.unwrap().unwrap();
        assert!(!blocks.has_been_read());
        blocks.refresh(&store).await.unwrap();
        assert!(blocks.has_been_read() && blocks.is_blocked("corp", "a"));
        assert!(blocks.blocked_since_ms("corp", "a", u64::MAX));

        stored::update(&store, |list| list.unblock(&target, now + 100)).await.unwrap().unwrap();
        blocks.refresh(&store).await.unwrap();
        assert!(!blocks.is_blocked("corp", "a"));
        let since = [0, now + 99, now + 100].map(|since| blocks.blocked_since_ms("corp", "a", since));
        assert_eq!(since, [true, true, false]);
        assert!(!blocks.blocked_since_ms("other", "a", 0) && !blocks.blocked_since_ms("corp", "b", 0));
    }
}
