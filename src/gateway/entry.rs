//! From an HTTP request to an authenticated caller and one well-formed message.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::header::{ACCEPT, ALLOW, CONTENT_ENCODING, ORIGIN};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;

use super::admission::{Load, Permit};
use super::refusal::{Code, Outcome, Refusal, Stop};
use super::responder::Responder;
use super::snapshot::Endpoint;
use super::visit::{Trail, Visit};

use super::{Body, Gateway, Snapshot, explain};
use crate::auth::Rejection;
use crate::caller::Caller;
use crate::common::digest;
use crate::common::http_client::has_media_type;
use crate::config::gateway::OnFailure;
use crate::mcp::{ClientMessage, RpcError, headers, json};

const MAX_BODY: usize = 8 << 20;
/// Bodies up to this size count against no bound but that on calls. Of a request that is refused
/// unread, this much is read to find its id.
const SMALL_BODY: usize = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(30);
const REFUSED_BODY_PATIENCE: Duration = Duration::from_secs(2);

impl Gateway {
    /// The future gives `None` after a panic.
    pub(crate) fn serve(
        self: &Arc<Self>,
        snapshot: Arc<Snapshot>,
        endpoint: Arc<Endpoint>,
        request: Request<Incoming>,
        certificate: Option<Arc<CertificateDer<'static>>>,
    ) -> impl Future<Output = Option<Response<Body>>> + use<> {
        let (mut head, body) = request.into_parts();
        // The headers are slices of a read buffer, which a stream would otherwise keep for hours.
        if head.method == Method::GET
            || head.headers.get(headers::METHOD).is_some_and(|it| it == "subscriptions/listen")
        {
            for value in head.headers.values_mut() {
                *value = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
            }
        }
        let (responder, response) = Responder::new(accepts_events(&head.headers));
        let mut trail = Trail::default();
        trail.request_id = digest::unique_hex();
        let visit = Visit {
            gateway: self.clone(),
            snapshot,
            endpoint,
            headers: head.headers,
            certificate,
            responder,
            started: Instant::now(),
            span: OnceLock::new(),
            trail: Mutex::new(trail),
        };
        // Its room is allocated first, so that the future's kilobytes are made in place and never copied.
        let work = Box::write(Box::new_uninit(), async move { visit.conclude(visit.enter(head.method, body).await) });
        self.requests.spawn(Box::into_pin(work));
        response
    }
}

impl Visit {
    async fn enter(&self, verb: Method, mut body: Incoming) -> Outcome {
        if verb != Method::POST {
            self.trail.lock().method = Some(verb.to_string());
        }
        let (caller, permit) = match self.admit(&verb).await {
            Ok(admitted) => admitted,
            Err(refusal) => return Err(self.refuse_unread(refusal, body).await),
        };
        match verb {
            Method::POST => {}
            Method::GET => return Box::pin(self.stream_to_session(caller)).await,
            Method::DELETE => return Box::pin(self.end_session(caller)).await,
            _ => {
                self.responder.set_header(ALLOW, "GET, POST, DELETE");
                return Err(invalid(StatusCode::METHOD_NOT_ALLOWED, "MCP uses POST, GET and DELETE."));
            }
        }
        if !has_media_type(&self.headers, "application/json")
            || self.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity")
        {
            return Err(invalid(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "The body must be application/json, uncompressed.",
            ));
        }
        let bytes = match tokio::time::timeout(BODY_PATIENCE, read(&mut body, MAX_BODY, Some(permit))).await {
            Ok(read) => read.inspect_err(|_| discard(body))?,
            Err(_) => return Err(invalid(StatusCode::REQUEST_TIMEOUT, "The body took more than 30 seconds.")),
        };
        hold(permit, json::weight(&bytes))?;
        let message = self.parse(&bytes)?;
        drop(bytes);
        self.dispatch(caller, message).await
    }

    async fn admit(&self, verb: &Method) -> Result<(Arc<Caller>, &Permit), Box<Refusal>> {
        if !self.headers.get_all(ORIGIN).iter().all(|origin| self.snapshot.allows_origin(origin)) {
            return Err(Code::Forbidden.because("This origin may not call.").status(StatusCode::FORBIDDEN));
        }
        let caller = self.authenticate().await?;
        self.trail.lock().caller = Some(caller.clone());
        let config = &self.snapshot.config;
        if config.audit.on_failure == OnFailure::Refuse && self.gateway.audit.is_failing() {
            return Err(Code::Overloaded.because("The gateway cannot write its audit log."));
        }
        let permit = self.gateway.admission.permit(config.limits, self.endpoint.name.clone(), caller.identity);
        permit.hold(if verb == Method::GET { Load::STREAM } else { Load::CALL }).map_err(|_| explain::overloaded())?;
        Ok((caller, self.responder.permit.get_or_init(|| Arc::new(permit))))
    }

    async fn authenticate(&self) -> Result<Arc<Caller>, Box<Refusal>> {
        let upstream = &*self.endpoint.name;
        let verdict = self.snapshot.auth.authenticate(&self.headers, self.certificate.as_deref(), upstream).await;
        verdict.map_err(|rejection| {
            let request_id = self.trail.lock().request_id.clone();
            let unauthenticated = |message| Code::Unauthenticated.because(message).status(StatusCode::UNAUTHORIZED);
            match rejection {
                Rejection::NoCredential => unauthenticated("The request has no bearer token."),
                Rejection::Invalid(cause) => {
                    tracing::info!(request_id, upstream, cause, "a credential was refused");
                    unauthenticated("The credential is not accepted.")
                }
                Rejection::Unverifiable(cause) => {
                    tracing::warn!(request_id, upstream, cause, "a credential cannot be checked");
                    let message = "The identity provider cannot be reached, so the token cannot be checked.";
                    Code::UpstreamUnavailable.because(message).status(StatusCode::SERVICE_UNAVAILABLE)
                }
            }
        })
    }

    /// Reads a small body all the same, so that the refusal carries its id and the audit line its name.
    async fn refuse_unread(&self, refusal: Box<Refusal>, mut body: Incoming) -> Stop {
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
            return Err(invalid(StatusCode::PAYLOAD_TOO_LARGE, "The body is larger than 8 MiB."));
        }
        permit.map_or(Ok(()), |permit| hold(permit, whole.len() + to_come as usize))?;
        whole.reserve(to_come as usize);
        let Some(frame) = body.frame().await else { return Ok(whole) };
        let data = frame.map_err(|_| invalid(StatusCode::BAD_REQUEST, "The body broke off."))?.into_data();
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

fn accepts_events(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    !headers.contains_key(ACCEPT) || accepted.any(|value| value.contains("text/event-stream") || value.contains("*/*"))
}

pub(super) fn invalid(status: StatusCode, message: &str) -> Stop {
    Stop::protocol(status, RpcError::INVALID_REQUEST, message)
}
