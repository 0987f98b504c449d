//! The store in Redis, for replicas.
//!
//! A record and its tokens share a hash tag, as do a counter and its receipts. No script touches
//! both kinds, so they spread over a Cluster's slots.

mod connection;
mod link;
mod script;
mod target;

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use self::link::Link;
use self::script::{BUDGETS, Call, RATE, RECORDS};
pub(crate) use self::target::Target;
use super::record::{FORMAT, check_format};
use super::{
    AttemptToken, ClaimRequest, ClaimResponse, Counter, Finish, RETURNABLE_FOR, Rate, Record, RecordFilter, RecordId,
    Reservation, ReserveResponse, Result, SPENT_FOR, Settlement, SharedRates, Store, StoreError, Usage,
};
use crate::clock::millis;

/// A call would rather be counted in this process than wait long for its rate limit.
const RATE_PATIENCE: Duration = Duration::from_millis(500);
/// How many records a listing asks for at once.
const PIPELINE: usize = 64;

type Fields = HashMap<String, String>;

pub(crate) struct Redis {
    link: Link,
    prefix: String,
}

impl Redis {
    pub(crate) fn open(target: Target) -> Self {
        Self { prefix: target.prefix.clone(), link: Link::start(target) }
    }

    fn key(&self, kind: &str, name: &str) -> String {
        format!("{}:{kind}:{{{name}}}", self.prefix)
    }

    fn on_record(&self, transition: &str, id: &RecordId, token: &str) -> Call {
        let keys = [self.key("write", &id.0), format!("{}:{token}", self.key("spent", &id.0))];
        RECORDS.call(&keys).arg((transition, token, millis(SPENT_FOR)))
    }

    fn on_budget(&self, transition: &str, name: &str, token: &str) -> Call {
        let keys = [self.key("budget", name), format!("{}:{token}", self.key("receipt", name))];
        BUDGETS.call(&keys).arg((transition, token, millis(SPENT_FOR)))
    }

    async fn names(&self, kind: &str) -> Result<Vec<String>> {
        let keys = self.link.scan(&self.key(kind, "*")).await?;
        Ok(keys.iter().filter_map(|key| Some(key.strip_suffix('}')?.rsplit_once('{')?.1.to_owned())).collect())
    }
}

#[async_trait]
impl Store for Redis {
    async fn lookup(&self, id: &RecordId) -> Result<Option<Record>> {
        let fields: Fields = self.link.run(&self.on_record("lookup", id, "")).await?;
        (!fields.is_empty()).then(|| decode(id, fields)).transpose()
    }

    async fn claim(&self, claim: &ClaimRequest) -> Result<ClaimResponse> {
        let takeover = claim.takeover.as_ref().map_or("", |token| &token.0);
        let call = self.on_record("claim", &claim.id, &claim.token.0).arg((FORMAT, &claim.fingerprint));
        let call = call.arg((encode(&claim.origin)?, millis(claim.lease), millis(claim.keep), takeover));
        let (fields, replicated): (Fields, _) = self.link.run_replicated(&call).await?;
        match fields.get("claim").map(String::as_str) {
            Some("won") => replicated.map(|()| ClaimResponse::Won),
            Some(_) => Ok(ClaimResponse::Spent),
            None => decode(&claim.id, fields).map(|record| ClaimResponse::Found(Box::new(record))),
        }
    }

    async fn renew(&self, id: &RecordId, owner: &AttemptToken, lease: Duration) -> Result<bool> {
        self.link.run(&self.on_record("renew", id, &owner.0).arg(millis(lease))).await
    }

    async fn finish(&self, id: &RecordId, owner: &AttemptToken, finish: &Finish) -> Result<()> {
        let arguments = (finish.state.as_str(), millis(finish.keep), &finish.result);
        self.link.run(&self.on_record("finish", id, &owner.0).arg(arguments)).await
    }

    async fn release(&self, id: &RecordId, owner: &AttemptToken) -> Result<()> {
        self.link.run(&self.on_record("release", id, &owner.0)).await
    }

    async fn settle(&self, seen: &Record, settlement: Settlement) -> Result<bool> {
        let settlement = if settlement == Settlement::Done { "done" } else { "not_run" };
        self.link.run(&self.on_record("settle", &seen.id, &seen.owner.0).arg((seen.state.as_str(), settlement))).await
    }

    async fn records(&self, filter: &RecordFilter) -> Result<Vec<Record>> {
        let ids: Vec<_> = self.names("write").await?.into_iter().map(RecordId).collect();
        let mut records = Vec::new();
        for ids in ids.chunks(PIPELINE) {
            let found = try_join_all(ids.iter().map(|id| self.lookup(id))).await?.into_iter().flatten();
            records.extend(found.filter(|found| filter.matches(found)).map(|found| Record { result: None, ..found }));
        }
        Ok(records)
    }

    async fn reserve(&self, reservation: &Reservation) -> Result<ReserveResponse> {
        let Reservation { counter, token, amount, max, per } = reservation;
        let call = self.on_budget("reserve", &counter.name(), &token.0).arg((encode(counter)?, amount, max));
        let call = call.arg((millis(*per), reservation.bucket_width_ms(), millis(RETURNABLE_FOR)));
        let (answer, spent): (String, f64) = self.link.run(&call).await?;
        Ok(match answer.as_str() {
            "granted" => ReserveResponse::Granted,
            "exceeded" => ReserveResponse::Exceeded { spent },
            _ => ReserveResponse::Spent,
        })
    }

    async fn give_back(&self, counter: &Counter, token: &AttemptToken) -> Result<()> {
        self.link.run(&self.on_budget("give_back", &counter.name(), &token.0)).await
    }

    async fn budgets(&self) -> Result<Vec<Usage>> {
        let mut all = Vec::new();
        for name in self.names("budget").await? {
            let (counter, spent): (Option<String>, f64) = self.link.run(&self.on_budget("usage", &name, "")).await?;
            if let Some(counter) = counter {
                all.push(Usage { counter: serde_json::from_str(&counter).map_err(unreadable)?, spent });
            }
        }
        Ok(all)
    }

    async fn reset(&self, counter: &Counter) -> Result<()> {
        self.link.query(redis::cmd("DEL").arg(self.key("budget", &counter.name()))).await
    }

    fn shared_rates(&self) -> Option<&dyn SharedRates> {
        Some(self)
    }

    async fn seal_key(&self, proposal: &str) -> Result<String> {
        let key = format!("{}:seal", self.prefix);
        self.link.query::<()>(redis::cmd("SET").arg(&key).arg(proposal).arg("NX")).await?;
        self.link.query(redis::cmd("GET").arg(&key)).await
    }

    fn is_up(&self) -> bool {
        self.link.is_up()
    }
}

#[async_trait]
impl SharedRates for Redis {
    async fn admit(&self, counter: &Counter, interval: Duration, burst: u32) -> Result<Rate> {
        // A changed limit starts afresh, as it does in one process.
        let key = format!("{}:{}:{burst}", self.key("rate", &counter.name()), interval.as_nanos());
        let call = RATE.call(&[key]).arg((interval.as_secs_f64() * 1e6, burst));
        let wait = tokio::time::timeout(RATE_PATIENCE, self.link.run(&call)).await;
        Ok(match wait.map_err(|_| StoreError::new("Redis is slow to answer"))?? {
            0 => Rate::Admitted,
            micros => Rate::Limited { retry_after: Duration::from_micros(micros) },
        })
    }
}

fn decode(id: &RecordId, mut fields: Fields) -> Result<Record> {
    let number = |name: &str| fields.get(name).and_then(|text| text.parse::<u64>().ok());
    check_format(number("format").and_then(|format| format.try_into().ok()).unwrap_or(0))?;
    let (claimed_at, ended_at, seen_at) = (number("claimed_at"), number("ended_at"), number("seen_at"));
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
    })
}

fn encode(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(StoreError::new)
}

fn unreadable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::new(format!("an entry in Redis cannot be read: {cause}"))
}
