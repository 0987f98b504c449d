//! Runs each keyed write at most once: its key, what an earlier record means for it, and its claim.

mod attempt;
mod key;
mod stored;
mod verdict;

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::attempt::Attempt;
pub(crate) use self::key::{Key, META_KEY};
pub(crate) use self::stored::is_error;
use self::verdict::Verdict;
pub(crate) use self::verdict::{Earlier, Obstacle};
use crate::clock::Backoff;
use crate::mcp::Revision;
use crate::policy::KeySettings;
use crate::store::{AttemptToken, ClaimRequest, ClaimResponse, Ledger, Record, RecordOrigin};

const LEASE: Duration = Duration::from_secs(10);
const KEEP_UNKNOWN: Duration = Duration::from_secs(7 * 24 * 3600);

/// One request to make a keyed write.
pub(crate) struct Write<'a> {
    pub ledger: &'a Ledger,
    pub settings: &'a KeySettings,
    pub key: Key,
    pub origin: RecordOrigin,
    /// The round of input that this request answers, named by the owner who asked for it.
    pub round: Option<AttemptToken>,
    /// How long it waits for an attempt that is running.
    pub patience: Duration,
    /// Either ends that wait: a write is detached from its client only once it is claimed.
    pub interruptions: [&'a CancellationToken; 2],
    pub revision: Revision,
}

/// Whether a write may go on to be sent.
#[must_use]
pub(crate) enum Turn<T> {
    Go(T),
    Answered(Earlier),
}

/// A record that a new attempt may take over.
pub(crate) struct Vacancy {
    owner: AttemptToken,
    /// The request answers the server's question. It is the call that was confirmed and paid for.
    pub continues: bool,
}

impl<'a> Write<'a> {
    /// Looks without claiming, for a call that must first be confirmed unless it is a replay.
    pub(crate) async fn look(&self) -> Result<Turn<Option<Vacancy>>, Obstacle> {
        let found = self.lookup().await?;
        self.await_turn(found, Instant::now() + self.patience).await
    }

    /// Each pass of the loop follows a change that another attempt made to the record.
    pub(crate) async fn claim(&'a self, mut vacancy: Option<Vacancy>) -> Result<Turn<Attempt<'a>>, Obstacle> {
        let until = Instant::now() + self.patience;
        loop {
            let claim = ClaimRequest {
                id: self.key.id.clone(),
                token: AttemptToken::fresh(),
                fingerprint: self.key.fingerprint.clone(),
                origin: self.origin.clone(),
                lease: LEASE,
                keep: KEEP_UNKNOWN.max(self.settings.ttl),
                takeover: vacancy.as_ref().map(|vacancy| vacancy.owner.clone()),
            };
            let started = Instant::now();
            let found = match self.ledger.counted(self.ledger.store.claim(&claim).await) {
                Ok(ClaimResponse::Won) => {
                    let continues = vacancy.is_some_and(|vacancy| vacancy.continues);
                    return Ok(Turn::Go(Attempt { write: self, token: claim.token, started, continues }));
                }
                Ok(ClaimResponse::Found(record)) => Some(*record),
                Ok(ClaimResponse::Spent) => self.lookup().await?,
                Err(error) => {
                    if error.sent {
                        self.ledger.release(claim.id, claim.token).await;
                    }
                    return Err(Obstacle::Store(error));
                }
            };
            vacancy = match self.await_turn(found, until).await? {
                Turn::Answered(earlier) => return Ok(Turn::Answered(earlier)),
                Turn::Go(_) if Instant::now() >= until => return Err(Obstacle::InProgress),
                Turn::Go(vacancy) => vacancy,
            };
        }
    }

    async fn await_turn(&self, mut found: Option<Record>, until: Instant) -> Result<Turn<Option<Vacancy>>, Obstacle> {
        let mut pause = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
        while let Some(record) = found {
            match self.judge(record)? {
                Verdict::Answer(earlier) => return Ok(Turn::Answered(earlier)),
                Verdict::TakeOver(vacancy) => return Ok(Turn::Go(Some(vacancy))),
                Verdict::Wait if Instant::now() >= until => return Err(Obstacle::InProgress),
                Verdict::Wait => tokio::time::sleep_until(until.min(Instant::now() + pause.step())).await,
            }
            if self.interruptions.iter().any(|token| token.is_cancelled()) {
                return Err(Obstacle::InProgress);
            }
            found = self.lookup().await?;
        }
        Ok(Turn::Go(None))
    }

    async fn lookup(&self) -> Result<Option<Record>, Obstacle> {
        self.ledger.counted(self.ledger.store.lookup(&self.key.id).await).map_err(Obstacle::Store)
    }
}
