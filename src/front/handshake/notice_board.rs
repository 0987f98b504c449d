//! How replicas tell each other that something has happened to a session.
//!
//! The board is one document with the latest notices. Each replica reads it at a fixed rate while it has any session in
//! memory, so the cost does not grow with its calls and streams, and no request has to ask the store whether its session
//! has changed. A notice holds only digests and ids of the gateway's own.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::clock::{millis, now_ms};
use crate::crypto::digest::Digest;
use crate::crypto::random;
use crate::store::{DocumentContent, DocumentId, Result, StoreClient, StoreError};

const READ_INTERVAL: Duration = Duration::from_millis(100);
/// A replica trusts its sessions for this long after it began to read the board. So this long after a notice was posted,
/// each replica has either read it or stopped trusting its sessions.
const TRUST_PERIOD: Duration = Duration::from_millis(300);
/// These two bound how fast one replica can push other notices off the board.
const MIN_WRITE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_NOTICES_PER_WRITE: usize = 32;
const MAX_NOTICES: usize = 512;
const MAX_QUEUED: usize = 4096;
const NOTICE_LIFETIME: Duration = Duration::from_secs(10);
const POST_TIMEOUT: Duration = Duration::from_secs(5);
const BOARD_KEEP: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Notice {
    /// The session's document has changed.
    Changed,
    /// The client has cancelled the call whose id has this digest.
    Cancelled(String),
    /// The client has a question open on its notification stream.
    Asking,
    /// It no longer has.
    DoneAsking,
    /// The store says that the session has expired. A replica that knows better must store that now.
    Expiring,
    /// The answer to the question with this id is in the mailbox.
    Answered(String),
}

/// What a replica learns from the board.
#[derive(Debug, PartialEq)]
pub(super) enum News {
    /// Another replica's notice about the session with this key.
    Notice(Digest, Notice),
    /// Notices may have been missed, so any session may have changed.
    Gap,
}

pub(super) struct NoticeBoard {
    store: StoreClient,
    id: DocumentId,
    replica: String,
    queue: mpsc::Sender<Posting>,
    queued: tokio::sync::Mutex<mpsc::Receiver<Posting>>,
    trusted_until: Mutex<Instant>,
}

struct Posting {
    entry: Entry,
    posted: oneshot::Sender<Result<()>>,
}

/// The content of the board's document.
#[derive(Default, Serialize, Deserialize)]
struct Board {
    /// Tells this board from one that the store has lost. It is empty while there is no board.
    generation: String,
    /// How many notices have ever been posted. `entries` are the last of them.
    count: u64,
    entries: VecDeque<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    at: u64,
    replica: String,
    /// The session's key, in hex.
    session: String,
    notice: Notice,
}

/// How far a replica has read.
#[derive(Default)]
struct Position {
    generation: String,
    count: u64,
    /// A read has failed. After a failover the board may have gone back and then grown again.
    is_in_doubt: bool,
}

impl NoticeBoard {
    pub(super) fn new(store: StoreClient) -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        Self {
            store,
            id: DocumentId::new("session-notices", &Digest::default()),
            replica: random::hex::<6>(),
            queue,
            queued: queued.into(),
            trusted_until: Mutex::new(Instant::now()),
        }
    }

    /// Whether every notice whose [`Self::announce`] has returned has been read here.
    pub(super) fn is_current(&self) -> bool {
        Instant::now() < *self.trusted_until.lock()
    }

    /// Returns once the notice is on the board.
    pub(super) async fn post(&self, session: &Digest, notice: Notice) -> Result<()> {
        let entry = Entry { at: now_ms(), replica: self.replica.clone(), session: const_hex::encode(session), notice };
        let (posted, result) = oneshot::channel();
        let is_queued = self.queue.try_send(Posting { entry, posted }).is_ok();
        let result = timeout(POST_TIMEOUT, result).await.ok().and_then(std::result::Result::ok);
        let cause = "too many notices are waiting for the store";
        result.unwrap_or_else(|| Err(StoreError { cause: cause.to_owned(), sent: is_queued }))
    }

    /// Returns once the notice is in force at every replica.
    pub(super) async fn announce(&self, session: &Digest, notice: Notice) -> Result<()> {
        self.post(session, notice).await?;
        sleep(TRUST_PERIOD).await;
        Ok(())
    }

    /// Writes this replica's notices and reads the others', for ever. The board is read only while `has_sessions`.
    pub(super) async fn run(&self, has_sessions: impl Fn() -> bool, on_news: impl Fn(News)) {
        let mut queued = self.queued.lock().await;
        let mut position = Position::default();
        loop {
            let mut postings = Vec::new();
            let waiting = queued.recv_many(&mut postings, MAX_NOTICES_PER_WRITE);
            let _ = timeout(READ_INTERVAL - MIN_WRITE_INTERVAL, waiting).await;
            if !postings.is_empty() || has_sessions() {
                let started = Instant::now();
                let board = self.exchange(&postings).await;
                match &board {
                    Ok(board) => {
                        position.advance(board, &self.replica, &on_news);
                        *self.trusted_until.lock() = started + TRUST_PERIOD;
                    }
                    Err(_) => position.is_in_doubt = true,
                }
                for posting in postings {
                    let _ = posting.posted.send(board.as_ref().map(drop).map_err(StoreError::clone));
                }
            }
            sleep(MIN_WRITE_INTERVAL).await;
        }
    }

    /// Adds `postings` to the board, and returns it.
    async fn exchange(&self, postings: &[Posting]) -> Result<Board> {
        if postings.is_empty() {
            // A failure is not counted: during an outage these reads would drown out the errors that requests meet.
            let document = self.store.backend.document(&self.id).await?;
            return Ok(Board::parse(document.as_ref().map(|document| document.content.as_str())));
        }
        let update = |content: Option<&str>| {
            let mut board = Board::parse(content);
            board.append(postings.iter().map(|posting| posting.entry.clone()));
            let text = serde_json::to_string(&board).expect("a board is plain data");
            (Some(DocumentContent { text, keep: BOARD_KEEP }), board)
        };
        self.store.update_document(&self.id, update).await
    }
}

impl Board {
    /// A board that cannot be read counts as lost.
    fn parse(content: Option<&str>) -> Self {
        content.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn append(&mut self, entries: impl Iterator<Item = Entry>) {
        if self.generation.is_empty() {
            self.generation = random::hex::<8>();
        }
        while self.entries.front().is_some_and(Entry::has_expired) {
            self.entries.pop_front();
        }
        for entry in entries {
            if self.entries.len() >= MAX_NOTICES {
                self.entries.pop_front();
            }
            self.entries.push_back(entry);
            self.count = self.count.saturating_add(1);
        }
    }
}

impl Entry {
    fn has_expired(&self) -> bool {
        self.at.saturating_add(millis(NOTICE_LIFETIME)) < now_ms()
    }
}

impl Position {
    fn advance(&mut self, board: &Board, own_replica: &str, on_news: impl Fn(News)) {
        let is_continued =
            self.generation.is_empty() || (self.generation == board.generation && self.count <= board.count);
        let unread = if is_continued { board.count - self.count } else { board.count };
        let unread = usize::try_from(unread).unwrap_or(usize::MAX);
        if self.is_in_doubt || !is_continued || unread > board.entries.len() {
            on_news(News::Gap);
        }
        for entry in board.entries.iter().skip(board.entries.len().saturating_sub(unread)) {
            // An old cancellation could hit a later call with the same id. An old change still counts.
            let is_outdated = entry.notice != Notice::Changed && entry.has_expired();
            if entry.replica != own_replica
                && !is_outdated
                && let Ok(session) = const_hex::decode_to_array(&entry.session)
            {
                on_news(News::Notice(session, entry.notice.clone()));
            }
        }
        *self = Self { generation: board.generation.clone(), count: board.count, is_in_doubt: false };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::testing::{Command, Fault, MemoryStore};

    /// A running replica, and what it has learned.
    fn replica(store: &Arc<MemoryStore>) -> (Arc<NoticeBoard>, Arc<Mutex<Vec<News>>>) {
        let board = Arc::new(NoticeBoard::new(store.client()));
        let learned = Arc::new(Mutex::new(Vec::new()));
        let (running, learning) = (board.clone(), learned.clone());
        tokio::spawn(async move { running.run(|| true, |news| learning.lock().push(news)).await });
        (board, learned)
    }

    #[tokio::test(start_paused = true)]
    async fn each_notice_reaches_the_other_replicas_once_before_it_counts_as_announced() {
        let store = MemoryStore::new();
        let [(first, at_first), (second, at_second)] = [(); 2].map(|()| replica(&store));
        let announced =
            tokio::join!(first.announce(&[1; 32], Notice::Changed), second.announce(&[2; 32], Notice::Changed));
        assert!(announced.0.is_ok() && announced.1.is_ok() && first.is_current());
        assert_eq!(*at_first.lock(), [News::Notice([2; 32], Notice::Changed)]);
        assert_eq!(*at_second.lock(), [News::Notice([1; 32], Notice::Changed)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_cannot_read_the_board_stops_trusting_its_sessions() {
        let store = MemoryStore::new();
        let (board, learned) = replica(&store);
        sleep(TRUST_PERIOD).await;
        assert!(board.is_current());
        (0..10).for_each(|_| store.fail_next(Command::Document, Fault::NotSent));
        sleep(TRUST_PERIOD).await;
        assert!(!board.is_current());
        sleep(10 * READ_INTERVAL).await;
        assert!(board.is_current());
        assert_eq!(*learned.lock(), [News::Gap]);
    }

    #[test]
    fn notices_that_were_pushed_off_or_lost_with_the_board_are_a_gap() {
        let session = const_hex::encode([0; 32]);
        let entry = Entry { at: now_ms(), replica: "other".to_owned(), session, notice: Notice::Changed };
        let mut position = Position::default();
        let mut read_after = |board: &mut Board, added: usize| {
            board.append(std::iter::repeat_n(entry.clone(), added));
            let learned = Mutex::new(Vec::new());
            position.advance(board, "own", |news| learned.lock().push(news));
            let gaps = learned.lock().iter().filter(|news| **news == News::Gap).count();
            (gaps, learned.into_inner().len() - gaps)
        };
        let mut board = Board::default();
        assert_eq!(read_after(&mut board, 2), (0, 2));
        assert_eq!(read_after(&mut board, MAX_NOTICES), (0, MAX_NOTICES));
        assert_eq!(read_after(&mut board, MAX_NOTICES + 1), (1, MAX_NOTICES));
        assert_eq!(read_after(&mut Board::default(), 1), (1, 1));
    }
}
