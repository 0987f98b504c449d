//! A JSON-RPC request whose caller, method and terms are known.

use std::ops::Deref;
use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::explain;
use super::refusal::Stop;
use super::session::{ClientSession, OpenCall};
use super::visit::Visit;
use crate::caller::Caller;
use crate::json::{Lookup, Object};
use crate::mcp::{Method, Request, Revision, RpcError, capabilities, meta};
use crate::policy::Facts;
use crate::upstream::{ClientProfile, Failure, FailureKind, Peer};

pub(crate) struct Context<'a> {
    visit: &'a Visit,
    pub method: Method,
    pub revision: Revision,
    pub peer: Peer,
    /// Whether the person at the client can be asked to confirm.
    pub shows_forms: bool,
    /// `None` under the stateless revision.
    pub session: Option<Arc<ClientSession>>,
    call: Option<OpenCall>,
}

impl Deref for Context<'_> {
    type Target = Visit;

    fn deref(&self) -> &Visit {
        self.visit
    }
}

impl<'a> Context<'a> {
    pub(crate) async fn new(
        visit: &'a Visit,
        caller: Arc<Caller>,
        method: Method,
        revision: Revision,
        request: &Request,
    ) -> Result<Self, Stop> {
        let upstream = &visit.endpoint.upstream;
        let features = upstream.settings.client_features();
        if revision.is_stateless() {
            let declared = request.meta(meta::CLIENT_CAPABILITIES);
            let terms = ClientProfile::new(
                revision,
                capabilities::of_client(declared, features),
                request.meta(meta::CLIENT_INFO),
            );
            let (peer, shows_forms) =
                (upstream.peer(caller, Arc::new(terms), None), capabilities::shows_forms(declared));
            return Ok(Self { visit, method, revision, peer, shows_forms, session: None, call: None });
        }
        let session = match method {
            Method::Initialize => Arc::new(ClientSession::offered(&request.params, features)?),
            _ => visit.session(&caller, revision).await?,
        };
        Ok(Self {
            visit,
            method,
            revision: session.revision,
            peer: visit.peer(caller, &session),
            shows_forms: session.shows_forms,
            call: Some(session.open_call(request.id.clone())),
            session: Some(session),
        })
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.peer.caller
    }

    pub(crate) fn facts<'f>(&'f self, name: &'f str) -> Facts<'f> {
        Facts::new(self.caller(), name)
    }

    /// Only the stateless revision takes a disconnect for a cancellation.
    pub(crate) fn cancellation(&self) -> &CancellationToken {
        self.call.as_ref().map_or(&self.responder.gone, |call| &call.cancelled)
    }

    /// The refusal for a failure after which the request may be repeated.
    pub(crate) fn failed(&self, failure: &Failure) -> Stop {
        self.log(failure);
        if failure.kind != FailureKind::GenerationMismatch {
            return explain::failure(failure).into();
        }
        let ours = self.revision.as_str();
        // To a stateless client, -32022 would say that it must not fall back to `initialize`.
        let error = if self.revision.is_stateless() {
            let message = format!("This server does not speak MCP {ours}. Use `initialize` with an earlier revision.");
            RpcError::new(RpcError::METHOD_NOT_FOUND, message)
        } else {
            let theirs = Revision::STATELESS.as_str();
            let message = format!("This server does not speak MCP {ours}. Use a client that speaks {theirs}.");
            let data = Some(json!({ "supported": [theirs], "requested": ours }).to_string().into());
            RpcError { code: RpcError::UNSUPPORTED_VERSION, message, data }
        };
        Stop::Protocol(StatusCode::BAD_REQUEST, Box::new(error))
    }

    pub(crate) fn log(&self, failure: &Failure) {
        let request_id = self.trail.lock().request_id.clone();
        let (upstream, redactor) = (&*self.endpoint.name, self.snapshot.secrets.redactor(Some(self.caller())));
        let cause = &*redactor.text(&failure.cause);
        match failure.kind {
            FailureKind::CircuitOpen(_) | FailureKind::GenerationMismatch => {
                tracing::debug!(request_id, upstream, cause, "not sent")
            }
            _ => tracing::warn!(request_id, upstream, cause, "the upstream failed a request"),
        }
    }
}

pub(crate) fn text<'p>(params: &'p Object, key: &str) -> Result<&'p str, Stop> {
    params.member(key).and_then(Value::as_str).ok_or_else(|| Stop::invalid_params(format!("`{key}` must be a string.")))
}
