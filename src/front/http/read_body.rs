//! Reads a request's body into one well-formed message, within bounds of size and time.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::request::HttpRequest;
use super::responder::Responder;
use super::status::HttpError;
use crate::gateway::{AuditRecord, Load};
use crate::json;
use crate::mcp::{ClientMessage, Method, headers};
use crate::net::http_client::has_media_type;

const MAX_BODY: usize = 8 << 20;
/// Bodies up to this size count against no bound but that on calls. Of a request that is refused
/// unread, this much is read to find its id.
const SMALL_BODY: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const REFUSED_BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// Notes in `request` and `record` what the message is, as far as it can be read.
pub(in crate::front) async fn read_message(
    request: &mut HttpRequest,
    mut body: Incoming,
    record: &mut AuditRecord,
) -> Result<ClientMessage, HttpError> {
    let is_compressed = request.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
    if is_compressed || !has_media_type(request.headers(), "application/json") {
        let message = "The body must be application/json, uncompressed.";
        return Err(HttpError::invalid_request(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let bytes = match tokio::time::timeout(BODY_TIMEOUT, read(&mut body, MAX_BODY, &request.responder)).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(error)) => {
            tokio::spawn(discard(body));
            return Err(error);
        }
        Err(_) => {
            return Err(HttpError::invalid_request(StatusCode::REQUEST_TIMEOUT, "The body took more than 30 seconds."));
        }
    };
    charge_memory(&request.responder, parsed_size(request, &bytes)?)?;
    parse(request, &bytes, record)
}

/// Bounds the refused requests whose bodies are being read. Anyone can cause that work, also without a credential.
#[derive(Default)]
pub(in crate::front) struct RefusedBodies(Arc<AtomicUsize>);

/// One body's place in [`RefusedBodies`].
struct Reading(Arc<AtomicUsize>);

impl RefusedBodies {
    /// Reads a small body all the same, so that the refusal carries its id and the audit line its name. Past the bound,
    /// only a body that has already arrived is read.
    pub(in crate::front) async fn refuse(
        &self,
        request: &mut HttpRequest,
        mut error: HttpError,
        mut body: Incoming,
        record: &mut AuditRecord,
    ) -> HttpError {
        let has_room = self.0.fetch_add(1, Relaxed) < request.route.snapshot.config.limits.calls();
        let place = Reading(self.0.clone());
        let reading = read(&mut body, SMALL_BODY, &request.responder);
        let read = if has_room {
            tokio::time::timeout(REFUSED_BODY_TIMEOUT, reading).await.ok()
        } else {
            // The connection's task hands over what it has buffered when it is next polled.
            tokio::task::yield_now().await;
            reading.now_or_never()
        };
        match read {
            Some(Ok(bytes)) => drop(parse(request, &bytes, record)),
            Some(Err(_)) if has_room => {
                tokio::spawn(discard(body).map(move |()| drop(place)));
            }
            Some(Err(_)) | None => {}
        }
        // Without the request's id, a client would not understand a refusal that comes with 200.
        if error.status == StatusCode::OK && request.envelope.id.is_none() {
            error.status = StatusCode::SERVICE_UNAVAILABLE;
        }
        error
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The memory that a body takes together with its tree.
fn parsed_size(request: &HttpRequest, body: &[u8]) -> Result<usize, HttpError> {
    let share = request.route.snapshot.config.limits.buffered_per_caller().max(SMALL_BODY);
    let without_strings = body.len() + json::tree_weight(body);
    if without_strings > share {
        let message = format!(
            "The body has so many values that it would take {without_strings} bytes of memory, and `limits.buffered` \
             allows a caller {share}."
        );
        return Err(HttpError::invalid_request(StatusCode::PAYLOAD_TOO_LARGE, &message));
    }
    // The tree has a copy of each string. A body that fits but for those takes its caller's whole share.
    Ok((without_strings + body.len()).min(share))
}

fn parse(request: &mut HttpRequest, body: &Bytes, record: &mut AuditRecord) -> Result<ClientMessage, HttpError> {
    let message = ClientMessage::parse(body).map_err(|malformed| {
        request.envelope.id = malformed.id;
        HttpError::from(*malformed.error)
    })?;
    match &message {
        ClientMessage::Request(call) => {
            let method = Method::parse(&call.method);
            record.method = Some(call.method.clone());
            record.name = method.and_then(|method| call.params.name(method)).map(String::from);
            request.envelope.id = Some(call.id.clone());
            request.envelope.method = method;
            request.envelope.revision = Some(headers::revision(request.headers(), Some(call))?);
        }
        ClientMessage::Notification { method, .. } => record.method = Some(method.clone()),
        ClientMessage::Response { .. } => record.method = Some("response".to_owned()),
    }
    Ok(message)
}

async fn read(body: &mut Incoming, limit: usize, responder: &Responder) -> Result<Bytes, HttpError> {
    let mut whole = Vec::new();
    loop {
        // A declared length counts at once, so that slow senders are refused before they hold anything.
        let to_come = body.size_hint().lower();
        if to_come.saturating_add(whole.len() as u64) > limit as u64 {
            return Err(HttpError::invalid_request(StatusCode::PAYLOAD_TOO_LARGE, "The body is larger than 8 MiB."));
        }
        charge_memory(responder, whole.len() + to_come as usize)?;
        whole.reserve(to_come as usize);
        let Some(frame) = body.frame().await else { return Ok(whole.into()) };
        let frame = frame.map_err(|_| HttpError::invalid_request(StatusCode::BAD_REQUEST, "The body broke off."))?;
        // Copied, because a part pins the buffer that it was read into, however few bytes it has.
        whole.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
}

fn charge_memory(responder: &Responder, bytes: usize) -> Result<(), HttpError> {
    if bytes <= SMALL_BODY {
        return Ok(());
    }
    let charged = responder.resize_permit(Load { bytes, ..responder.load() });
    charged.map_err(|refusal| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, refusal))
}

/// Reads the rest of a body and drops it. Closing on a client that is still sending would reset the connection before
/// the client has read the refusal.
async fn discard(mut body: Incoming) {
    let _ = tokio::time::timeout(REFUSED_BODY_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
