//! A server's URL with the headers that every request to it carries.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;

use super::cookies::CookieJar;
use super::health::SessionHealth;
use super::reader::{self, BodyReader};
use super::status;
use crate::crypto::digest::Digest;
use crate::mcp::Revision;
use crate::mcp::headers::{self, Headers};
use crate::net::http_client::{self, HttpClient, Repeatable, SendError, SentFlag};
use crate::text;
use crate::upstream::outcome::{Failure, FailureKind, SendFailure};
use crate::upstream::protocol::encoding::EncodedRequest;
use crate::upstream::transport::state::UpstreamState;

const DELETE_TIMEOUT: Duration = Duration::from_secs(5);
/// `Accept`, `Content-Type`, `User-Agent`, `Host`, the revision and the session id.
const STANDARD_HEADERS: usize = 6;

/// A URL and the configured headers, rendered with one set of credentials.
#[derive(Clone)]
pub(super) struct HttpEndpoint {
    pub client: HttpClient,
    pub uri: Uri,
    pub headers: Headers,
    /// The id of the login whose token is among the headers.
    pub connection: Option<String>,
    pub upstream: Arc<UpstreamState>,
}

/// An endpoint as one session, or one stateless request, addresses it.
#[derive(Clone)]
pub(crate) struct HttpTarget {
    pub(super) endpoint: Arc<HttpEndpoint>,
    /// `None` before the handshake, and under HTTP+SSE.
    pub(super) revision: Option<Revision>,
    pub(super) session_id: Option<HeaderValue>,
    /// `None` under the stateless revision.
    pub(super) cookies: Option<CookieJar>,
    /// `None` unless the server gave the session an id.
    pub(super) health: Option<SessionHealth>,
}

impl HttpTarget {
    pub(super) fn without_session(endpoint: Arc<HttpEndpoint>) -> Self {
        Self { endpoint, revision: None, session_id: None, cookies: None, health: None }
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.revision.is_some_and(Revision::is_stateless)
    }

    /// Has the session checked before its next request.
    pub(crate) fn doubt_session(&self) {
        if let Some(health) = &self.health {
            health.doubt();
        }
    }

    /// `None` for a body that is neither JSON nor an event stream.
    pub(super) fn reader(&self, response: Response<Incoming>) -> Option<BodyReader> {
        self.reader_for(None, response)
    }

    /// Like [`Self::reader`], for messages that count against this caller's share of memory.
    pub(super) fn reader_for(&self, caller: Option<Digest>, response: Response<Incoming>) -> Option<BodyReader> {
        BodyReader::new(response, &self.endpoint.upstream, caller)
    }

    pub(super) async fn send(
        &self,
        request: &EncodedRequest,
        sent: &SentFlag,
    ) -> Result<Response<Incoming>, SendFailure> {
        let post = self.request(Method::POST, &request.headers, request.body.clone());
        self.exchange(post, request.is_repeatable, sent).await
    }

    /// Opens an event stream, or resumes one after the event with the id `resume_after`.
    pub(super) async fn get(&self, resume_after: Option<&Bytes>) -> Result<Response<Incoming>, Failure> {
        let mut extra_headers = vec![(ACCEPT, HeaderValue::from_static("text/event-stream"))];
        if let Some(id) = resume_after.and_then(|id| HeaderValue::from_bytes(id).ok()) {
            extra_headers.push((headers::LAST_EVENT_ID, id));
        }
        let mut request = self.request(Method::GET, &extra_headers, Bytes::new());
        request.headers_mut().remove(CONTENT_TYPE);
        self.exchange(request, true, &SentFlag::default()).await.map_err(SendFailure::into_failure)
    }

    /// Ends the session. A failure is ignored.
    pub(super) async fn delete(&self) {
        let request = self.request(Method::DELETE, &Headers::new(), Bytes::new());
        let _ = tokio::time::timeout(DELETE_TIMEOUT, self.exchange(request, true, &SentFlag::default())).await;
    }

    /// Posts a message whose JSON-RPC response, if it has one, arrives on another stream.
    pub(in crate::upstream) async fn deliver(
        &self,
        body: Bytes,
        is_repeatable: bool,
        sent: &SentFlag,
    ) -> Result<(), SendFailure> {
        let response = self.exchange(self.request(Method::POST, &Headers::new(), body), is_repeatable, sent).await?;
        let status = response.status();
        if status.is_success() {
            reader::drain(response.into_body());
            return Ok(());
        }
        if status == StatusCode::NOT_FOUND {
            return Err(SendFailure::NotRun(status::session_lost()));
        }
        match status::refusal(status, response.headers()) {
            Some(failure) => Err(SendFailure::NotRun(Box::pin(status::read_refusal(failure, response, None)).await)),
            None => Err(SendFailure::Unknown(status::missing_response(status))),
        }
    }

    async fn exchange(
        &self,
        mut request: Request<Full<Bytes>>,
        is_repeatable: bool,
        sent: &SentFlag,
    ) -> Result<Response<Incoming>, SendFailure> {
        if is_repeatable {
            request.extensions_mut().insert(Repeatable);
        }
        if let Some(cookies) = &self.cookies {
            cookies.add_to(request.headers_mut());
        }
        // Boxed, so that a stream does not keep this future's memory for as long as it lasts.
        let response = Box::pin(self.endpoint.client.send_tracked(request, sent)).await.map_err(send_failure)?;
        if let Some(cookies) = &self.cookies {
            cookies.store(response.headers());
        }
        Ok(response)
    }

    /// Of two headers with the same name, the later one is sent.
    fn request(&self, method: Method, extra_headers: &Headers, body: Bytes) -> Request<Full<Bytes>> {
        let mut map = HeaderMap::with_capacity(STANDARD_HEADERS + self.endpoint.headers.len() + extra_headers.len());
        map.insert(ACCEPT, const { HeaderValue::from_static("application/json, text/event-stream") });
        map.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        map.insert(USER_AGENT, const { HeaderValue::from_static(http_client::USER_AGENT) });
        if let Some(id) = &self.session_id {
            map.insert(headers::SESSION_ID, id.clone());
        }
        if let Some(revision) = self.revision {
            map.insert(headers::PROTOCOL_VERSION, HeaderValue::from_static(revision.as_str()));
        }
        for (name, value) in self.endpoint.headers.iter().chain(extra_headers) {
            map.insert(name, value.clone());
        }
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = self.endpoint.uri.clone();
        *request.headers_mut() = map;
        request
    }
}

fn send_failure(error: SendError) -> SendFailure {
    let cause = text::causes(&error);
    match error {
        SendError::NotSent(_) if error.is_local() => {
            SendFailure::NotRun(Failure::new(FailureKind::OutOfResources, cause))
        }
        SendError::NotSent(_) => SendFailure::NotRun(Failure::new(FailureKind::NoConnection, cause)),
        SendError::Broken(_) => SendFailure::Unknown(Failure::unreachable(cause)),
    }
}
