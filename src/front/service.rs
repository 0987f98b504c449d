//! Where a request to an endpoint comes in. It is admitted, read, and handed to the front for its revision.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::ALLOW;
use http::{Method as Verb, Request, Response, StatusCode};
use hyper::body::Incoming;

use super::handshake::{self, Sessions};
use super::http::{Answer, Body, Certificate, HttpError, HttpRequest, RefusedBodies, admit, read_message};
use super::{stateless, trace};
use crate::caller::Caller;
use crate::gateway::{AuditRecord, Gateway, Load, Operation, Route};
use crate::mcp::{self, ClientMessage, Method, Revision, RpcError, headers};
use crate::net::forwarded::client_address;
use crate::text::quoted;

/// The work that answers one request. It is boxed, so that a stream that lasts for hours does not hold the memory of a call.
type Handler<'a> = BoxFuture<'a, Result<Answer, HttpError>>;

pub(crate) struct Front {
    pub gateway: Arc<Gateway>,
    sessions: Arc<Sessions>,
    refused_bodies: RefusedBodies,
}

impl Front {
    pub(crate) fn start(gateway: Arc<Gateway>) -> Arc<Self> {
        let sessions = handshake::start_sessions(gateway.clone());
        Arc::new(Self { gateway, sessions, refused_bodies: RefusedBodies::default() })
    }

    /// The future gives `None` after a panic.
    ///
    /// Each request has a task of its own, so that it is finished and recorded even if its client hangs up. Under load
    /// that also costs less CPU than running in the connection's task, because reads, checks and writes each come in runs.
    pub(crate) fn serve(
        self: &Arc<Self>,
        route: Route,
        request: Request<Incoming>,
        certificate: Option<Certificate>,
    ) -> impl Future<Output = Option<Response<Body>>> + use<> {
        let (head, body) = request.into_parts();
        let address = client_address(&head, &route.snapshot.trusted_proxies);
        let (mut request, response) = HttpRequest::new(self.gateway.clone(), route, head.headers, certificate);
        let front = self.clone();
        self.gateway.tasks.spawn(Box::pin(async move {
            let mut record = AuditRecord::start();
            record.address = address;
            let answer = front.handle(&mut request, head.method, body, &mut record).await;
            request.finish(answer, &record);
        }));
        response.wait()
    }

    async fn handle(
        &self,
        request: &mut HttpRequest,
        verb: Verb,
        body: Incoming,
        record: &mut AuditRecord,
    ) -> Result<Answer, HttpError> {
        if verb != Verb::POST {
            record.method = Some(verb.to_string());
        }
        let caller = match admit(request, &verb, record).await {
            Ok(caller) => caller,
            Err(error) => return Err(Box::pin(self.refused_bodies.refuse(request, error, body, record)).await),
        };
        let handler: Handler = match verb {
            Verb::POST => match read_message(request, body, record).await {
                Err(error) => Box::pin(stateless::correct_advice(request, &caller, error).map(Err)),
                Ok(message) => self.message_handler(request, &caller, message, record)?,
            },
            Verb::GET => {
                request.keep_only_session_headers();
                Box::pin(handshake::notification_stream(request, &self.sessions, &caller, record))
            }
            Verb::DELETE => Box::pin(handshake::end_session(request, &self.sessions, &caller, record)),
            _ => {
                request.responder.set_header(ALLOW, "GET, POST, DELETE");
                let message = "MCP uses POST, GET and DELETE.";
                return Err(HttpError::invalid_request(StatusCode::METHOD_NOT_ALLOWED, message));
            }
        };
        handler.await
    }

    fn message_handler<'a>(
        &'a self,
        request: &'a mut HttpRequest,
        caller: &'a Arc<Caller>,
        message: ClientMessage,
        record: &'a mut AuditRecord,
    ) -> Result<Handler<'a>, HttpError> {
        match message {
            ClientMessage::Request(message) => self.request_handler(request, caller.clone(), message, record),
            ClientMessage::Notification { method, params } => Ok(Box::pin(async move {
                handshake::notification(request, &self.sessions, caller, &method, &params, record).await
            })),
            ClientMessage::Response { id, reply } => {
                Ok(Box::pin(
                    async move { handshake::response(request, &self.sessions, caller, &id, reply, record).await },
                ))
            }
        }
    }

    fn request_handler<'a>(
        &'a self,
        request: &'a mut HttpRequest,
        caller: Arc<Caller>,
        message: mcp::Request,
        record: &'a mut AuditRecord,
    ) -> Result<Handler<'a>, HttpError> {
        let load = request.responder.load();
        if load.overflow > 0 {
            request.responder.resize_permit(Load { bytes: load.bytes, ..Load::CALL })?;
        }
        let revision = request.envelope.revision.unwrap_or(Revision::LAST_HANDSHAKE);
        headers::check_mirrors(request.headers(), &message, revision)?;
        let Some(method) = request.envelope.method.filter(|method| method.exists_in(revision)) else {
            let status = if revision.is_stateless() { StatusCode::NOT_FOUND } else { StatusCode::OK };
            let text = format!("The method {} is not available.", quoted(&message.method));
            return Err(HttpError::new(status, RpcError::new(RpcError::METHOD_NOT_FOUND, text)));
        };
        record.span = trace::start_span(request, &message, method, revision, record);

        let mut operation = Operation::new(caller, method, message.params);
        operation.param_copies = headers::ParamCopies::new(request.headers(), revision);
        if method == Method::Listen {
            request.keep_only_session_headers();
            Ok(Box::pin(stateless::listen(request, Box::new(operation), record)))
        } else if revision.is_stateless() {
            Ok(Box::pin(stateless::serve(request, operation, record)))
        } else {
            Ok(Box::pin(handshake::serve(request, &self.sessions, revision, operation, record)))
        }
    }
}
