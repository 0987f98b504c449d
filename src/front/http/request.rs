//! One HTTP request to an endpoint, and its end: the audit record and the response.

use std::sync::Arc;

use http::header::{ACCEPT, AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::Value;

use super::answer::{Answer, refusal_as_error, refusal_as_tool_result};
use super::credential::{Certificate, Credential};
use super::oauth;
use super::responder::{AcceptsStreams, PendingResponse, Responder};
use super::status::HttpError;
use crate::gateway::{AuditRecord, Client, EndpointContext, Gateway, Load, Refusal, RequestError, Route};
use crate::mcp::{self, Method, Reply, Revision, RpcError, headers, result};

const UNCOUNTED_LIST_BYTES: usize = 64 << 10;

pub(in crate::front) struct HttpRequest {
    pub gateway: Arc<Gateway>,
    /// Replaced when the request is decided again after a wait.
    pub route: Route,
    /// Replaced when the client answers a question of this request with a newer one.
    pub credential: Credential,
    pub responder: Responder,
    pub envelope: Envelope,
    /// How often the request has been decided again.
    pub resumptions: u32,
}

/// What the response needs to know of the JSON-RPC message, as far as that could be read.
#[derive(Default)]
pub(in crate::front) struct Envelope {
    pub id: Option<Value>,
    pub method: Option<Method>,
    pub revision: Option<Revision>,
}

impl HttpRequest {
    pub(in crate::front) fn new(
        gateway: Arc<Gateway>,
        route: Route,
        headers: HeaderMap,
        certificate: Option<Certificate>,
    ) -> (Self, PendingResponse) {
        let (responder, response) = Responder::new(accepts_streams(&headers));
        let credential = Credential { headers, certificate };
        (Self { gateway, route, credential, responder, envelope: Envelope::default(), resumptions: 0 }, response)
    }

    pub(in crate::front) fn headers(&self) -> &HeaderMap {
        &self.credential.headers
    }

    /// For a stream, which may last for hours. The headers are slices of a read buffer, and would keep all of it.
    pub(in crate::front) fn keep_only_session_headers(&mut self) {
        let mut kept = HeaderMap::with_capacity(3);
        for name in [AUTHORIZATION, headers::SESSION_ID, headers::PROTOCOL_VERSION] {
            for value in self.headers().get_all(&name) {
                kept.append(&name, HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone()));
            }
        }
        self.credential.headers = kept;
    }

    pub(in crate::front) fn context<'a>(&'a self, client: &'a dyn Client) -> EndpointContext<'a> {
        EndpointContext { gateway: &self.gateway, route: &self.route, client }
    }

    pub(in crate::front) fn require_event_stream(&self) -> Result<(), HttpError> {
        if self.responder.may_stream() {
            return Ok(());
        }
        Err(HttpError::invalid_request(StatusCode::NOT_ACCEPTABLE, "The client must accept text/event-stream."))
    }

    /// Records the request and answers it. For a write that went on after its answer this is called a second time, and
    /// then only adds a line to the audit log.
    pub(in crate::front) fn finish(&self, answer: Result<Answer, HttpError>, record: &AuditRecord) {
        let answer = answer.and_then(|answer| self.count_list(answer));
        let answer = answer.map_err(|error| self.explain_generation_mismatch(error, record));
        let error = answer.as_ref().err().map(|failed| &failed.error);
        let outcome = match &answer {
            Ok(Answer::Reply { outcome, .. }) => outcome,
            Ok(Answer::Empty(_)) => "ok",
            Ok(Answer::Ignored) => "ignored",
            Err(failed) => failed.error.outcome(),
        };
        if self.responder.is_finished() {
            return record.finish_late(&self.gateway, &self.route, outcome, error);
        }
        record.finish(&self.gateway, &self.route, outcome, error);
        match answer {
            Ok(Answer::Reply { status, reply, .. }) => self.respond(status, reply),
            Ok(Answer::Empty(status)) => self.responder.finish(status, Vec::new()),
            Ok(Answer::Ignored) => self.responder.finish(StatusCode::ACCEPTED, Vec::new()),
            Err(HttpError { status, error }) => self.respond_with_error(status, error, record),
        }
    }

    /// Answers the client while its call goes on at the server. That no longer takes the place of a call in flight.
    pub(in crate::front) fn detach(&self, answer: Result<Answer, HttpError>, record: &AuditRecord) {
        let _ = self.responder.resize_permit(Load { bytes: self.responder.load().bytes, ..Load::DETACHED });
        self.finish(answer, record);
    }

    /// The gateway writes each list anew for its caller, so no upstream's buffers count it.
    fn count_list(&self, answer: Answer) -> Result<Answer, HttpError> {
        if let Answer::Reply { reply: Reply::Result(list), .. } = &answer
            && self.envelope.method.is_some_and(Method::is_list)
            && list.size() > UNCOUNTED_LIST_BYTES
        {
            // A list that is larger than a caller's share takes all of it.
            let bytes = list.size().min(self.route.snapshot.config.limits.buffered_per_caller());
            self.responder.resize_permit(Load { bytes, ..self.responder.load() })?;
        }
        Ok(answer)
    }

    fn respond(&self, status: StatusCode, mut reply: Reply) {
        let Envelope { id, method, revision } = &self.envelope;
        if let (Reply::Result(result), Some(method), Some(Revision::STATELESS)) = (&mut reply, *method, *revision) {
            result::add_stateless_members(result, method);
        }
        self.responder.finish(status, mcp::response_parts(id.as_ref(), &reply));
    }

    fn respond_with_error(&self, status: StatusCode, error: RequestError, record: &AuditRecord) {
        match error {
            RequestError::Refused(refusal) => self.refuse(status, &refusal, record),
            RequestError::Protocol(error) => self.respond(status, Reply::Error(*error)),
            // A cancelled request gets no response: a stream that just ends.
            RequestError::Cancelled if self.responder.may_stream() => {
                self.responder.open_stream();
                self.responder.finish(status, Vec::new());
            }
            RequestError::Cancelled | RequestError::GenerationMismatch(_) => {
                self.respond(status, Reply::Error(RpcError::new(RpcError::INTERNAL, "Cancelled.")));
            }
        }
    }

    fn refuse(&self, status: StatusCode, refusal: &Refusal, record: &AuditRecord) {
        let status = super::status::configured_status(status, refusal, self.route.snapshot.config.unlisted_tools);
        let had_token = self.headers().contains_key(AUTHORIZATION);
        if let Some(challenge) = oauth::challenge(&self.route, status, refusal, record.caller.as_deref(), had_token) {
            self.responder.set_header(WWW_AUTHENTICATE, &challenge);
        } else if status == StatusCode::SERVICE_UNAVAILABLE {
            self.responder.set_header(RETRY_AFTER, "1");
        }
        let reply = if status == StatusCode::OK && self.envelope.method == Some(Method::CallTool) {
            refusal_as_tool_result(refusal, &record.request_id)
        } else {
            refusal_as_error(refusal, &record.request_id)
        };
        self.respond(status, reply);
    }

    /// Tells a client whose discovery is not translated to fall back. To that client, -32022 would say that it must not.
    fn explain_generation_mismatch(&self, failed: HttpError, record: &AuditRecord) -> HttpError {
        let RequestError::GenerationMismatch(failure) = &failed.error else { return failed };
        record.log_failure(&self.route, failure);
        let ours = Revision::STATELESS.as_str();
        let message = format!("This server does not speak MCP {ours}. Use `initialize` with an earlier revision.");
        HttpError::new(failed.status, RpcError::new(RpcError::METHOD_NOT_FOUND, message))
    }
}

fn accepts_streams(headers: &HeaderMap) -> AcceptsStreams {
    let lists = |media_type| {
        headers.get_all(ACCEPT).iter().any(|value| value.to_str().is_ok_and(|value| value.contains(media_type)))
    };
    if lists("text/event-stream") {
        AcceptsStreams::ByName
    } else if lists("*/*") || !headers.contains_key(ACCEPT) {
        AcceptsStreams::ByWildcard
    } else {
        AcceptsStreams::No
    }
}
