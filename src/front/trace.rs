//! Starts a request's server span, by the OpenTelemetry conventions for MCP.

use std::time::SystemTime;

use super::http::HttpRequest;
use crate::gateway::AuditRecord;
use crate::mcp::{self, Method, Revision};
use crate::telemetry::{SpanStart, TraceSpan};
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
    let endpoint = &request.route.endpoint;
    // On a merged endpoint, the upstream is added when the span ends.
    let route_key = if endpoint.merged.is_some() { "toolgate.endpoint" } else { "toolgate.upstream" };
    let mut attributes = vec![
        ("mcp.method.name", method.as_str().to_owned()),
        ("mcp.protocol.version", revision.as_str().to_owned()),
        ("jsonrpc.request.id", truncate(&redactor.text(&id), 100).into_owned()),
        (route_key, endpoint.name.as_str().to_owned()),
    ];
    let target = truncate(&redactor.text(record.name.as_deref().unwrap_or_default()), 200).into_owned();
    let named_target = method.takes_arguments().then(|| target.clone());
    match method {
        Method::CallTool => {
            attributes.extend([("gen_ai.tool.name", target), ("gen_ai.operation.name", "execute_tool".to_owned())]);
        }
        Method::GetPrompt => attributes.push(("gen_ai.prompt.name", target)),
        _ if !target.is_empty() => attributes.push(("mcp.resource.uri", target)),
        _ => {}
    }

    let time = SystemTime::now() - record.started.elapsed();
    let start = SpanStart { method: method.as_str(), target: named_target, attributes, time };
    let meta = |key: &str| message.params.meta.text(key).map(String::from);
    Some(traces.serve(start, meta, |key| joined_header(request, key)))
}

/// Several headers of one name are one list. For `traceparent` that is invalid, as the W3C's rules want it.
fn joined_header(request: &HttpRequest, name: &str) -> Option<String> {
    let values: Vec<_> = request.headers().get_all(name).iter().filter_map(|value| value.to_str().ok()).collect();
    (!values.is_empty()).then(|| values.join(","))
}
