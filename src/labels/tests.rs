//! Storing labels, with the commands that it takes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::*;
use crate::caller::Caller;
use crate::clock::now_ms;
use crate::store::{AttemptToken, StoreClient};
use crate::testing::{Command, Fault, MemoryStore};

const ALICE: LabelOwner = LabelOwner { issuer_id: "idp", subject: "alice" };

/// One gateway on a store that it may share.
struct Replica {
    store: StoreClient,
    writer: LabelWriter,
}

fn list(partition: Option<&str>) -> ListId {
    ListId { caller: Caller::new(ALICE.issuer_id, ALICE.subject).identity, partition: partition.map(str::to_owned) }
}

impl Replica {
    fn on(memory: &Arc<MemoryStore>) -> Self {
        Self { store: memory.client(), writer: LabelWriter::default() }
    }

    /// Returns the labels that were new.
    async fn label(&self, partition: Option<&str>, label: &str) -> Result<Vec<String>, LabelError> {
        let request_id = AttemptToken::fresh().as_str().to_owned();
        let describe_call =
            || LabelledCall { upstream: "up".into(), name: "read".into(), request_id: request_id.clone() };
        let (store, writer, ttl) = (&self.store, &self.writer, Duration::from_secs(3600));
        let labelling = Labelling { store, writer, ttl, known: None, describe_call: &describe_call };
        Ok(CallLabels::new(list(partition), vec![label.to_owned()]).store(&labelling).await?.added)
    }

    async fn seen(&self, partition: Option<&str>) -> Vec<String> {
        list(partition).read(&self.store).await.unwrap().in_force(now_ms()).map(|seen| seen.label.clone()).collect()
    }

    async fn version(&self) -> Option<AttemptToken> {
        list(None).read(&self.store).await.unwrap().version
    }
}

#[tokio::test]
async fn a_new_label_takes_no_read_and_a_repeated_one_no_change() {
    let memory = MemoryStore::new();
    let replica = Replica::on(&memory);
    memory.fail_next(Command::Document, Fault::NotSent);
    assert_eq!(replica.label(None, "a").await.unwrap(), ["a"]);
    assert_eq!(replica.label(None, "b").await.unwrap(), ["b"]);
    assert!(replica.label(None, "a").await.is_err(), "the read that fails is the first one");

    let version = replica.version().await;
    assert!(replica.label(None, "a").await.unwrap().is_empty());
    assert_eq!(replica.version().await, version);
}

#[tokio::test]
async fn a_label_whose_change_was_not_acknowledged_is_stored_again_before_a_call_relies_on_it() {
    let memory = MemoryStore::new();
    let replica = Replica::on(&memory);
    memory.fail_next(Command::Swap, Fault::ResponseLost);
    assert!(replica.label(None, "a").await.is_err());
    let unconfirmed = replica.version().await;
    assert!(unconfirmed.is_some());
    replica.label(None, "a").await.unwrap();
    assert_ne!(replica.version().await, unconfirmed);
}

#[tokio::test]
async fn replicas_keep_each_others_labels_and_stop_writing_once_each_has_stored_them() {
    let memory = MemoryStore::new();
    let [one, other] = [Replica::on(&memory), Replica::on(&memory)];
    for (replica, label) in [(&one, "a"), (&other, "b"), (&one, "b"), (&other, "a")] {
        replica.label(None, label).await.unwrap();
    }
    let version = one.version().await;
    for (replica, label) in [(&one, "a"), (&other, "b"), (&one, "b"), (&other, "a")] {
        assert!(replica.label(None, label).await.unwrap().is_empty());
    }
    assert_eq!((one.version().await, one.seen(None).await), (version, vec!["a".to_owned(), "b".to_owned()]));
}

#[tokio::test]
async fn a_burst_of_first_calls_all_get_through_and_one_of_them_sets_the_label() {
    let replica = Replica::on(&MemoryStore::new());
    let added = join_all((0..200).map(|_| replica.label(None, "a"))).await;
    assert_eq!(added.into_iter().flat_map(Result::unwrap).count(), 1);
}

#[tokio::test]
async fn clearing_removes_every_list_of_the_caller_and_the_next_call_stores_its_label_again() {
    let replica = Replica::on(&MemoryStore::new());
    for (partition, label) in [(None, "a"), (Some("run-1"), "b"), (Some("run-2"), "c")] {
        replica.label(partition, label).await.unwrap();
    }
    assert_eq!(replica.seen(Some("run-1")).await, ["b"]);
    assert_eq!(lists_of(&replica.store, ALICE).await.unwrap().len(), 3);

    assert_eq!(Vec::from_iter(clear(&replica.store, ALICE).await.unwrap()), ["a", "b", "c"]);
    assert!(lists_of(&replica.store, ALICE).await.unwrap().is_empty());
    assert_eq!(replica.label(Some("run-1"), "b").await.unwrap(), ["b"]);
    assert_eq!(Vec::from_iter(clear(&replica.store, ALICE).await.unwrap()), ["b"]);
}
