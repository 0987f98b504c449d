//! Hands each message to the code for its method. Nothing is forwarded that is not named here.

use std::sync::Arc;
use std::time::SystemTime;

use http::StatusCode;

use super::context::Context;
use super::refusal::{Outcome, Stop};
use super::visit::Visit;
use crate::caller::Caller;
use crate::json::Object;
use crate::mcp::{ClientMessage, Method, Reply, Request, Revision, RpcError, headers};
use crate::text::{clip, quoted};

impl Visit {
    pub(super) async fn dispatch(&self, caller: Arc<Caller>, message: ClientMessage) -> Outcome {
        match message {
            ClientMessage::Request(request) => self.request(caller, request).await,
            ClientMessage::Notification { method, params } => {
                Box::pin(self.notification(caller, &method, &params)).await
            }
            ClientMessage::Response { id, reply } => Box::pin(self.response(caller, id.as_str(), reply)).await,
        }
    }

    async fn request(&self, caller: Arc<Caller>, request: Request) -> Outcome {
        let revision = self.trail.lock().revision.unwrap_or(Revision::LAST_HANDSHAKE);
        headers::check_mirrors(&self.headers, &request, revision)?;
        let Some(method) = Method::parse(&request.method).filter(|method| method.exists_in(revision)) else {
            let status = if revision.is_stateless() { StatusCode::NOT_FOUND } else { StatusCode::OK };
            let message = format!("The method {} is not available.", quoted(&request.method));
            return Err(Stop::protocol(status, RpcError::METHOD_NOT_FOUND, message));
        };
        self.start_span(method, &request, revision);
        let context = Context::new(self, caller, method, revision, &request).await?;
        match method {
            Method::CallTool => Box::pin(context.call_tool(request)).await,
            Method::Listen => Box::pin(context.listen(request.params)).await,
            _ => Box::pin(context.other(request.params)).await,
        }
    }

    /// A notification that the gateway does not know is dropped, as a server would drop it.
    async fn notification(&self, caller: Arc<Caller>, method: &str, params: &Object) -> Outcome {
        let revision = headers::revision(&self.headers, None)?;
        if !revision.is_stateless() {
            let session = self.session(&caller, revision).await?;
            match method {
                "notifications/cancelled" => params.get("requestId").into_iter().for_each(|id| session.cancel(id)),
                "notifications/roots/list_changed" if session.terms.capabilities.contains_key("roots") => {
                    self.endpoint.upstream.notify(&self.peer(caller, &session), method).await;
                }
                _ => {}
            }
        }
        self.accept(StatusCode::ACCEPTED)
    }

    async fn response(&self, caller: Arc<Caller>, id: Option<&str>, reply: Reply) -> Outcome {
        let session = self.session(&caller, headers::revision(&self.headers, None)?).await?;
        match id.and_then(|id| session.take_question(id)) {
            Some(answer) => answer(Some(reply)),
            None => return Err(Stop::invalid_request(StatusCode::BAD_REQUEST, "No open request has this id.")),
        }
        self.accept(StatusCode::ACCEPTED)
    }

    pub(super) fn accept(&self, status: StatusCode) -> Outcome {
        self.trail.lock().accepted = Some(status);
        Ok(Reply::empty())
    }

    fn start_span(&self, method: Method, request: &Request, revision: Revision) {
        let Some(traces) = &self.gateway.traces else { return };
        let id = request.id.as_str().map_or(request.id.to_string(), str::to_owned);
        let mut name = method.as_str().to_owned();
        let mut attributes = vec![
            ("mcp.method.name", name.clone()),
            ("mcp.protocol.version", revision.as_str().to_owned()),
            ("jsonrpc.request.id", clip(&id, 100).into_owned()),
            ("toolgate.upstream", self.endpoint.name.to_string()),
        ];
        let target = clip(request.name().unwrap_or_default(), 200).into_owned();
        if matches!(method, Method::CallTool | Method::GetPrompt) {
            name = format!("{name} {target}");
        }
        match method {
            Method::CallTool => {
                attributes.extend([("gen_ai.tool.name", target), ("gen_ai.operation.name", "execute_tool".to_owned())]);
            }
            Method::GetPrompt => attributes.push(("gen_ai.prompt.name", target)),
            _ if !target.is_empty() => attributes.push(("mcp.resource.uri", target)),
            _ => {}
        }
        let started = SystemTime::now() - self.started.elapsed();
        // The parent is in `_meta`, where MCP puts it, or else in the HTTP headers.
        let in_meta = request.params.get("_meta").filter(|meta| meta.get("traceparent").is_some());
        let parent = |key: &str| match in_meta {
            Some(meta) => meta.get(key)?.as_str().map(str::to_owned),
            None => self.headers.get(key)?.to_str().ok().map(str::to_owned),
        };
        self.span.get_or_init(|| traces.serve(name, attributes, started, parent));
    }
}

impl Context<'_> {
    async fn other(&self, params: Object) -> Outcome {
        match self.method {
            Method::Initialize => self.initialize().await,
            Method::Discover => self.discover().await,
            Method::Ping => Ok(Reply::empty()),
            Method::SetLogLevel => self.set_log_level(&params).await,
            Method::ListTools => self.list_tools(&params).await,
            Method::ListResources => self.list(&params, "resources", "uri").await,
            Method::ListTemplates => self.list(&params, "resourceTemplates", "uriTemplate").await,
            Method::ListPrompts => self.list(&params, "prompts", "name").await,
            Method::ReadResource => self.read_resource(params).await,
            Method::Subscribe => self.subscribe(params).await,
            Method::Unsubscribe => self.unsubscribe(params).await,
            Method::GetPrompt => self.get_prompt(params).await,
            Method::Complete => self.complete(params).await,
            Method::CallTool | Method::Listen => unreachable!("they are boxed apart, which keeps a stream small"),
        }
    }
}
