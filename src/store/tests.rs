//! One test suite, run against the embedded file and each Redis topology.

#[path = "../../tests/gateway/support/redis.rs"]
mod server;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use redb::{ReadableDatabase, ReadableTableMetadata, TableDefinition};

use self::server::Redis;
use super::*;
use crate::config::{Config, Environment};
use crate::credentials::Secrets;
use crate::crypto::random;
use crate::testing::MemoryStore;
use crate::yaml::{self, Problems};

const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_millis(50);

fn connect(store: &str) -> Arc<dyn Store> {
    let rest = format!(
        "auth: {{ api_keys: [{{ subject: a, sha256: {} }}] }}\nupstreams: {{ a: {{ command: [a] }} }}",
        "a".repeat(64)
    );
    let document =
        yaml::Document::parse("toolgate.yaml".as_ref(), format!("version: 1\nstore: {store}\n{rest}")).unwrap();
    let mut problems = Problems::default();
    let config = Config::from_document(document, Environment::Required, &mut problems);
    let config = problems.or_fail(config).unwrap();
    open(&config, &Arc::new(Secrets::load(&config, |_| true, &mut Problems::default()))).unwrap()
}

fn urls(servers: &[Redis]) -> String {
    format!("{:?}", Vec::from_iter(servers.iter().map(Redis::url)))
}

fn claim() -> ClaimRequest {
    let origin = RecordOrigin { tool: "refund \"é\"".to_owned(), ..RecordOrigin::default() };
    let id = RecordId::new(&random::bytes());
    ClaimRequest {
        id,
        token: AttemptToken::fresh(),
        fingerprint: "f".to_owned(),
        origin,
        lease: LONG,
        keep: LONG,
        takeover: None,
    }
}

fn competing(first: &ClaimRequest) -> ClaimRequest {
    ClaimRequest { token: AttemptToken::fresh(), lease: LONG, ..first.clone() }
}

fn finished_as(state: RecordState, result: &str) -> RecordOutcome {
    RecordOutcome { state, result: Some(result.to_owned()), keep: LONG }
}

fn reservation(counter: &Counter, amount: f64) -> Reservation {
    Reservation { counter: counter.clone(), token: AttemptToken::fresh(), amount, max: 10.0, per: LONG }
}

async fn wait_for_expiry() {
    tokio::time::sleep(3 * SHORT).await;
}

struct StoreSuite<'a>(&'a dyn Store);

impl StoreSuite<'_> {
    async fn run(&self) {
        self.one_of_many_claims_wins().await;
        self.only_the_owner_changes_a_record().await;
        self.commands_may_be_repeated_and_reordered().await;
        self.leases_and_records_expire().await;
        self.a_takeover_happens_once_and_can_be_undone().await;
        self.a_settlement_fails_if_the_record_has_changed().await;
        self.a_result_of_any_size_comes_back_whole().await;
        self.a_listing_spans_pages().await;
        self.a_budget_is_never_overspent().await;
        self.reservations_may_be_repeated_and_reordered().await;
        self.a_document_is_swapped_by_one_writer_and_expires().await;
        assert_eq!(self.0.seal_key("first").await.unwrap(), "first");
        assert_eq!(self.0.seal_key("second").await.unwrap(), "first");
    }

    async fn win(&self, claim: ClaimRequest) -> ClaimRequest {
        assert_eq!(self.0.claim(&claim).await.unwrap(), ClaimResponse::Won);
        claim
    }

    async fn record(&self, claim: &ClaimRequest) -> Record {
        self.0.lookup(&claim.id).await.unwrap().unwrap()
    }

    async fn finish(&self, claim: &ClaimRequest, state: RecordState, result: &str) {
        self.0.finish(&claim.id, &claim.token, &finished_as(state, result)).await.unwrap();
    }

    async fn finish_with_long_result(&self, keep: Duration) {
        let owner = self.win(claim()).await;
        let outcome = RecordOutcome { keep, ..finished_as(RecordState::Done, &"r".repeat(1000)) };
        self.0.finish(&owner.id, &owner.token, &outcome).await.unwrap();
    }

    async fn is_gone(&self, claim: &ClaimRequest) -> bool {
        self.0.lookup(&claim.id).await.unwrap().is_none()
    }

    async fn spent(&self, counter: &Counter) -> f64 {
        let all: Vec<_> = self.0.budgets().try_collect().await.unwrap();
        let listed = all.iter().filter(|usage| usage.counter == *counter).map(|usage| usage.spent).sum();
        assert_eq!(self.0.spent(counter).await.unwrap(), listed);
        listed
    }

    async fn a_document_is_swapped_by_one_writer_and_expires(&self) {
        let id = DocumentId::new("test", &random::bytes());
        let change = |replaces: Option<&DocumentChange>, text: &str, keep| {
            let content = DocumentContent { text: text.to_owned(), keep };
            DocumentChange::new(&id, replaces.map(|earlier| earlier.token.clone()), Some(content))
        };
        let swap = async |change: &DocumentChange| self.0.swap_document(change).await.unwrap();

        let creations = Vec::from_iter((0..16).map(|_| change(None, "é\0\"", LONG)));
        let responses = join_all(creations.iter().map(&swap)).await;
        assert_eq!(responses.iter().filter(|response| **response == SwapResponse::Swapped).count(), 1);
        let first = &creations[responses.iter().position(|response| *response == SwapResponse::Swapped).unwrap()];
        let created = Document { version: first.token.clone(), content: "é\0\"".to_owned() };
        assert_eq!(self.0.document(&id).await.unwrap(), Some(created.clone()));
        assert_eq!(swap(first).await, SwapResponse::Swapped);
        assert_eq!(swap(&change(None, "late", LONG)).await, SwapResponse::Conflict(Some(created)));

        let second = change(Some(first), "", LONG);
        assert_eq!(swap(&second).await, SwapResponse::Swapped);
        let removal = |version: &DocumentChange| DocumentChange::new(&id, Some(version.token.clone()), None);
        let emptied = Document { version: second.token.clone(), content: String::new() };
        assert_eq!(swap(&removal(first)).await, SwapResponse::Conflict(Some(emptied)));
        assert_eq!(swap(&removal(&second)).await, SwapResponse::Swapped);
        assert_eq!(swap(&change(Some(&second), "late", LONG)).await, SwapResponse::Conflict(None));

        assert_eq!(swap(&change(None, "brief", SHORT)).await, SwapResponse::Swapped);
        wait_for_expiry().await;
        assert_eq!(self.0.document(&id).await.unwrap(), None);
    }

    async fn one_of_many_claims_wins(&self) {
        let first = claim();
        let claims = Vec::from_iter((0..32).map(|_| competing(&first)));
        let outcomes = join_all(claims.iter().map(|claim| self.0.claim(claim))).await;
        assert_eq!(outcomes.into_iter().filter(|outcome| *outcome.as_ref().unwrap() == ClaimResponse::Won).count(), 1);
        let record = self.record(&first).await;
        assert_eq!(
            (record.state, record.origin, record.fingerprint),
            (RecordState::Running, first.origin, first.fingerprint)
        );
    }

    async fn only_the_owner_changes_a_record(&self) {
        let owner = self.win(claim()).await;
        let other = competing(&owner);
        self.finish(&other, RecordState::Done, "theirs").await;
        self.0.release(&owner.id, &other.token).await.unwrap();
        assert!(!self.0.renew(&owner.id, &other.token, LONG).await.unwrap());
        assert_eq!(self.record(&owner).await.state, RecordState::Running);

        self.finish(&owner, RecordState::Done, "é\0\"").await;
        self.finish(&owner, RecordState::Unknown, "again").await;
        self.0.release(&owner.id, &owner.token).await.unwrap();
        let ClaimResponse::Found(record) = self.0.claim(&competing(&owner)).await.unwrap() else {
            panic!("it is gone")
        };
        assert_eq!((record.state, record.result.as_deref()), (RecordState::Done, Some("é\0\"")));
    }

    async fn a_result_of_any_size_comes_back_whole(&self) {
        for size in [512, 513, record::MAX_INLINE_RESULT, record::MAX_INLINE_RESULT + 1] {
            let owner = self.win(claim()).await;
            let result = format!("é\0\"{}", "r".repeat(size - 4));
            self.finish(&owner, RecordState::Done, &result).await;
            let whole = self.0.lookup_with_result(&owner.id).await.unwrap().unwrap();
            assert_eq!(whole.result, Some(result));

            let ClaimResponse::Found(found) = self.0.claim(&competing(&owner)).await.unwrap() else {
                panic!("it is gone")
            };
            let expected = whole.without_large_result();
            for record in [*found, self.record(&owner).await] {
                assert_eq!((&record.result, record.omitted_result), (&expected.result, expected.omitted_result));
            }
        }
    }

    async fn commands_may_be_repeated_and_reordered(&self) {
        let owner = self.win(self.win(claim()).await).await;
        let loser = competing(&owner);
        assert!(matches!(self.0.claim(&loser).await.unwrap(), ClaimResponse::Found(_)));
        self.0.release(&owner.id, &owner.token).await.unwrap();
        let overtaken = competing(&owner);
        self.0.release(&owner.id, &overtaken.token).await.unwrap();
        for late in [&owner, &loser, &overtaken] {
            assert_eq!(self.0.claim(late).await.unwrap(), ClaimResponse::Spent);
        }
        let next = self.win(competing(&owner)).await;
        self.0.release(&owner.id, &owner.token).await.unwrap();
        assert_eq!(self.record(&owner).await.owner, next.token);
    }

    async fn leases_and_records_expire(&self) {
        let short = async || self.win(ClaimRequest { lease: SHORT, ..claim() }).await;
        let finished = short().await;
        let released = short().await;
        let renewed = short().await;
        let expiring = short().await;
        assert!(self.0.renew(&renewed.id, &renewed.token, LONG).await.unwrap());
        self.0
            .finish(&expiring.id, &expiring.token, &RecordOutcome { keep: SHORT, ..finished_as(RecordState::Done, "") })
            .await
            .unwrap();
        wait_for_expiry().await;
        assert_eq!(self.record(&renewed).await.state, RecordState::Running);
        assert!(self.is_gone(&expiring).await);
        let found = self.0.claim(&competing(&finished)).await.unwrap();
        assert!(matches!(found, ClaimResponse::Found(record) if record.state == RecordState::Unknown));
        self.finish(&finished, RecordState::Done, "late").await;
        self.0.release(&released.id, &released.token).await.unwrap();
        assert!(self.record(&finished).await.state == RecordState::Done && self.is_gone(&released).await);
    }

    async fn a_takeover_happens_once_and_can_be_undone(&self) {
        let first = self.win(claim()).await;
        let takeover = || ClaimRequest { takeover: Some(first.token.clone()), ..competing(&first) };
        assert!(matches!(self.0.claim(&takeover()).await.unwrap(), ClaimResponse::Found(_)));
        self.finish(&first, RecordState::Waiting, "a \"question\" é").await;
        let waiting = self.record(&first).await;
        let second = self.win(takeover()).await;
        assert!(
            matches!(self.0.claim(&takeover()).await.unwrap(), ClaimResponse::Found(record) if record.result.is_none())
        );
        self.0.release(&second.id, &second.token).await.unwrap();
        assert_eq!(Record { seen_at: waiting.seen_at, ..self.record(&first).await }, waiting);
        self.finish(&self.win(takeover()).await, RecordState::Done, "").await;
        assert!(matches!(self.0.claim(&takeover()).await.unwrap(), ClaimResponse::Found(_)));
    }

    async fn a_settlement_fails_if_the_record_has_changed(&self) {
        let short = async || self.win(ClaimRequest { lease: SHORT, ..claim() }).await;
        let done = short().await;
        let not_run = short().await;
        let raced = short().await;
        wait_for_expiry().await;
        let seen = self.record(&raced).await;
        self.finish(&raced, RecordState::Done, "late").await;
        assert!(!self.0.settle(&seen, Settlement::NotRun).await.unwrap());

        assert!(self.0.settle(&self.record(&done).await, Settlement::Done).await.unwrap());
        self.0.release(&done.id, &done.token).await.unwrap();
        assert_eq!(self.record(&done).await.state, RecordState::Done);

        let seen = self.record(&not_run).await;
        assert!(self.0.settle(&seen, Settlement::NotRun).await.unwrap());
        assert_eq!(self.0.claim(&not_run).await.unwrap(), ClaimResponse::Spent);
        self.finish(&self.win(competing(&not_run)).await, RecordState::Unknown, "").await;
        assert!(!self.0.settle(&seen, Settlement::NotRun).await.unwrap());
    }

    async fn a_listing_spans_pages(&self) {
        let origin = RecordOrigin { subject: random::hex::<8>(), ..RecordOrigin::default() };
        for _ in 0..60 {
            join_all((0..10).map(|_| self.win(ClaimRequest { origin: origin.clone(), ..claim() }))).await;
        }
        let filter = RecordFilter { subject: Some(origin.subject), ..RecordFilter::default() };
        assert_eq!(self.0.records(&filter).try_collect::<Vec<_>>().await.unwrap().len(), 600);
        let done = RecordFilter { state: Some(RecordState::Done), ..filter };
        assert_eq!(self.0.records(&done).try_collect::<Vec<_>>().await.unwrap(), []);
    }

    async fn a_budget_is_never_overspent(&self) {
        let counter = Counter::internal("race", random::hex::<8>());
        let all = Vec::from_iter((0..32).map(|_| reservation(&counter, 1.5)));
        let outcomes = join_all(all.iter().map(|one| self.0.reserve(one))).await.into_iter().map(|it| it.unwrap());
        assert_eq!(outcomes.filter(|outcome| *outcome == ReserveResponse::Granted).count(), 6);
        assert_eq!(
            self.0.reserve(&reservation(&counter, 1.1)).await.unwrap(),
            ReserveResponse::Exceeded { spent: 9.0 }
        );

        let counter = Counter::internal("window", random::hex::<8>());
        for (amount, per) in [(4.0, LONG), (6.0, SHORT), (6.0, SHORT)] {
            assert_eq!(
                self.0.reserve(&Reservation { per, ..reservation(&counter, amount) }).await.unwrap(),
                ReserveResponse::Granted
            );
            wait_for_expiry().await;
        }
        assert_eq!(self.spent(&counter).await, 4.0);
    }

    async fn reservations_may_be_repeated_and_reordered(&self) {
        let counter = Counter::internal("order", random::hex::<8>());
        let [kept, returned, overtaken, refused] = [1.0, 8.0, 1.0, 5.0].map(|amount| reservation(&counter, amount));
        for repeated in [&kept, &kept, &returned, &returned] {
            assert_eq!(self.0.reserve(repeated).await.unwrap(), ReserveResponse::Granted);
        }
        assert_eq!(self.0.reserve(&refused).await.unwrap(), ReserveResponse::Exceeded { spent: 9.0 });
        for undone in [&returned, &returned, &overtaken] {
            self.0.give_back(&counter, &undone.token).await.unwrap();
        }
        for late in [&returned, &overtaken, &refused] {
            assert_eq!(self.0.reserve(late).await.unwrap(), ReserveResponse::Spent);
        }
        assert_eq!(self.spent(&counter).await, 1.0);
        self.0.reset(&counter).await.unwrap();
        assert_eq!(self.0.reserve(&reservation(&counter, 10.0)).await.unwrap(), ReserveResponse::Granted);
        self.0.give_back(&counter, &kept.token).await.unwrap();
        assert_eq!(self.spent(&counter).await, 10.0);
    }

    async fn rates_are_shared(&self) {
        let counter = Counter::internal("rate", random::hex::<8>());
        let rates = self.0.shared_rates().unwrap();
        let outcomes = join_all((0..10).map(|_| rates.admit(&counter, LONG, 3))).await;
        let waits = outcomes.into_iter().filter_map(|outcome| match outcome.unwrap() {
            RateDecision::Admitted => None,
            RateDecision::Limited { retry_after } => Some(retry_after),
        });
        assert_eq!(waits.filter(|wait| (LONG / 2..=LONG).contains(wait)).count(), 7);
    }
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_of_the_unit_tests() {
    StoreSuite(&*MemoryStore::new()).run().await;
}

#[tokio::test]
async fn the_embedded_file() {
    let folder = tempfile::tempdir().unwrap();
    StoreSuite(&*connect(&format!("{{ file: {:?} }}", folder.path().join("new/store.db")))).run().await;
}

#[tokio::test]
async fn the_embedded_file_removes_what_has_expired() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let short = || ClaimRequest { keep: SHORT, ..claim() };
    let store = connect(&format!("{{ file: {path:?} }}"));
    let suite = StoreSuite(&*store);
    join_all((0..8).map(|_| suite.win(short()))).await;
    suite.finish_with_long_result(SHORT).await;
    wait_for_expiry().await;
    suite.finish_with_long_result(LONG).await;
    suite.win(claim()).await;
    store.close().await;
    assert_eq!([table_length(&path, "entries"), table_length(&path, "results")], [2, 1]);
}

#[tokio::test]
async fn the_embedded_file_removes_a_result_whose_record_an_earlier_version_has_removed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let settings = format!("{{ file: {path:?} }}");
    connect(&settings).close().await;
    let database = redb::Database::open(&path).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut results = transaction.open_table(TableDefinition::<(u64, &str), &[u8]>::new("results")).unwrap();
    for expires in [1, u64::MAX] {
        results.insert((expires, "write:gone"), &b"result"[..]).unwrap();
    }
    drop(results);
    transaction.commit().unwrap();
    drop(database);

    let store = connect(&settings);
    StoreSuite(&*store).win(claim()).await;
    store.close().await;
    assert_eq!(table_length(&path, "results"), 1);
}

fn table_length(file: &Path, table: &str) -> u64 {
    let database = redb::Database::open(file).unwrap();
    database.begin_read().unwrap().open_untyped_table(TableDefinition::<(), ()>::new(table)).unwrap().len().unwrap()
}

#[tokio::test]
async fn a_standalone_redis() {
    let redis = Redis::start("");
    let store = connect(&format!("{{ redis: {{ url: {:?} }} }}", redis.url()));
    let suite = StoreSuite(&*store);
    suite.run().await;
    suite.rates_are_shared().await;

    let later = suite.win(claim()).await;
    redis.ask(&format!("HSET toolgate:write:{{{}}} format 2", later.id));
    assert!(store.claim(&competing(&later)).await.unwrap_err().cause.contains("it holds format 2"));
}

#[tokio::test]
async fn a_redis_cluster() {
    let nodes = Redis::cluster();
    let store = connect(&format!("{{ redis: {{ cluster: {} }} }}", urls(&nodes[..1])));
    StoreSuite(&*store).run().await;
    StoreSuite(&*store).rates_are_shared().await;
    assert!(nodes.iter().all(|node| node.ask("KEYS *").contains("toolgate:write:")));

    let waiting = connect(&format!("{{ redis: {{ cluster: {}, wait_replicas: 1 }} }}", urls(&nodes)));
    assert!(waiting.claim(&claim()).await.unwrap_err().cause.contains("0 of 1 Redis replicas"));
}

#[tokio::test]
async fn a_sentinel_set_through_a_failover() {
    let mut primary = Redis::start("");
    let _replica = primary.replica();
    let sentinels = primary.sentinels();
    let settings = format!("sentinel: {{ master: main, urls: {} }}", urls(&sentinels));
    let store = connect(&format!("{{ redis: {{ {settings} }} }}"));
    let waiting = connect(&format!("{{ redis: {{ {settings}, wait_replicas: 1 }} }}"));
    StoreSuite(&*waiting).run().await;
    let before = StoreSuite(&*waiting).win(claim()).await;

    primary.kill();
    let failed_over = async {
        while !matches!(store.claim(&claim()).await, Ok(ClaimResponse::Won)) {
            wait_for_expiry().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), failed_over).await.unwrap();
    assert_eq!(StoreSuite(&*store).record(&before).await.owner, before.token);
    StoreSuite(&*store).run().await;
}
