//! A channel to a server, with its negotiated revision. Everything that the server sends is redacted here.

use http::StatusCode;
use serde_json::Value;

use super::event::{EventSink, ServerEvent, ServerQuestion};
use super::outcome::{Failure, SendFailure, SendOutcome};
use super::protocol::encoding::EncodedRequest;
use super::protocol::{reply, stateless};
use super::redaction::RedactionScope;
use super::transport::channel::Channel;
use super::transport::inbound::{Inbound, TransportOutcome};
use super::transport::progress::{OnOpen, SendProgress, StreamPosition};
use crate::credentials::SentTokens;
use crate::crypto::digest;
use crate::mcp::{self, Message, Reply, Revision, RpcError};

pub(super) struct Link {
    pub channel: Channel,
    pub revision: Revision,
    /// Distinguishes this session or process from the ones that it replaced.
    pub epoch: u64,
    pub redaction: RedactionScope,
    /// The OAuth tokens that its requests carry.
    pub tokens: SentTokens,
    /// The id of the login that one of those comes from.
    pub connection: Option<String>,
}

pub(super) struct LinkOutcome {
    pub outcome: SendOutcome,
    /// Of the HTTP response that was to carry the reply, if there was one.
    pub status: Option<StatusCode>,
    /// The next request needs a new session, though this one may have run.
    pub session_lost: bool,
}

impl From<SendOutcome> for LinkOutcome {
    fn from(outcome: SendOutcome) -> Self {
        Self { outcome, status: None, session_lost: false }
    }
}

impl Link {
    pub(super) fn new(channel: Channel, revision: Revision, epoch: u64, redaction: RedactionScope) -> Self {
        Self { channel, revision, epoch, redaction, tokens: SentTokens::default(), connection: None }
    }

    /// Has the link's OAuth tokens renewed if `failure` is a 401. Returns whether a new link may have other tokens.
    pub(super) fn reject_tokens_after(&self, failure: &Failure) -> bool {
        failure.is_unauthorized() && self.tokens.reject()
    }

    pub(super) async fn call(
        &self,
        request: &EncodedRequest,
        progress: &SendProgress,
        sink: EventSink<'_>,
    ) -> LinkOutcome {
        // A server may number its questions from the start on each response stream.
        let stream = if matches!(self.channel, Channel::Streamable(_)) { request.id } else { 0 };
        let on_message = |inbound| self.dispatch(inbound, stream, sink);
        let mut result = self.channel.call(request, progress, &on_message).await;
        let room = result.response.as_mut().ok().and_then(|response| response.room.take());
        let result = self.interpret(result);
        match (&result.outcome, room) {
            (SendOutcome::NotRun(_), _) => progress.sent.set(false),
            (SendOutcome::Reply(_), Some(room)) => *progress.reply_room.lock() = Some(room),
            _ => {}
        }
        result
    }

    /// Sends one of the gateway's own requests, and ignores the server's events.
    pub(super) async fn ask(&self, request: EncodedRequest) -> Result<Reply, Failure> {
        self.call(&request, &SendProgress::default(), &drop).await.outcome.into_reply()
    }

    /// Receives what a handshake server sends outside any call. `Ok` means that it has no such stream.
    pub(super) async fn listen(
        &self,
        position: &mut StreamPosition,
        on_open: OnOpen<'_>,
        sink: EventSink<'_>,
    ) -> Result<(), Failure> {
        position.move_to_session(self.epoch);
        self.channel.listen(position, on_open, &|inbound| self.dispatch(inbound, 0, sink)).await
    }

    /// Passes on a message that is not the awaited response. `stream` is the scope of the server's request ids.
    pub(super) fn dispatch(&self, inbound: Inbound, stream: u64, sink: EventSink) {
        let question_key = |id: &Value| digest::short(&digest::of_fields([format!("{} {stream} {id}", self.epoch)]));
        if let Some((Message::Request { id, .. }, _)) = inbound.as_outline() {
            let error = Reply::Error(RpcError::new(RpcError::INTERNAL, "The gateway has no room for this request."));
            return self.channel.clone().post_in_background(mcp::encode_response(Some(id), &error));
        }
        match inbound.redacted(&self.redaction.current()) {
            Ok(Message::Request { id, method, .. }) if method == "ping" => {
                self.channel.clone().post_in_background(mcp::encode_response(Some(&id), &Reply::empty()));
            }
            Ok(Message::Request { id, method, params }) => {
                let question = ServerQuestion::new(question_key(&id), method, params, id, self.channel.clone());
                sink(ServerEvent::Question(question));
            }
            Ok(Message::Notification { method, mut params }) => {
                if method == "notifications/cancelled"
                    && let Some(id) = params.get("requestId")
                {
                    params.set("requestId", question_key(&id));
                }
                sink(ServerEvent::Notification { method, params });
            }
            Ok(Message::Response { .. }) | Err(_) => {}
        }
    }

    /// Redacts a response, and recognizes the errors with which a stateless server refuses a request unread.
    pub(super) fn interpret(&self, result: TransportOutcome) -> LinkOutcome {
        let TransportOutcome { response, status, session_lost } = result;
        if let Ok(inbound) = &response
            && let Some((Message::Response { reply, .. }, cause)) = inbound.as_outline()
            && let Some(dropped) = reply::classify_outline(reply, self.revision)
        {
            return LinkOutcome { outcome: SendOutcome::Dropped(dropped, cause.clone()), status, session_lost };
        }
        let outcome = match response.map(|response| response.redacted(&self.redaction.initial)) {
            Ok(Ok(Message::Response { reply, .. })) => SendOutcome::Reply(reply),
            Ok(Ok(_)) => SendOutcome::Unknown(Failure::unusable("the redacted message is not a response")),
            Ok(Err(failure)) | Err(SendFailure::Unknown(failure)) => SendOutcome::Unknown(failure),
            Err(SendFailure::NotRun(failure)) => SendOutcome::NotRun(failure),
        };
        // Earlier revisions leave these error codes to a server's own use.
        if self.revision.is_stateless()
            && let SendOutcome::Reply(Reply::Error(error)) = &outcome
            && let Some(failure) = stateless::refusal(error)
        {
            return LinkOutcome { outcome: SendOutcome::NotRun(failure), status, session_lost: false };
        }
        LinkOutcome { outcome, status, session_lost }
    }
}
