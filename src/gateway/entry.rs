//! Where an HTTP request comes in: its caller is authenticated, and it is admitted or not.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use http::header::{ACCEPT, ALLOW, ORIGIN};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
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
use crate::config::gateway::OnFailure;
use crate::crypto::random;
use crate::mcp::headers;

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
        trail.request_id = random::unique_hex();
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
        // Boxed, because spawning would copy it several times over.
        self.requests.spawn(Box::pin(async move { visit.conclude(visit.enter(head.method, body).await) }));
        response
    }
}

impl Visit {
    async fn enter(&self, verb: Method, body: Incoming) -> Outcome {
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
                return Err(Stop::invalid_request(StatusCode::METHOD_NOT_ALLOWED, "MCP uses POST, GET and DELETE."));
            }
        }
        let message = self.read_message(body, permit).await?;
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
                Rejection::Overloaded => Code::Overloaded
                    .because("Too many requests are waiting for the identity provider.")
                    .status(StatusCode::SERVICE_UNAVAILABLE),
                Rejection::Unverifiable(cause) => {
                    tracing::warn!(request_id, upstream, cause, "a credential cannot be checked");
                    let message = "The identity provider cannot be reached, so the token cannot be checked.";
                    Code::UpstreamUnavailable.because(message).status(StatusCode::SERVICE_UNAVAILABLE)
                }
            }
        })
    }
}

fn accepts_events(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    !headers.contains_key(ACCEPT) || accepted.any(|value| value.contains("text/event-stream") || value.contains("*/*"))
}
