//! A server's messages as a transport delivers them, before redaction.

use bytes::Bytes;

use crate::mcp::Message;
use crate::redact::Redactor;
use crate::upstream::outcome::{Failure, SendFailure};

/// A message that may still hold secrets. Transports route it, and others read it through [`Self::redacted`].
#[derive(Clone)]
pub(crate) struct Inbound {
    bytes: Bytes,
    pub(super) message: Message,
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
    pub(super) fn parse(bytes: Bytes) -> Result<Self, Failure> {
        // The parser's own error message could quote a secret.
        let message = Message::parse(&bytes).map_err(|error| {
            Failure::unusable(format!("a message is not JSON-RPC (line {}, column {})", error.line(), error.column()))
        })?;
        Ok(Self { bytes, message })
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn redacted(self, redactor: &Redactor) -> Result<Message, Failure> {
        let original = self.bytes.as_ptr();
        let redacted = redactor.json(self.bytes.clone());
        if redacted.as_ptr() == original { Ok(self.message) } else { Ok(Self::parse(redacted)?.message) }
    }
}
