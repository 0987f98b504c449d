//! Reads a request's body into one well-formed message, within bounds of size and time.

use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::admission::{Load, Permit};
use super::explain;
use super::refusal::{Refusal, Stop};
use super::visit::Visit;
use crate::json;
use crate::mcp::{ClientMessage, headers};
use crate::net::http_client::has_media_type;

const MAX_BODY: usize = 8 << 20;
/// Bodies up to this size count against no bound but that on calls. Of a request that is refused
/// unread, this much is read to find its id.
const SMALL_BODY: usize = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(30);
const REFUSED_BODY_PATIENCE: Duration = Duration::from_secs(2);

impl Visit {
    pub(super) async fn read_message(&self, mut body: Incoming, permit: &Permit) -> Result<ClientMessage, Stop> {
        if !has_media_type(&self.headers, "application/json")
            || self.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity")
        {
            return Err(Stop::invalid_request(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "The body must be application/json, uncompressed.",
            ));
        }
        let bytes = match tokio::time::timeout(BODY_PATIENCE, read(&mut body, MAX_BODY, Some(permit))).await {
            Ok(read) => read.inspect_err(|_| discard(body))?,
            Err(_) => {
                return Err(Stop::invalid_request(StatusCode::REQUEST_TIMEOUT, "The body took more than 30 seconds."));
            }
        };
        hold(permit, json::weight(&bytes))?;
        self.parse(&bytes)
    }

    /// Reads a small body all the same, so that the refusal carries its id and the audit line its name.
    pub(super) async fn refuse_unread(&self, refusal: Box<Refusal>, mut body: Incoming) -> Stop {
        match tokio::time::timeout(REFUSED_BODY_PATIENCE, read(&mut body, SMALL_BODY, None)).await {
            Ok(Ok(bytes)) => drop(self.parse(&bytes)),
            Ok(Err(_)) => discard(body),
            Err(_) => {}
        }
        match refusal.status == StatusCode::OK && self.trail.lock().id.is_none() {
            true => refusal.status(StatusCode::SERVICE_UNAVAILABLE).into(),
            false => refusal.into(),
        }
    }

    fn parse(&self, body: &[u8]) -> Result<ClientMessage, Stop> {
        let (parsed, mut trail) = (ClientMessage::parse(body), self.trail.lock());
        match &parsed {
            Ok(ClientMessage::Request(request)) => {
                (trail.id, trail.method) = (Some(request.id.clone()), Some(request.method.clone()));
                trail.name = request.name().map(str::to_owned);
                trail.revision = Some(headers::revision(&self.headers, Some(request))?);
            }
            Ok(ClientMessage::Notification { method, .. }) => trail.method = Some(method.clone()),
            Ok(ClientMessage::Response { .. }) => trail.method = Some("response".to_owned()),
            Err(malformed) => trail.id = malformed.id.clone(),
        }
        parsed.map_err(|malformed| Stop::Protocol(StatusCode::BAD_REQUEST, malformed.error))
    }
}

async fn read(body: &mut Incoming, limit: usize, permit: Option<&Permit>) -> Result<Vec<u8>, Stop> {
    let mut whole = Vec::new();
    loop {
        // A declared length counts at once, so that slow senders are refused before they hold anything.
        let to_come = body.size_hint().lower();
        if to_come.saturating_add(whole.len() as u64) > limit as u64 {
            return Err(Stop::invalid_request(StatusCode::PAYLOAD_TOO_LARGE, "The body is larger than 8 MiB."));
        }
        permit.map_or(Ok(()), |permit| hold(permit, whole.len() + to_come as usize))?;
        whole.reserve(to_come as usize);
        let Some(frame) = body.frame().await else { return Ok(whole) };
        let data =
            frame.map_err(|_| Stop::invalid_request(StatusCode::BAD_REQUEST, "The body broke off."))?.into_data();
        // Copied, because a part pins the buffer that it was read into, however few bytes it has.
        whole.extend_from_slice(&data.unwrap_or_default());
    }
}

fn hold(permit: &Permit, bytes: usize) -> Result<(), Stop> {
    match bytes > SMALL_BODY && permit.hold(Load { bytes, ..Load::CALL }).is_err() {
        true => Err(explain::overloaded().status(StatusCode::SERVICE_UNAVAILABLE).into()),
        false => Ok(()),
    }
}

/// Closing on a client that is still sending would reset the connection before it reads the refusal.
fn discard(mut body: Incoming) {
    tokio::spawn(tokio::time::timeout(
        REFUSED_BODY_PATIENCE,
        async move { while let Some(Ok(_)) = body.frame().await {} },
    ));
}
