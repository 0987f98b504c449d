//! Starts a request's server span, by the OpenTelemetry conventions for MCP.

use std::time::SystemTime;

use super::http::HttpRequest;
use crate::gateway::AuditRecord;
use crate::mcp::{self, Method, Revision};
use crate::telemetry::TraceSpan;
use crate::text::truncate;

/// `None` if the gateway exports no traces.
pub(super) fn start_span(
    request: &HttpRequest,
    message: &mcp::Request,
    method: Method,
    revision: Revision,
    record: &AuditRecord,
) -> Option<TraceSpan> {
    let traces = request.gateway.traces.as_ref()?;
    let redactor = request.route.snapshot.secrets.redactor(record.caller.as_deref());
    let id = message.id.as_str().map_or(message.id.to_string(), str::to_owned);
    let mut attributes = vec![
        ("mcp.method.name", method.as_str().to_owned()),
        ("mcp.protocol.version", revision.as_str().to_owned()),
        ("jsonrpc.request.id", truncate(&redactor.text(&id), 100).into_owned()),
        ("toolgate.upstream", request.route.backend().name.as_str().to_owned()),
    ];
    let target = truncate(&redactor.text(record.name.as_deref().unwrap_or_default()), 200).into_owned();
    let name =
        if method.takes_arguments() { format!("{} {target}", method.as_str()) } else { method.as_str().to_owned() };
    match method {
        Method::CallTool => {
            attributes.extend([("gen_ai.tool.name", target), ("gen_ai.operation.name", "execute_tool".to_owned())]);
        }
        Method::GetPrompt => attributes.push(("gen_ai.prompt.name", target)),
        _ if !target.is_empty() => attributes.push(("mcp.resource.uri", target)),
        _ => {}
    }

    // The parent is in `_meta`, where MCP puts it, or else in the HTTP headers.
    let meta = &message.params.meta;
    let parent = |key: &str| {
        if meta.raw("traceparent").is_some() {
            meta.text(key).map(String::from)
        } else {
            request.headers().get(key)?.to_str().ok().map(String::from)
        }
    };
    Some(traces.serve(name, attributes, SystemTime::now() - record.started.elapsed(), parent))
}
