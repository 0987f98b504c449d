//! A request that may be sent to an upstream. Each constructor is one kind of request, and its parameters are the
//! checks that this kind must have passed.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::approved::Approved;
use super::confirmed::Confirmed;
use crate::idempotency::Claim;
use crate::json::{Object, RawObject};
use crate::labels::Labelled;
use crate::limits::{WithinBudget, WithinRates};
use crate::mcp::headers::Headers;
use crate::mcp::{Method, meta};
use crate::policy::{Authorized, Consulted, LookupTool, Permitted, TargetKind, UpstreamAccess};
use crate::redact::Redactor;
use crate::schema::EncodedArguments;

#[must_use]
pub(crate) struct Cleared(ClearedRequest);

/// What a [`Cleared`] holds. Making one of these by hand gains nothing, since an upstream does not take it.
pub(crate) struct ClearedRequest {
    pub method: Method,
    /// Without `_meta`.
    pub params: RawObject,
    /// The members of `_meta`.
    pub meta: RawObject,
    /// The tool whose circuit breaker the request counts for.
    pub tool: Option<Arc<str>>,
    /// The W3C trace context, by key.
    pub trace_context: Vec<(&'static str, String)>,
    /// Copies of the arguments that the tool wants in headers.
    pub param_headers: Headers,
    /// Knows the secrets that were injected into the arguments.
    pub redactor: Redactor,
}

/// Everything that a tool call, a prompt or a resource read must have passed.
#[expect(dead_code, reason = "most proofs are only demanded, and hold nothing to read")]
pub(crate) struct CallProofs<'a> {
    pub authorized: &'a Authorized,
    pub within_rates: &'a WithinRates,
    pub arguments: EncodedArguments,
    pub permitted: &'a Permitted,
    pub consulted: Consulted,
    pub confirmed: &'a Confirmed,
    pub claim: &'a Claim,
    pub within_budget: WithinBudget,
    pub labelled: Labelled,
    pub approved: Approved,
}

/// The parts of a client's request that no rule is about, and that are forwarded as they came.
#[derive(Default)]
pub(crate) struct Extras {
    params: RawObject,
    meta: RawObject,
}

impl Extras {
    /// Leaves out what is meant for the gateway, what asks for tasks (which are not carried), and what the gateway
    /// writes itself.
    pub(crate) fn new(params: &RawObject, meta: &RawObject) -> Self {
        Self {
            params: params.filtered(|key| !["task", "arguments", "requestState", "inputResponses"].contains(&key)),
            meta: meta.filtered(|key| !key.starts_with("toolgate/") && key != meta::RELATED_TASK),
        }
    }

    /// Gives the server its own state back, with the answers to its questions.
    pub(crate) fn resume(&mut self, server_state: Option<&Value>, answers: &RawObject) {
        if let Some(state) = server_state {
            self.params.set("requestState", state.clone());
        }
        if !answers.is_empty() {
            self.params.set_raw("inputResponses", answers.to_bytes());
        }
    }
}

impl Cleared {
    /// `tools/call`, `prompts/get` or `resources/read`. The method and the name are those that were authorized.
    pub(crate) fn call(proofs: CallProofs, extras: Extras, param_headers: Headers, redactor: Redactor) -> Self {
        Self::for_target(proofs.authorized, proofs.arguments, extras, param_headers, redactor)
    }

    /// The `tools/call` of a lookup. The rate limits are those of the request that needs it.
    pub(crate) fn lookup(
        tool: &LookupTool,
        _: &WithinRates,
        arguments: EncodedArguments,
        param_headers: Headers,
        redactor: Redactor,
    ) -> Self {
        Self::for_target(tool.authorized(), arguments, Extras::default(), param_headers, redactor)
    }

    fn for_target(
        authorized: &Authorized,
        arguments: EncodedArguments,
        extras: Extras,
        param_headers: Headers,
        redactor: Redactor,
    ) -> Self {
        let target = authorized.target();
        let arguments = arguments.into_text();
        let (method, name_key, arguments) = match target.kind {
            TargetKind::Tool => (Method::CallTool, "name", arguments.or(Some(Bytes::from_static(b"{}")))),
            TargetKind::Prompt => (Method::GetPrompt, "name", arguments),
            TargetKind::Resource => (Method::ReadResource, "uri", None),
        };
        let mut request = ClearedRequest::new(method, extras);
        request.params.set_text(name_key, &target.name);
        if let Some(arguments) = arguments {
            request.params.set_raw("arguments", arguments);
        }
        let tool = (target.kind == TargetKind::Tool).then(|| target.name.clone());
        Self(ClearedRequest { tool, param_headers, redactor, ..request })
    }

    /// `completion/complete`, for a prompt or a resource template.
    pub(crate) fn complete(authorized: &Authorized, _: &WithinRates, extras: Extras) -> Self {
        let name = &*authorized.target().name;
        let reference = match authorized.target().kind {
            TargetKind::Resource => json!({ "type": "ref/resource", "uri": name }),
            TargetKind::Prompt | TargetKind::Tool => json!({ "type": "ref/prompt", "name": name }),
        };
        let mut request = ClearedRequest::new(Method::Complete, extras);
        request.params.set("ref", reference);
        Self(request)
    }

    pub(crate) fn subscribe(resource: &Authorized, _: &WithinRates, extras: Extras) -> Self {
        Self::about_resource(Method::Subscribe, resource, extras)
    }

    pub(crate) fn unsubscribe(resource: &Authorized, extras: Extras) -> Self {
        Self::about_resource(Method::Unsubscribe, resource, extras)
    }

    /// `subscriptions/listen`. `lists` are the names of the filters for list changes, such as `toolsListChanged`.
    pub(crate) fn listen(
        _: &UpstreamAccess,
        lists: &[&'static str],
        resources: Option<&[(Authorized, WithinRates)]>,
    ) -> Self {
        let mut filter: Object = lists.iter().map(|name| ((*name).to_owned(), true.into())).collect();
        if let Some(resources) = resources {
            let uris = resources.iter().map(|(resource, _)| Value::from(&*resource.target().name));
            filter.insert("resourceSubscriptions".to_owned(), uris.collect());
        }
        let mut request = ClearedRequest::new(Method::Listen, Extras::default());
        request.params.set("notifications", filter);
        Self(request)
    }

    pub(crate) fn set_log_level(_: &UpstreamAccess, level: &str) -> Self {
        let mut request = ClearedRequest::new(Method::SetLogLevel, Extras::default());
        request.params.set_text("level", level);
        Self(request)
    }

    pub(crate) fn add_trace_context(&mut self, entries: Vec<(&'static str, String)>) {
        for (key, value) in &entries {
            self.0.meta.set_text(key, value);
        }
        self.0.trace_context = entries;
    }

    pub(crate) fn into_request(self) -> ClearedRequest {
        self.0
    }

    fn about_resource(method: Method, resource: &Authorized, extras: Extras) -> Self {
        let mut request = ClearedRequest::new(method, extras);
        request.params.set_text("uri", &resource.target().name);
        Self(request)
    }
}

impl ClearedRequest {
    /// Whether it takes answers or the server's own state back to the server.
    pub(crate) fn continues_call(&self) -> bool {
        self.params.raw("requestState").or(self.params.raw("inputResponses")).is_some()
    }

    pub(crate) fn new(method: Method, Extras { params, meta }: Extras) -> Self {
        Self {
            method,
            params,
            meta,
            tool: None,
            trace_context: Vec::new(),
            param_headers: Headers::new(),
            redactor: Redactor::default(),
        }
    }
}
