//! A server's messages as a transport delivers them, before redaction.

use std::sync::Arc;

use bytes::Bytes;

use crate::buffers::Room;
use crate::crypto::digest::Digest;
use crate::json::{self, RawObject};
use crate::mcp::{Envelope, Message, Reply, echoed_id, meta};
use crate::redact::Redactor;
use crate::upstream::outcome::{Failure, SendFailure};

/// A message that may still hold secrets. Transports route it, and others read it through [`Self::redacted`].
#[derive(Clone)]
pub(crate) struct Inbound {
    bytes: Bytes,
    /// Wherever it names one of the gateway's requests, the id is an integer.
    pub(super) message: Message,
    pub(super) resembles_log_entry: bool,
    /// `None` for a message that is too small to be counted.
    pub(in crate::upstream) room: Option<Arc<Room>>,
    defect: Option<Defect>,
}

#[derive(Clone)]
enum Defect {
    /// The server's bytes were not UTF-8, and the invalid ones have been replaced.
    InvalidUtf8,
    /// The server's response cannot be read. The message is an empty result that only serves to route it.
    Unusable,
    /// Only the message's outline was kept, for this reason.
    Outline(Box<Failure>),
}

/// Receives each message that is not the awaited response.
pub(crate) type MessageSink<'a> = &'a (dyn Fn(Inbound) + Sync);

/// How a request ended on its transport.
pub(in crate::upstream) struct TransportOutcome {
    pub response: Result<Inbound, SendFailure>,
    /// Of the HTTP response that was to carry the reply, if there was one.
    pub status: Option<http::StatusCode>,
    /// The server has lost the session, though this request may have run.
    pub session_lost: bool,
}

impl From<Result<Inbound, SendFailure>> for TransportOutcome {
    fn from(response: Result<Inbound, SendFailure>) -> Self {
        Self { response, status: None, session_lost: false }
    }
}

impl Inbound {
    /// `None` unless `bytes` are a JSON-RPC message as they are.
    pub(super) fn parse(bytes: Bytes) -> Option<Self> {
        // The parser's error is dropped, because it could quote a secret.
        let Envelope { mut message, resembles_log_entry } = Envelope::parse(&bytes).ok()?;
        normalize_ids(&mut message);
        Some(Self { bytes, message, resembles_log_entry, room: None, defect: None })
    }

    /// Parses the text that was made by repairing `original`. Only that text is redacted, filtered and forwarded.
    pub(super) fn parse_repaired(repaired: Bytes, original: &[u8]) -> Option<Self> {
        let inbound = Self::parse(repaired)?;
        if matches!(&inbound.message, Message::Response { reply, .. } if reply.may_mean_not_run()) {
            return None;
        }
        let defect = str::from_utf8(original).is_err().then_some(Defect::InvalidUtf8);
        Some(Self { defect, ..inbound })
    }

    /// A response that fails the request which `bytes` were meant to answer. `None` if they answer no request.
    pub(super) fn unusable_response(bytes: Bytes) -> Option<Self> {
        let id = echoed_id::in_malformed_response(&bytes)?.into();
        let message = Message::Response { id, reply: Reply::empty() };
        Some(Self { bytes, message, resembles_log_entry: false, room: None, defect: Some(Defect::Unusable) })
    }

    pub(super) fn mark_as_outline(&mut self, cause: Failure) {
        if !self.is_unusable() {
            self.defect = Some(Defect::Outline(Box::new(cause)));
        }
    }

    /// The outline of a message that was dropped, and why it was. It is not redacted, and must not be passed on.
    pub(in crate::upstream) fn as_outline(&self) -> Option<(&Message, &Failure)> {
        if let Some(Defect::Outline(cause)) = &self.defect { Some((&self.message, cause)) } else { None }
    }

    /// Counts a response from a shared stream against its caller. If the caller has no room, only the outline is kept.
    pub(super) async fn hand_over(self, caller: Digest, may_wait: bool) -> Result<Self, Failure> {
        let Some(room) = &self.room else { return Ok(self) };
        let Err(no_room) = room.hand_over(caller, self.size(), may_wait).await else { return Ok(self) };
        let cause = Failure::from(no_room);
        let outline = json::outline(&self.bytes).and_then(|outline| Self::parse(outline.into()));
        let mut outline = outline.ok_or_else(|| cause.clone())?;
        outline.mark_as_outline(cause);
        Ok(outline)
    }

    pub(super) fn is_unusable(&self) -> bool {
        matches!(self.defect, Some(Defect::Unusable))
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn redacted(self, redactor: &Redactor) -> Result<Message, Failure> {
        match self.defect {
            Some(Defect::Unusable) => return Err(Failure::unusable("the server's response is not valid JSON-RPC")),
            Some(Defect::Outline(cause)) => return Err(*cause),
            // A secret in another character set would not be found, and most of it would still be readable.
            Some(Defect::InvalidUtf8) if !redactor.is_ascii() => {
                return Err(Failure::unusable("a message is not UTF-8, so it cannot be searched for secrets"));
            }
            Some(Defect::InvalidUtf8) | None => {}
        }
        let redacted = redactor.json(self.bytes.clone());
        if redacted.as_ptr() == self.bytes.as_ptr() {
            return Ok(self.message);
        }
        let inbound = Self::parse(redacted);
        inbound.map(|it| it.message).ok_or_else(|| Failure::unusable("a message is not JSON-RPC after redaction"))
    }
}

/// A request's id is also its progress token, and the id of the subscription that it opens.
fn normalize_ids(message: &mut Message) {
    match message {
        Message::Response { id, .. } => {
            if let Some(number) = echoed_id::from_value(id) {
                *id = number.into();
            }
        }
        Message::Notification { params, .. } => {
            if let Some(id) = respelled_id(params, meta::PROGRESS_TOKEN) {
                params.set(meta::PROGRESS_TOKEN, id);
            }
            if let Some(id) = params.object("_meta").and_then(|it| respelled_id(&it, meta::SUBSCRIPTION_ID)) {
                params.set_within("_meta", meta::SUBSCRIPTION_ID, id);
            }
        }
        Message::Request { .. } => {}
    }
}

/// The id under `key`, if it is written in another way than as an integer.
fn respelled_id(object: &RawObject, key: &str) -> Option<u64> {
    echoed_id::from_value(&object.get(key).filter(|id| !id.is_u64())?)
}
