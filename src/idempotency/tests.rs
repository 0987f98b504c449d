//! Claims and leases, on paused time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use super::key::WriteKey;
use super::{AttemptOutcome, Claim, ClaimError, ClaimResult, Claimant, Idempotency, StoredAnswer};
use crate::buffers::BufferPool;
use crate::caller::Caller;
use crate::json::RawObject;
use crate::mcp::Reply;
use crate::names::UpstreamName;
use crate::policy::spec::{OnToolError, OnUnknown, Scope};
use crate::policy::{KeySettings, KeySource};
use crate::store::{AttemptToken, LEASE, RecordId, RecordState, Store, StoreClient};
use crate::testing::{Command, Fault, MemoryStore};

const SECOND: Duration = Duration::from_secs(1);
/// How long a duplicate waits.
const TIMEOUT: Duration = Duration::from_secs(60);
/// After how many seconds a lease that is never renewed has lapsed, and has been watched for long enough.
const GIVEN_UP: u64 = LEASE.as_secs() + 5;

type Claimed = Result<ClaimResult<Claim>, ClaimError>;

/// One caller's write under one key.
struct KeyedWrite {
    memory: Arc<MemoryStore>,
    store: StoreClient,
    idempotency: Idempotency,
    interruptions: [CancellationToken; 2],
}

impl KeyedWrite {
    fn new(on_unknown: OnUnknown) -> Self {
        let settings = KeySettings {
            source: KeySource::Argument { name: "idempotencyKey".to_owned(), required: true },
            ttl: 3600 * SECOND,
            scope: Scope::Caller,
            by: None,
            on_tool_error: OnToolError::Keep,
            on_unknown,
            verify: None,
        };
        let id = RecordId::parse(&"1".repeat(32)).unwrap();
        let key = WriteKey {
            id,
            former_id: None,
            id_without_operation: None,
            fingerprint: "f".to_owned(),
            claims: None,
            settings: Arc::new(settings),
        };
        let memory = MemoryStore::new();
        Self { store: memory.client(), memory, idempotency: Idempotency(Some(key)), interruptions: Default::default() }
    }

    async fn claim(&self, answering: Option<&AttemptToken>) -> Claimed {
        let claimant = Claimant {
            store: &self.store,
            buffers: &BufferPool::new(1 << 20),
            upstream: &UpstreamName::new("orders"),
            tool: "refund",
            caller: &Caller::new("idp", "alice"),
            answering,
            timeout: TIMEOUT,
            max_duration: 10 * TIMEOUT,
            interruptions: self.interruptions.each_ref(),
            held_attempts: None,
            verifier: None,
        };
        self.idempotency.claim(&claimant, "request", None).await
    }

    async fn start(&self) -> Attempt {
        won(self.claim(None).await).expect("the claim is won")
    }

    /// Sends the write again. Gives what that ends in, and after how many whole seconds.
    async fn duplicate(&self) -> (String, u64) {
        let started = Instant::now();
        let outcome = match self.claim(None).await {
            Ok(ClaimResult::Proceed(_)) => "runs".to_owned(),
            Ok(ClaimResult::Answered(StoredAnswer::Result { reply, first_ran, .. })) => {
                let Reply::Result(result) = super::replay(reply, first_ran) else { panic!("a replay is a result") };
                format!("replays {}", result.text("receipt").unwrap())
            }
            Ok(ClaimResult::Answered(StoredAnswer::Question { .. } | StoredAnswer::Held { .. })) => {
                "is asked".to_owned()
            }
            Err(ClaimError::InProgress) => "in progress".to_owned(),
            Err(ClaimError::Unknown { .. }) => "unknown".to_owned(),
            Err(ClaimError::Duplicate | ClaimError::MadeByClient(_)) => "duplicate".to_owned(),
            Err(ClaimError::Store(_)) => "store error".to_owned(),
            Err(error) => panic!("{error:?}"),
        };
        (outcome, started.elapsed().as_secs())
    }

    /// Renews the lease for `seconds`, and then stores a result.
    async fn run(&self, attempt: Attempt, seconds: u32) {
        timeout(seconds * SECOND, attempt.renew_lease(&self.store)).await.unwrap_err();
        self.finish(attempt, "r-1").await;
    }

    async fn finish(&self, attempt: Attempt, receipt: &str) {
        let mut result = RawObject::default();
        result.set("receipt", receipt);
        attempt.finish(&self.store, AttemptOutcome::Done(&Reply::Result(result)), 0).await;
    }

    /// Runs an attempt that ends in a question from the server, and gives its token.
    async fn leave_waiting(&self) -> AttemptToken {
        let attempt = self.start().await;
        let token = attempt.token.clone();
        let outcome = AttemptOutcome::Asked {
            question: &RawObject::default(),
            progress: serde_json::Value::Null,
            is_first: true,
        };
        attempt.finish(&self.store, outcome, 0).await;
        token
    }

    /// Makes the next requests those of a caller whose identity has changed.
    fn change_identity(&mut self, fingerprint: &str) {
        let key = self.idempotency.0.as_mut().unwrap();
        key.former_id.get_or_insert(key.id.clone());
        key.id = RecordId::parse(&"2".repeat(32)).unwrap();
        key.fingerprint = fingerprint.to_owned();
    }

    async fn state(&self) -> Option<RecordState> {
        self.memory.lookup(self.idempotency.record_id().unwrap()).await.unwrap().map(|record| record.state)
    }
}

fn won(claimed: Claimed) -> Option<Attempt> {
    match claimed {
        Ok(ClaimResult::Proceed(claim)) => claim.into_attempt(),
        _ => None,
    }
}

fn after(seconds: u64, outcome: &str) -> (String, u64) {
    (outcome.to_owned(), seconds)
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_waits_through_several_leases_and_gets_the_result() {
    let write = KeyedWrite::new(OnUnknown::Block);
    let attempt = write.start().await;
    let ((), duplicate) = tokio::join!(write.run(attempt, 35), write.duplicate());
    assert_eq!(duplicate, after(35, "replays r-1"));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_not_renewed_lapses_and_a_late_result_still_finishes_the_record() {
    let write = KeyedWrite::new(OnUnknown::Block);
    let attempt = write.start().await;
    assert_eq!(write.duplicate().await, after(GIVEN_UP, "unknown"));
    assert_eq!(write.duplicate().await, after(0, "unknown"));
    assert_eq!(write.state().await, Some(RecordState::Unknown));

    write.finish(attempt, "late").await;
    assert_eq!(write.duplicate().await, after(0, "replays late"));
}

#[tokio::test(start_paused = true)]
async fn a_late_result_does_not_replace_that_of_the_attempt_that_took_over() {
    let write = KeyedWrite::new(OnUnknown::Retry);
    let started = Instant::now();
    let first = write.start().await;
    let second = write.start().await;
    assert_eq!(started.elapsed().as_secs(), GIVEN_UP);
    assert!(!second.continues);

    write.finish(first, "first").await;
    assert_eq!(write.state().await, Some(RecordState::Running));
    write.finish(second, "second").await;
    assert_eq!(write.duplicate().await, after(0, "replays second"));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_the_store_does_not_let_be_renewed_is_not_reported_as_unknown() {
    for (failures, expected) in [(3, after(35, "replays r-1")), (30, after(LEASE.as_secs(), "store error"))] {
        let write = KeyedWrite::new(OnUnknown::Block);
        for _ in 0..failures {
            write.memory.fail_next(Command::Renew, Fault::NotSent);
        }
        let attempt = write.start().await;
        let ((), duplicate) = tokio::join!(write.run(attempt, 35), write.duplicate());
        assert_eq!(duplicate, expected);
        assert_eq!(write.store.errors(), failures);
    }
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_gives_up_at_its_timeout() {
    let write = KeyedWrite::new(OnUnknown::Block);
    let attempt = write.start().await;
    let ((), duplicate) = tokio::join!(write.run(attempt, 90), write.duplicate());
    assert_eq!(duplicate, after(TIMEOUT.as_secs(), "in progress"));
    assert_eq!(write.duplicate().await, after(0, "replays r-1"));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_gives_up_on_either_interruption() {
    for index in 0..2 {
        let write = KeyedWrite::new(OnUnknown::Block);
        let attempt = write.start().await;
        let interrupt = async {
            sleep(5 * SECOND).await;
            write.interruptions[index].cancel();
        };
        let ((), (), duplicate) = tokio::join!(write.run(attempt, 30), interrupt, write.duplicate());
        assert_eq!(duplicate, after(5, "in progress"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_runs_once_the_first_attempt_is_released() {
    let write = KeyedWrite::new(OnUnknown::Block);
    let attempt = write.start().await;
    let release = async {
        sleep(3 * SECOND).await;
        attempt.release(&write.store).await;
    };
    let ((), duplicate) = tokio::join!(release, write.duplicate());
    assert_eq!(duplicate, after(3, "runs"));
}

#[tokio::test(start_paused = true)]
async fn a_claim_whose_response_was_lost_is_released() {
    let write = KeyedWrite::new(OnUnknown::Block);
    write.memory.fail_next(Command::Claim, Fault::ResponseLost);
    assert_eq!(write.duplicate().await, after(0, "store error"));
    assert_eq!(write.state().await, None);

    // A release that fails is retried in the background.
    write.memory.fail_next(Command::Claim, Fault::ResponseLost);
    write.memory.fail_next(Command::Release, Fault::NotSent);
    assert_eq!(write.duplicate().await, after(0, "store error"));
    assert_eq!(write.state().await, Some(RecordState::Running));
    assert_eq!(write.duplicate().await, after(0, "runs"));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_record_is_taken_over_by_exactly_one_answer() {
    let write = KeyedWrite::new(OnUnknown::Block);
    let asked = write.leave_waiting().await;
    assert_eq!(write.duplicate().await, after(0, "is asked"));
    assert!(won(write.claim(Some(&AttemptToken::fresh())).await).is_none());

    let answer = async || match write.claim(Some(&asked)).await.unwrap() {
        ClaimResult::Proceed(claim) => {
            let attempt = claim.into_attempt().unwrap();
            assert!(attempt.continues);
            write.run(attempt, 15).await;
            "runs"
        }
        ClaimResult::Answered(StoredAnswer::Result { .. }) => "replays",
        ClaimResult::Answered(StoredAnswer::Question { .. } | StoredAnswer::Held { .. }) => "is asked",
    };
    let mut outcomes = join_all((0..4).map(|_| answer())).await;
    outcomes.sort_unstable();
    assert_eq!(outcomes, ["replays", "replays", "replays", "runs"]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_was_not_sent_leaves_the_record_waiting_for_it() {
    let write = KeyedWrite::new(OnUnknown::Block);
    let asked = write.leave_waiting().await;
    won(write.claim(Some(&asked)).await).unwrap().release(&write.store).await;
    assert_eq!(write.state().await, Some(RecordState::Waiting));
    assert!(won(write.claim(Some(&asked)).await).unwrap().continues);
}

#[tokio::test(start_paused = true)]
async fn a_write_under_the_former_identity_is_a_duplicate_in_every_state() {
    let mut write = KeyedWrite::new(OnUnknown::Retry);
    let attempt = write.start().await;
    write.change_identity("f");
    assert_eq!(write.duplicate().await, after(0, "duplicate"));
    sleep(2 * LEASE).await;
    assert_eq!(write.duplicate().await, after(0, "duplicate"));
    write.finish(attempt, "former").await;
    assert_eq!(write.duplicate().await, after(0, "duplicate"));

    write.memory.fail_next(Command::Lookup, Fault::NotSent);
    assert_eq!(write.duplicate().await, after(0, "store error"));
    assert_eq!(write.state().await, None);
}

#[tokio::test(start_paused = true)]
async fn other_arguments_under_the_former_identity_do_not_stop_a_write() {
    let mut write = KeyedWrite::new(OnUnknown::Block);
    write.finish(write.start().await, "former").await;
    write.change_identity("other");
    write.finish(write.start().await, "own").await;
    assert_eq!(write.duplicate().await, after(0, "replays own"));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_that_finds_a_lapsed_lease_waits_for_its_renewal() {
    for on_unknown in [OnUnknown::Block, OnUnknown::Retry] {
        let write = KeyedWrite::new(on_unknown);
        let attempt = write.start().await;
        sleep(2 * LEASE).await;
        let ((), duplicate) = tokio::join!(write.run(attempt, 20), write.duplicate());
        assert_eq!(duplicate, after(20, "replays r-1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_result_is_given_up_only_if_the_store_takes_smaller_changes() {
    for (failed_renewals, failed_results, is_kept) in [(20, 1, true), (0, 4, false)] {
        let write = KeyedWrite::new(OnUnknown::Block);
        let attempt = write.start().await;
        (0..failed_renewals).for_each(|_| write.memory.fail_next(Command::Renew, Fault::NotSent));
        (0..failed_results).for_each(|_| write.memory.fail_next(Command::Finish, Fault::NotSent));
        let mut result = RawObject::default();
        result.set("receipt", "r".repeat(10_000));
        attempt.finish(&write.store, AttemptOutcome::Done(&Reply::Result(result)), 1 << 20).await;
        sleep(TIMEOUT).await;
        let record = write.memory.lookup(write.idempotency.record_id().unwrap()).await.unwrap().unwrap();
        assert_eq!((record.state, record.result.is_some()), (RecordState::Done, is_kept));
    }
}
