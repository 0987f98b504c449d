//! A stateless client, as the core sees it during one request.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::request_state;
use crate::buffers::Room;
use crate::front::http::HttpRequest;
use crate::gateway::{AuditRecord, Client, Filtered, InputRequest, Operation, Refusal, RequestError};
use crate::json::RawObject;
use crate::mcp::{self, Revision, capabilities, meta};
use crate::names::UpstreamName;
use crate::upstream::{ClientProfile, ServerEvent, UpstreamSessions};

/// What a request's `_meta` says about its client.
pub(super) struct Declaration {
    pub profile: Arc<ClientProfile>,
    /// Whether the client can show the gateway's question to its user.
    pub shows_forms: bool,
    progress_token: Option<Bytes>,
    /// The least severity of the log messages that the client wants. `None` is for none at all.
    log_severity: Option<usize>,
}

pub(super) struct StatelessClient<'a> {
    pub request: &'a HttpRequest,
    pub declared: &'a Declaration,
    /// Takes each notification's method and parameters.
    pub on_notification: &'a (dyn Fn(&str, RawObject) + Sync),
}

impl Declaration {
    pub(super) fn read(request: &HttpRequest, meta: &RawObject) -> Self {
        let declared = meta.get(meta::CLIENT_CAPABILITIES);
        let offered = capabilities::of_client(declared.as_ref(), &request.route.endpoint.client_features);
        Self {
            profile: Arc::new(ClientProfile::new(Revision::STATELESS, offered, meta.get(meta::CLIENT_INFO).as_ref())),
            shows_forms: capabilities::shows_forms(declared.as_ref()),
            progress_token: meta
                .raw(meta::PROGRESS_TOKEN)
                .filter(|token| *token != "null")
                .map(|token| Bytes::copy_from_slice(token)),
            log_severity: meta.text(meta::LOG_LEVEL).and_then(|level| mcp::severity(&level)),
        }
    }

    /// Whether the client wants this notification on the stream of an ordinary request.
    pub(super) fn wants(&self, method: &str, params: &RawObject) -> bool {
        match method {
            "notifications/progress" => true,
            "notifications/message" => {
                let severity = params.text("level").and_then(|level| mcp::severity(&level));
                self.log_severity.is_some() && severity >= self.log_severity
            }
            _ => false,
        }
    }
}

impl Client for StatelessClient<'_> {
    fn profile(&self) -> &Arc<ClientProfile> {
        &self.declared.profile
    }

    fn sessions(&self) -> Option<&UpstreamSessions> {
        None
    }

    fn count_against(&self, member: &UpstreamName) -> Result<(), Box<Refusal>> {
        self.request.responder.move_permit(member)
    }

    /// This revision cancels a request by hanging up.
    fn cancellation(&self) -> &CancellationToken {
        &self.request.responder.client_gone
    }

    fn progress_token(&self) -> Option<&Bytes> {
        self.declared.progress_token.as_ref()
    }

    /// This revision has no questions on a stream, so one is dropped, which answers it with an error.
    fn deliver(&self, event: Filtered<ServerEvent>) {
        if let ServerEvent::Notification { method, params } = event.into_inner() {
            (self.on_notification)(&method, params);
        }
    }

    fn last_owed_answer(&self) -> Option<Instant> {
        None
    }

    fn keep_until_sent(&self, room: Arc<Room>) {
        self.request.responder.keep_until_sent(room);
    }

    fn detach(&self, error: RequestError, record: &AuditRecord) {
        self.request.detach(Err(error.into()), record);
    }

    fn detach_with_questions(&self, operation: &Operation, input: InputRequest, record: &AuditRecord) {
        self.request.detach(request_state::ask(self.request, operation, input), record);
    }
}
