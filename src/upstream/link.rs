//! One way to a server, over any transport: sends a message, and hears what comes back.

use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use crate::crypto::digest;
use crate::json::Object;
use crate::mcp::{
    Message, Method, Reply, Revision, RpcError, {self},
};
use crate::upstream::protocol::encoding::Call;
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::demux::{Delivery, Demux};
use crate::upstream::transport::inbound::Inbound;
use crate::upstream::transport::{http as web, stdio};
use crate::upstream::{Failure, FailureKind, SendOutcome};

/// What a server sends besides its answer, already redacted.
pub(crate) enum ServerEvent {
    Notification { method: String, params: Object },
    Question(ServerQuestion),
}

/// Must not block: a slow client may not hold up the reading of an answer.
pub(crate) type EventSink<'a> = &'a (dyn Fn(ServerEvent) + Sync);

/// A server's request to the client. Dropped unanswered, it is answered with an error.
pub(crate) struct ServerQuestion {
    /// An id that no other server's or session's question has.
    pub key: String,
    pub method: String,
    pub params: Object,
    asker: Option<(Value, Link)>,
}

#[derive(Clone)]
pub(in crate::upstream) struct Link {
    pub wire: Wire,
    pub revision: Revision,
    /// Tells this session or process from the one before it.
    pub epoch: u64,
    pub censor: RedactionScope,
}

#[derive(Clone)]
pub(in crate::upstream) enum Wire {
    Streamable(web::Endpoint),
    /// The older HTTP+SSE transport: messages are posted, and all answers come on one stream.
    Legacy(web::Endpoint, std::sync::Arc<web::legacy::EventStream>),
    Stdio(stdio::Lease),
}

pub(in crate::upstream) struct Answer {
    pub ending: SendOutcome,
    /// It came with a 5xx status, which counts for the breaker even beside a JSON-RPC error.
    pub faulty: bool,
    /// The next request needs a new session, though this one may have run.
    pub session_lost: bool,
}

impl From<SendOutcome> for Answer {
    fn from(ending: SendOutcome) -> Self {
        Self { ending, faulty: false, session_lost: false }
    }
}

impl Link {
    pub(in crate::upstream) async fn call(&self, call: &Call, sink: EventSink<'_>) -> Answer {
        let answer = match &self.wire {
            Wire::Streamable(endpoint) => web::streamable::call(self, endpoint, call, sink).await,
            Wire::Legacy(_, stream) => Box::pin(self.call_on(&stream.board, call, sink)).await.into(),
            Wire::Stdio(process) => Box::pin(self.call_on(process.board(), call, sink)).await.into(),
        };
        let kind = match &answer.ending {
            // Earlier revisions leave these codes to a server's own use.
            _ if !self.revision.is_stateless() => return answer,
            SendOutcome::Reply(Reply::Error(error)) if error.code == RpcError::HEADER_MISMATCH => FailureKind::Rejected,
            SendOutcome::Reply(Reply::Error(error)) if error.code == RpcError::UNSUPPORTED_VERSION => {
                FailureKind::GenerationMismatch
            }
            _ => return answer,
        };
        SendOutcome::NotRun(Failure::new(kind, "it refused the request's headers or revision")).into()
    }

    /// A request of the gateway's own.
    pub(in crate::upstream) async fn ask(&self, call: Call) -> Result<Reply, Failure> {
        self.call(&call, &drop).await.ending.into_reply()
    }

    /// Hears what a handshake-revision server sends outside any call. `Ok` means that it sends none.
    pub(in crate::upstream) async fn listen(&self, sink: EventSink<'_>) -> Result<(), Failure> {
        let board = match &self.wire {
            Wire::Streamable(endpoint) => return web::streamable::listen(self, endpoint, sink).await,
            Wire::Legacy(_, stream) => &stream.board,
            Wire::Stdio(process) => process.board(),
        };
        let mut line = board.connect(None, true)?;
        loop {
            match line.next().await {
                Delivery::Aside(inbound) => self.hear(inbound, 0, sink),
                Delivery::Response(_) => {}
                Delivery::Closed(failure) => return Err(failure),
            }
        }
    }

    /// Sends a message that has no answer of its own.
    pub(in crate::upstream) async fn post(&self, body: Bytes) -> Result<(), SendOutcome> {
        match &self.wire {
            Wire::Streamable(endpoint) | Wire::Legacy(endpoint, _) => endpoint.deliver(body).await,
            Wire::Stdio(process) => process.write(body).await.map_err(SendOutcome::NotRun),
        }
    }

    pub(in crate::upstream) fn post_in_background(self, body: Bytes) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { drop(tokio::time::timeout(Duration::from_secs(10), self.post(body)).await) });
        }
    }

    /// Hands on a message that is not the awaited response. `stream` tells apart the streams of a
    /// server that counts the ids of its questions anew on each.
    pub(in crate::upstream) fn hear(&self, inbound: Inbound, stream: u64, sink: EventSink) {
        let key = |id: &Value| digest::short(&digest::of_fields([format!("{} {stream} {id}", self.epoch)]));
        match inbound.redacted(&self.censor.current()) {
            Ok(Message::Request { id, method, .. }) if method == "ping" => {
                self.clone().post_in_background(mcp::encode_response(Some(&id), &Reply::empty()));
            }
            Ok(Message::Request { id, method, params }) => {
                sink(ServerEvent::Question(ServerQuestion {
                    key: key(&id),
                    method,
                    params,
                    asker: Some((id, self.clone())),
                }));
            }
            Ok(Message::Notification { method, mut params }) => {
                if let Some(id) = params.get_mut("requestId").filter(|_| method == "notifications/cancelled") {
                    *id = key(id).into();
                }
                sink(ServerEvent::Notification { method, params });
            }
            Ok(Message::Response { .. }) | Err(_) => {}
        }
    }

    pub(in crate::upstream) fn ending(&self, response: Inbound) -> SendOutcome {
        match response.redacted(&self.censor.given) {
            Ok(Message::Response { reply, .. }) => SendOutcome::Reply(reply),
            Ok(_) => SendOutcome::Unknown(Failure::unusable("redaction left no response")),
            Err(failure) => SendOutcome::Unknown(failure),
        }
    }

    async fn call_on(&self, board: &Demux, call: &Call, sink: EventSink<'_>) -> SendOutcome {
        let takes_questions = matches!(call.method, Method::CallTool | Method::GetPrompt | Method::ReadResource);
        let mut line = match board.connect(Some(call.id), takes_questions) {
            Ok(line) => line,
            Err(failure) => return SendOutcome::NotRun(Failure { kind: FailureKind::SessionLost, ..failure }),
        };
        // Some servers answer the POST only when the call has ended, and stream meanwhile.
        let mut posting = std::pin::pin!(futures_util::FutureExt::fuse(self.post(call.body.clone())));
        loop {
            tokio::select! {
                biased;
                posted = &mut posting => if let Err(ending) = posted { return ending },
                delivery = line.next() => match delivery {
                    Delivery::Aside(inbound) => self.hear(inbound, 0, sink),
                    Delivery::Response(inbound) => return self.ending(inbound),
                    Delivery::Closed(failure) => return SendOutcome::Unknown(failure),
                },
            }
        }
    }
}

impl ServerQuestion {
    /// Whether it is known to be about the request that heard it. On a common stream that is a guess.
    pub(crate) fn is_attributed(&self) -> bool {
        self.asker.as_ref().is_some_and(|(_, link)| matches!(link.wire, Wire::Streamable(_)))
    }

    /// `None` sends nothing, for a question that the server has taken back.
    pub(crate) fn answer(mut self, reply: Option<&Reply>) {
        match reply {
            Some(reply) => self.send(reply),
            None => self.asker = None,
        }
    }

    fn send(&mut self, reply: &Reply) {
        if let Some((id, link)) = self.asker.take() {
            link.post_in_background(mcp::encode_response(Some(&id), reply));
        }
    }
}

impl Drop for ServerQuestion {
    fn drop(&mut self) {
        self.send(&Reply::Error(RpcError::new(RpcError::METHOD_NOT_FOUND, "The client cannot be asked this.")));
    }
}
