//! Maps each store operation to its Redis keys and script call.

use std::collections::HashMap;
use std::future::ready;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};

use super::client::{RedisClient, Replicated};
use super::connector::Connector;
use super::refusals::CommandKind;
use super::script::{BUDGETS, DOCUMENTS, RATE, RECORDS, ScriptCall};
use crate::clock::millis;
use crate::store::budget::RECEIPT_TTL;
use crate::store::record::{FORMAT, MAX_INLINE_RESULT, SMALL_RESULT, check_format};
use crate::store::token::SPENT_TOKEN_TTL;
use crate::store::{
    AttemptToken, ClaimRequest, ClaimResponse, Counter, Document, DocumentChange, DocumentId, Durability, RateDecision,
    Record, RecordFilter, RecordId, RecordOrigin, RecordOutcome, Reservation, ReserveResponse, Result, Settlement,
    SharedRates, Store, StoreError, SwapResponse, Usage,
};

/// If Redis takes longer than this to count a call, the rate limit is counted in this process alone.
const RATE_LIMIT_TIMEOUT: Duration = Duration::from_millis(500);
/// How many records a listing looks up concurrently.
const LOOKUP_BATCH_SIZE: usize = 64;
/// How long the entries of a trial last.
const TRIAL_TTL: Duration = Duration::from_millis(100);

type HashFields = HashMap<String, String>;

pub(crate) struct RedisStore {
    client: RedisClient,
    prefix: String,
}

impl RedisStore {
    pub(crate) fn open(connector: Connector) -> Self {
        Self { prefix: connector.prefix.clone(), client: RedisClient::start(connector) }
    }

    fn key(&self, kind: &str, name: &str) -> String {
        format!("{}:{kind}:{{{name}}}", self.prefix)
    }

    fn document_key(&self, id: &DocumentId) -> String {
        self.key(&format!("document:{}", id.kind), &id.name)
    }

    fn record_call(&self, transition: &str, id: &RecordId, token: &str) -> ScriptCall {
        let keys = [self.key("write", &id.0), format!("{}:{token}", self.key("spent", &id.0))];
        RECORDS.call(&keys).arg((transition, token, millis(SPENT_TOKEN_TTL)))
    }

    fn budget_call(&self, transition: &str, name: &str, token: &str) -> ScriptCall {
        let keys = [self.key("budget", name), format!("{}:{token}", self.key("receipt", name))];
        BUDGETS.call(&keys).arg((transition, token, millis(SPENT_TOKEN_TTL)))
    }

    /// Reports the store as down until a trial claim succeeds beside the entry `name`, which is on the same Cluster
    /// node. The trial's record is none of a write's, and expires at once.
    fn report_refusal(&self, error: &StoreError, name: &str) {
        let trial = ClaimRequest {
            id: RecordId(name.to_owned()),
            token: AttemptToken("trial".to_owned()),
            fingerprint: String::new(),
            origin: RecordOrigin::default(),
            lease: TRIAL_TTL,
            keep: TRIAL_TTL,
            takeover: None,
        };
        let keys = [self.key("trial", name), format!("{}:{}", self.key("spent", name), trial.token.0)];
        if let Ok(call) = claim_arguments(RECORDS.call(&keys).arg(("trial", &trial.token.0, millis(TRIAL_TTL))), &trial)
        {
            self.client.report_refusal(CommandKind::Claim, error, call);
        }
    }

    /// Reports the store as down until a trial charge succeeds beside the counter `name`.
    fn report_refused_charge(&self, error: &StoreError, name: &str) {
        let keys = [self.key("trial-budget", name), self.key("trial-receipt", name)];
        let call = BUDGETS.call(&keys).arg(("trial", "trial", millis(TRIAL_TTL)));
        self.client.report_refusal(CommandKind::Charge, error, call);
    }

    /// A Redis that takes no changes refuses claims too, so a trial claim shows when that is over.
    fn report_if_no_changes(&self, error: &StoreError, name: &str) {
        if takes_no_changes(error) {
            self.report_refusal(error, name);
        }
    }

    async fn read_record(&self, id: &RecordId, max_result: Option<usize>) -> Result<Option<Record>> {
        let fields = self.client.run::<HashFields>(&self.record_call("lookup", id, "").arg(max_result)).await;
        let fields = fields.inspect_err(|error| self.report_refusal(error, &id.0))?;
        (!fields.is_empty()).then(|| decode_record(id, fields)).transpose()
    }

    /// The names of all entries of one kind: the part of each key that is in braces.
    fn names(&self, kind: &str) -> BoxStream<'_, Result<String>> {
        let pages = self.client.scan(self.key(kind, "*")).try_flatten_stream();
        let keys = pages.map_ok(|page| stream::iter(page).map(Result::Ok)).try_flatten();
        let name = |key: String| Some(key.strip_suffix('}')?.rsplit_once('{')?.1.to_owned());
        keys.try_filter_map(move |key| ready(Ok(name(key)))).boxed()
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn lookup(&self, id: &RecordId) -> Result<Option<Record>> {
        self.read_record(id, Some(MAX_INLINE_RESULT)).await
    }

    async fn lookup_with_result(&self, id: &RecordId) -> Result<Option<Record>> {
        self.read_record(id, None).await
    }

    async fn claim(&self, claim: &ClaimRequest) -> Result<ClaimResponse> {
        let call = claim_arguments(self.record_call("claim", &claim.id, &claim.token.0), claim)?;
        let report = |error: &StoreError| self.report_refusal(error, &claim.id.0);
        let response =
            self.client.run_replicated::<HashFields>(&call).await.inspect_err(report).map_err(unsent_if_refused)?;
        let fields = response.value;
        match fields.get("claim").map(String::as_str) {
            Some("won") => response.replication.inspect_err(report).map(|()| ClaimResponse::Won),
            Some(_) => Ok(ClaimResponse::Spent),
            None => decode_record(&claim.id, fields).map(|record| ClaimResponse::Found(Box::new(record))),
        }
    }

    async fn renew(&self, id: &RecordId, owner: &AttemptToken, lease: Duration) -> Result<bool> {
        let call = self.record_call("renew", id, &owner.0).arg(millis(lease));
        self.client.run(&call).await.inspect_err(|error| self.report_if_no_changes(error, &id.0))
    }

    async fn finish(&self, id: &RecordId, owner: &AttemptToken, finish: &RecordOutcome) -> Result<()> {
        let arguments = (finish.state.as_str(), millis(finish.keep), SMALL_RESULT, &finish.result);
        let response = self.client.run(&self.record_call("finish", id, &owner.0).arg(arguments)).await;
        let is_result_left_out: bool = response.inspect_err(|error| self.report_if_no_changes(error, &id.0))?;
        if is_result_left_out {
            tracing::warn!(record = %id, reason = "Redis is full", "a write is recorded without its result");
        }
        Ok(())
    }

    async fn release(&self, id: &RecordId, owner: &AttemptToken) -> Result<()> {
        self.client.run_release(self.record_call("release", id, &owner.0)).await
    }

    async fn settle(&self, seen: &Record, settlement: Settlement) -> Result<bool> {
        let (settlement, keep) = match settlement {
            Settlement::Done => ("done", None),
            Settlement::DoneFor(keep) => ("done", Some(millis(keep))),
            Settlement::NotRun => ("not_run", None),
        };
        let call = self.record_call("settle", &seen.id, &seen.owner.0);
        self.client.run(&call.arg((seen.state.as_str(), settlement)).arg(keep)).await
    }

    fn records<'a>(&'a self, filter: &'a RecordFilter) -> BoxStream<'a, Result<Record>> {
        let lookups = self.names("write").map_ok(move |name| async move {
            let found = self.lookup(&RecordId(name)).await?;
            Result::Ok(found.filter(|found| filter.matches(found)).map(|found| Record { result: None, ..found }))
        });
        lookups.try_buffer_unordered(LOOKUP_BATCH_SIZE).try_filter_map(|found| ready(Ok(found))).boxed()
    }

    async fn reserve(&self, reservation: &Reservation) -> Result<ReserveResponse> {
        let Reservation { counter, token, amount, max, per } = reservation;
        let call = self.budget_call("reserve", &counter.name(), &token.0).arg((encode(counter)?, amount, max));
        let call = call.arg((millis(*per), reservation.bucket_width_ms(), millis(RECEIPT_TTL)));
        let response =
            self.client.run(&call).await.inspect_err(|error| self.report_refused_charge(error, &counter.name()));
        let (status, spent): (String, f64) = response.map_err(unsent_if_refused)?;
        Ok(match status.as_str() {
            "granted" => ReserveResponse::Granted,
            "exceeded" => ReserveResponse::Exceeded { spent },
            _ => ReserveResponse::Spent,
        })
    }

    async fn give_back(&self, counter: &Counter, token: &AttemptToken) -> Result<()> {
        self.client.run(&self.budget_call("give_back", &counter.name(), &token.0)).await
    }

    async fn spent(&self, counter: &Counter) -> Result<f64> {
        let (_, spent): (Option<String>, f64) =
            self.client.run(&self.budget_call("usage", &counter.name(), "")).await?;
        Ok(spent)
    }

    fn budgets(&self) -> BoxStream<'_, Result<Usage>> {
        // One at a time: the reader may pause to reset counters, and a command that was under way would time out.
        let counters = self.names("budget").try_filter_map(move |name| async move {
            let (counter, spent): (Option<String>, f64) =
                self.client.run(&self.budget_call("usage", &name, "")).await?;
            let Some(counter) = counter else { return Ok(None) };
            Ok(Some(Usage { counter: serde_json::from_str(&counter).map_err(unreadable)?, spent }))
        });
        counters.boxed()
    }

    async fn reset(&self, counter: &Counter) -> Result<()> {
        self.client.query(redis::cmd("DEL").arg(self.key("budget", &counter.name()))).await
    }

    async fn document(&self, id: &DocumentId) -> Result<Option<Document>> {
        let mut command = redis::cmd("HMGET");
        command.arg((self.document_key(id), "version", "content"));
        let (version, content) = self.client.query(&command).await?;
        Ok(decode_document(version, content))
    }

    async fn swap_document(&self, change: &DocumentChange) -> Result<SwapResponse> {
        let expected = change.replaces.as_ref().map_or("", |version| &version.0);
        let content = change.content.as_ref().map(|content| (&content.text, millis(content.keep)));
        let call = DOCUMENTS.call(&[self.document_key(&change.id)]).arg((expected, &change.token.0)).arg(content);
        let response = match change.durability {
            Durability::Primary => self.client.run(&call).await.map(|value| Replicated { value, replication: Ok(()) }),
            Durability::Replicated => self.client.run_replicated(&call).await,
        };
        let response = response.inspect_err(|error| self.report_if_no_changes(error, &change.id.name))?;
        let (is_swapped, version, content): (bool, _, _) = response.value;
        if !is_swapped {
            return Ok(SwapResponse::Conflict(decode_document(version, content)));
        }
        response.replication.map(|()| SwapResponse::Swapped)
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn shared_rates(&self) -> Option<&dyn SharedRates> {
        Some(self)
    }

    async fn seal_key(&self, proposal: &str) -> Result<String> {
        let key = format!("{}:seal", self.prefix);
        let response = self.client.query::<()>(redis::cmd("SET").arg(&key).arg(proposal).arg("NX")).await;
        response.inspect_err(|error| self.report_if_no_changes(error, &key))?;
        self.client.query(redis::cmd("GET").arg(&key)).await
    }

    fn is_up(&self) -> bool {
        self.client.is_up()
    }
}

#[async_trait]
impl SharedRates for RedisStore {
    async fn admit(&self, counter: &Counter, interval: Duration, burst: u32) -> Result<RateDecision> {
        let bucket = self.key("rate", &counter.name());
        let refilled_at = format!("{bucket}:{}:{burst}", interval.as_nanos());
        let call = RATE.call(&[bucket, refilled_at]).arg((interval.as_secs_f64() * 1e6, burst));
        let wait = tokio::time::timeout(RATE_LIMIT_TIMEOUT, self.client.run(&call)).await;
        let wait = wait.map_err(|_| StoreError::new("Redis did not count a rate limit in time"))?;
        Ok(match wait.inspect_err(|error| self.report_if_no_changes(error, &counter.name()))? {
            0 => RateDecision::Admitted,
            micros => RateDecision::Limited { retry_after: Duration::from_micros(micros) },
        })
    }
}

fn claim_arguments(call: ScriptCall, claim: &ClaimRequest) -> Result<ScriptCall> {
    let takeover = claim.takeover.as_ref().map_or("", |token| &token.0);
    let call = call.arg((FORMAT, &claim.fingerprint));
    Ok(call.arg((encode(&claim.origin)?, millis(claim.lease), millis(claim.keep), takeover, MAX_INLINE_RESULT)))
}

/// Redis gives these errors only at a script's first change, so there is nothing to undo.
fn unsent_if_refused(error: StoreError) -> StoreError {
    if takes_no_changes(&error) { error.unsent() } else { error }
}

fn takes_no_changes(error: &StoreError) -> bool {
    let mut words = error.cause.split(|letter: char| !letter.is_ascii_alphabetic());
    words.any(|word| ["OOM", "MISCONF", "NOREPLICAS"].contains(&word))
}

fn decode_record(id: &RecordId, mut fields: HashFields) -> Result<Record> {
    let number = |name: &str| fields.get(name).and_then(|text| text.parse::<u64>().ok());
    check_format(number("format").and_then(|format| format.try_into().ok()).unwrap_or(0))?;
    let claimed_at = number("claimed_at");
    let ended_at = number("ended_at");
    let omitted_result = number("omitted_result").and_then(|size| size.try_into().ok());
    let seen_at = number("seen_at");
    let mut take = |name: &str| fields.remove(name).ok_or_else(|| unreadable(format!("it has no `{name}`")));
    Ok(Record {
        id: id.clone(),
        state: serde_json::from_value(take("state")?.into()).map_err(unreadable)?,
        owner: AttemptToken(take("owner")?),
        fingerprint: take("fingerprint")?,
        origin: serde_json::from_str(&take("origin")?).map_err(unreadable)?,
        result: take("result").ok(),
        claimed_at: claimed_at.ok_or_else(|| unreadable("it has no `claimed_at`"))?,
        seen_at: seen_at.unwrap_or_default(),
        ended_at,
        omitted_result,
    })
}

fn decode_document(version: Option<String>, content: Option<String>) -> Option<Document> {
    Some(Document { version: AttemptToken(version?), content: content? })
}

fn encode(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(StoreError::new)
}

fn unreadable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::new(format!("an entry in Redis cannot be read: {cause}"))
}
