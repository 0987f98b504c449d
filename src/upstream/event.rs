//! The notifications and requests that a server sends besides its responses.

use std::sync::Arc;

use serde_json::Value;

use super::transport::channel::Channel;
use crate::json::RawObject;
use crate::mcp::{self, Reply, RpcError};

/// A server's notification or request, already redacted.
pub(crate) enum ServerEvent {
    Notification { method: String, params: RawObject },
    Question(ServerQuestion),
}

/// Receives a server's events. It must not block, or a slow client would delay the reading of a response.
pub(crate) type EventSink<'a> = &'a (dyn Fn(ServerEvent) + Sync);

/// A server's request to the client. If it is dropped unanswered, the server gets an error.
pub(crate) struct ServerQuestion {
    /// An id that is unique across servers and sessions.
    pub key: String,
    pub method: String,
    pub params: RawObject,
    /// The server's own id for the request.
    id: Value,
    /// Where the answer goes. `None` once the question is answered or withdrawn.
    channel: Option<Channel>,
    /// Shared with the call that translation has given the question to, which so knows that it is waiting.
    pub(super) waiting_call: Option<Arc<()>>,
}

impl ServerQuestion {
    pub(super) fn new(key: String, method: String, params: RawObject, id: Value, channel: Channel) -> Self {
        Self { key, method, params, id, channel: Some(channel), waiting_call: None }
    }

    /// Whether the question is known to belong to the request that received it. On a stream that several
    /// requests share, it was assigned by a guess.
    pub(crate) fn is_attributed(&self) -> bool {
        matches!(self.channel, Some(Channel::Streamable(_)))
    }

    /// `None` sends nothing. It is for a question that the server has cancelled.
    pub(crate) fn answer(mut self, reply: Option<&Reply>) {
        match reply {
            Some(reply) => self.send(reply),
            None => self.channel = None,
        }
    }

    fn send(&mut self, reply: &Reply) {
        if let Some(channel) = self.channel.take() {
            channel.post_in_background(mcp::encode_response(Some(&self.id), reply));
        }
    }
}

impl Drop for ServerQuestion {
    fn drop(&mut self) {
        self.send(&Reply::Error(RpcError::new(RpcError::METHOD_NOT_FOUND, "The client cannot be asked this.")));
    }
}
