//! Takes a client's answer from the replica that received it to the one that asked.
//!
//! The answer waits in a document of its own, together with the credential that it came with. The key that seals it is
//! made from the session's id, so whoever has only the store can neither read an answer nor make one up.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::notice_board::{Notice, NoticeBoard};
use super::session::{ClientAnswer, ClientSession};
use super::stored_session::StoredSession;
use crate::clock::Backoff;
use crate::crypto::digest::{self, Digest};
use crate::front::http::PortableCredential;
use crate::gateway::Seals;
use crate::mcp::{self, ClientMessage};
use crate::store::{DocumentChange, DocumentContent, DocumentId, Result, StoreClient, SwapResponse};

/// The sender looks this often whether its answer has been taken, over about five seconds.
const PICKUP_CHECKS: usize = 5;
const FIRST_PICKUP_CHECK: Duration = Duration::from_millis(150);
/// Clients do not send an answer again, so the sender outwaits a short outage of the store.
const RETRY_PERIOD: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Only for an answer whose sender stops before it can take it back.
const ANSWER_KEEP: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Letter {
    /// The client's JSON-RPC response.
    response: String,
    credential: PortableCredential,
}

#[derive(PartialEq)]
#[must_use]
pub(super) enum Pickup {
    Taken,
    /// No replica has this question open.
    NotTaken,
}

/// The place for the answer to one question of one session.
pub(super) struct Mailbox<'a> {
    store: &'a StoreClient,
    session: &'a ClientSession,
    question: &'a str,
    address: Digest,
    id: DocumentId,
    seals: Seals,
}

impl<'a> Mailbox<'a> {
    pub(super) fn new(
        store: &'a StoreClient,
        session: &'a ClientSession,
        stored: &StoredSession,
        question: &'a str,
    ) -> Self {
        let address = digest::of_fields([b"answer", &session.key[..], question.as_bytes()]);
        let id = DocumentId::new("answer", &address);
        Self { store, session, question, address, id, seals: Seals::with_secret(stored.secret.clone()) }
    }

    /// Waits until the answer is taken, or else takes it back. So the store holds no more answers than there are
    /// requests in flight.
    pub(super) async fn send(&self, board: &NoticeBoard, answer: &ClientAnswer) -> Result<Pickup> {
        let deadline = Instant::now() + RETRY_PERIOD;
        loop {
            match self.try_to_send(board, answer).await {
                Err(_) if Instant::now() < deadline => tokio::time::sleep(RETRY_INTERVAL).await,
                pickup => return pickup,
            }
        }
    }

    async fn try_to_send(&self, board: &NoticeBoard, answer: &ClientAnswer) -> Result<Pickup> {
        let response = mcp::encode_response(Some(&self.question.into()), &answer.reply);
        let response = String::from_utf8_lossy(&response).into_owned();
        let text = self.seals.seal(&self.address, &Letter { response, credential: answer.credential.to_portable() });
        let leaving = DocumentChange::new(&self.id, None, Some(DocumentContent { text, keep: ANSWER_KEEP }));
        let version = match self.swap(&leaving).await? {
            // An earlier answer stands. Its request may have failed before it could post a notice.
            SwapResponse::Conflict(Some(earlier)) => earlier.version,
            SwapResponse::Swapped | SwapResponse::Conflict(None) => leaving.token,
        };
        let taking_back = DocumentChange::new(&self.id, Some(version), None);
        drop(leaving.content);

        let pickup = self.await_pickup(board).await;
        if matches!(pickup, Ok(Pickup::Taken)) {
            return pickup;
        }
        match self.swap(&taking_back).await? {
            SwapResponse::Swapped => pickup,
            SwapResponse::Conflict(_) => Ok(Pickup::Taken),
        }
    }

    /// Hands the answer to the question, if this process has it open. After an error the sender's next notice is
    /// another chance.
    pub(super) async fn collect(&self) -> Result<()> {
        let Some(document) = self.store.count_error(self.store.backend.document(&self.id).await)? else {
            return Ok(());
        };
        let Some(answer) = self.open(&document.content) else { return Ok(()) };
        match self.swap(&DocumentChange::new(&self.id, Some(document.version), None)).await {
            // The sender has taken it back, and told its client so.
            Ok(SwapResponse::Conflict(_)) => return Ok(()),
            Err(error) if !error.sent => return Err(error),
            Ok(SwapResponse::Swapped) | Err(_) => {}
        }
        if let Some(on_answer) = self.session.take_question(self.question) {
            on_answer(Some(answer));
        }
        Ok(())
    }

    async fn await_pickup(&self, board: &NoticeBoard) -> Result<Pickup> {
        let mut backoff = Backoff::new(FIRST_PICKUP_CHECK, ANSWER_KEEP);
        for _ in 0..PICKUP_CHECKS {
            // It is posted each time, because a replica can miss a notice.
            board.post(&self.session.key, Notice::Answered(self.question.to_owned())).await?;
            backoff.wait().await;
            if self.store.count_error(self.store.backend.document(&self.id).await)?.is_none() {
                return Ok(Pickup::Taken);
            }
        }
        Ok(Pickup::NotTaken)
    }

    fn open(&self, sealed: &str) -> Option<ClientAnswer> {
        let Letter { response, credential } = self.seals.open(&self.address, sealed)?;
        let Ok(ClientMessage::Response { reply, .. }) = ClientMessage::parse(&response.into()) else { return None };
        Some(ClientAnswer { reply, credential: credential.into_credential()? })
    }

    async fn swap(&self, change: &DocumentChange) -> Result<SwapResponse> {
        self.store.count_error(self.store.backend.swap_document(change).await)
    }
}
