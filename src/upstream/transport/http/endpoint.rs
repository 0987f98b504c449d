//! A URL with the headers that go to it, and what its statuses mean.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;

use crate::mcp::headers::{
    Headers, {self},
};
use crate::net::http_client::{HttpClient, SendError};
use crate::text;
use crate::upstream::{Failure, FailureKind, SendOutcome, Shared};

#[derive(Clone)]
pub(in crate::upstream) struct Endpoint(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    client: HttpClient,
    uri: Uri,
    headers: Headers,
    shared: Arc<Shared>,
}

impl Endpoint {
    pub(super) fn new(client: HttpClient, uri: Uri, headers: Headers, shared: Arc<Shared>) -> Self {
        Self(Arc::new(Parts { client, uri, headers, shared }))
    }

    pub(super) fn at(mut self, uri: Uri) -> Self {
        Arc::make_mut(&mut self.0).uri = uri;
        self
    }

    pub(super) fn with(mut self, headers: impl IntoIterator<Item = (HeaderName, HeaderValue)>) -> Self {
        Arc::make_mut(&mut self.0).headers.extend(headers);
        self
    }

    pub(super) fn uri(&self) -> &Uri {
        &self.0.uri
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub(super) fn has_session(&self) -> bool {
        self.0.headers.iter().any(|(name, _)| name == headers::SESSION_ID)
    }

    pub(super) async fn post(&self, body: Bytes, extra: &Headers) -> Result<Response<Incoming>, SendOutcome> {
        self.send(self.request(Method::POST, extra, body)).await
    }

    /// Opens an event stream, or takes one up after the event `resume_after`.
    pub(super) async fn get(&self, resume_after: Option<&Bytes>) -> Result<Response<Incoming>, Failure> {
        let mut extra = vec![(ACCEPT, HeaderValue::from_static("text/event-stream"))];
        extra.extend(resume_after.and_then(|id| Some((headers::LAST_EVENT_ID, HeaderValue::from_bytes(id).ok()?))));
        let mut request = self.request(Method::GET, &extra, Bytes::new());
        request.headers_mut().remove(CONTENT_TYPE);
        self.send(request).await.map_err(|ending| ending.into_reply().err().unwrap_or_else(Failure::timeout))
    }

    pub(super) async fn delete(&self) {
        let request = self.request(Method::DELETE, &Headers::new(), Bytes::new());
        let _ = tokio::time::timeout(Duration::from_secs(5), self.send(request)).await;
    }

    /// Posts a message whose answer, if it has one, comes another way.
    pub(in crate::upstream) async fn deliver(&self, body: Bytes) -> Result<(), SendOutcome> {
        let (head, body) = self.post(body, &Headers::new()).await?.into_parts();
        if head.status.is_success() {
            drain(body);
            return Ok(());
        }
        Err(turned_away(&head, true).map_or_else(|| SendOutcome::Unknown(bare(head.status)), SendOutcome::NotRun))
    }

    /// Of two headers with one name, the later counts.
    fn request(&self, method: Method, extra: &Headers, body: Bytes) -> Request<Full<Bytes>> {
        let mut headers = HeaderMap::with_capacity(self.0.headers.len() + extra.len() + 5);
        headers.insert(ACCEPT, const { HeaderValue::from_static("application/json, text/event-stream") });
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        headers.insert(USER_AGENT, const { HeaderValue::from_static(crate::net::http_client::USER_AGENT) });
        for (name, value) in self.0.headers.iter().chain(extra) {
            headers.insert(name, value.clone());
        }
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, self.0.uri.clone(), headers);
        request
    }

    fn send(&self, request: Request<Full<Bytes>>) -> impl Future<Output = Result<Response<Incoming>, SendOutcome>> {
        self.0.client.send(request).map_err(|error| {
            let failure = Failure::unreachable(text::causes(&error));
            match error {
                SendError::NotSent(_) => SendOutcome::NotRun(failure),
                SendError::Broken(_) => SendOutcome::Unknown(failure),
            }
        })
    }
}

/// The statuses that no handler is behind.
pub(super) fn turned_away(head: &http::response::Parts, in_session: bool) -> Option<Failure> {
    let kind = match head.status.as_u16() {
        401 | 403 | 405 | 413 => FailureKind::Rejected,
        404 if in_session => FailureKind::SessionLost,
        429 => FailureKind::RateLimited(retry_after(&head.headers)),
        _ => return None,
    };
    Some(Failure::new(kind, format!("it answered {}", head.status)))
}

/// A status that came without a JSON-RPC response.
pub(super) fn bare(status: StatusCode) -> Failure {
    let kind = match status.as_u16() {
        502 | 503 => FailureKind::Unreachable,
        500.. => FailureKind::Faulty,
        _ => FailureKind::Unusable,
    };
    let note = if status.is_redirection() { "; redirects are not followed, so give the final URL" } else { "" };
    Failure::new(kind, format!("it answered {status} without a JSON-RPC response{note}"))
}

/// Reads the little that is left of a body, so that its connection can be used again.
pub(super) fn drain(body: Incoming) {
    if !hyper::body::Body::is_end_stream(&body) {
        tokio::spawn(tokio::time::timeout(Duration::from_secs(1), Limited::new(body, 4096).collect()));
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
    text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into())).or_else(until_date)
}
