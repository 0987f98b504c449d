//! OpenTelemetry spans by the MCP semantic conventions, exported over OTLP/HTTP.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use opentelemetry::propagation::{TextMapCompositePropagator, TextMapPropagator};
use opentelemetry::trace::{Link, SpanBuilder, SpanKind, Status, TraceContextExt, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HttpError;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::trace_settings::TraceSettings;
use crate::net::http_client::HttpClient;
use crate::net::tls;
use crate::text::causes;

/// The names of the entries that a propagator may use, both in `_meta` and as HTTP headers.
const CONTEXT_KEYS: [&str; 3] = ["traceparent", "tracestate", "baggage"];
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    propagator: Arc<TextMapCompositePropagator>,
}

/// What is known of a request when its span starts.
pub(crate) struct SpanStart {
    pub method: &'static str,
    /// The tool or the prompt, as the caller named it.
    pub target: Option<String>,
    pub attributes: Vec<(&'static str, String)>,
    pub time: SystemTime,
}

#[derive(Clone)]
pub(crate) struct TraceSpan {
    context: Context,
    request: Arc<TracedRequest>,
}

/// What the spans of one request share.
struct TracedRequest {
    tracer: SdkTracer,
    propagator: Arc<TextMapCompositePropagator>,
    method: &'static str,
    target: Option<String>,
    attributes: Vec<KeyValue>,
}

impl Traces {
    /// `None` unless the standard variables turn the export on.
    pub(crate) fn from_env() -> Result<Option<Self>, String> {
        let Some(settings) = TraceSettings::from_env() else { return Ok(None) };
        let identity = settings.cert_file.as_deref().zip(settings.key_file.as_deref());
        let client = HttpClient::tcp(Some(tls::client(settings.ca_file.as_deref(), identity)?));
        let otlp_client = OtlpClient { client, runtime: tokio::runtime::Handle::current(), timeout: settings.timeout };
        let mut exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(otlp_client)
            .with_protocol(settings.protocol)
            .with_timeout(settings.timeout);
        if let Some(compression) = settings.compression {
            exporter = exporter.with_compression(compression);
        }
        let exporter = match exporter.build() {
            Ok(exporter) => exporter,
            Err(error) => {
                tracing::warn!(%error, "no traces will be exported");
                return Ok(None);
            }
        };
        let mut resource = Resource::builder();
        if !settings.has_service_name {
            resource = resource.with_service_name("toolgate");
        }
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_sampler(settings.sampler)
            .with_batch_exporter(exporter)
            .build();
        Ok(Some(Self { tracer: provider.tracer("toolgate"), provider, propagator: Arc::new(settings.propagator) }))
    }

    /// Starts the server span of a request. `meta` and `header` look up an entry of the client's trace context.
    ///
    /// The parent is in `_meta`, where MCP puts it, or else in the headers. If both have one, the headers' becomes a link.
    pub(crate) fn serve(
        &self,
        start: SpanStart,
        meta: impl Fn(&str) -> Option<String>,
        header: impl Fn(&str) -> Option<String>,
    ) -> TraceSpan {
        let from_headers = self.extract(&Context::new(), header);
        let parent = self.extract(&from_headers, meta);
        let transport_span = from_headers.span().span_context().clone();
        let is_linked = transport_span.is_valid() && transport_span.span_id() != parent.span().span_context().span_id();
        let links = Vec::from_iter(is_linked.then(|| Link::with_context(transport_span)));
        let request = Arc::new(TracedRequest {
            tracer: self.tracer.clone(),
            propagator: self.propagator.clone(),
            method: start.method,
            target: start.target,
            attributes: start.attributes.into_iter().map(|(key, value)| KeyValue::new(key, value)).collect(),
        });
        let builder = request.span(SpanKind::Server).with_start_time(start.time).with_links(links);
        TraceSpan::start(request, builder, &parent)
    }

    /// What `entry` has replaces what `base` has.
    fn extract(&self, base: &Context, entry: impl Fn(&str) -> Option<String>) -> Context {
        let carrier: HashMap<_, _> =
            CONTEXT_KEYS.into_iter().filter_map(|key| Some((key.to_owned(), entry(key)?))).collect();
        self.propagator.extract_with_context(base, &carrier)
    }

    pub(crate) async fn flush(&self) {
        let provider = self.provider.clone();
        let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}

impl TracedRequest {
    fn span(&self, kind: SpanKind) -> SpanBuilder {
        SpanBuilder::from_name(self.method).with_kind(kind).with_attributes(self.attributes.clone())
    }
}

impl TraceSpan {
    fn start(request: Arc<TracedRequest>, builder: SpanBuilder, parent: &Context) -> Self {
        Self { context: parent.with_span(builder.start_with_context(&request.tracer, parent)), request }
    }

    /// Starts the client span of a request to the upstream. Also returns that span's trace context, whose
    /// entries the caller puts in `_meta` and in the headers. Their names are valid lower-case header names.
    pub(crate) fn forward(&self) -> (Self, Vec<(&'static str, String)>) {
        let span = Self::start(self.request.clone(), self.request.span(SpanKind::Client), &self.context);
        let mut carrier = HashMap::new();
        self.request.propagator.inject_context(&span.context, &mut carrier);
        let entries = CONTEXT_KEYS.into_iter().filter_map(|key| Some((key, carrier.remove(key)?)));
        (span, entries.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub(crate) fn trace_id(&self) -> String {
        self.context.span().span_context().trace_id().to_string()
    }

    pub(crate) fn set(&self, key: &'static str, value: &str) {
        self.context.span().set_attribute(KeyValue::new(key, value.to_owned()));
    }

    /// Span names must be few, so a name gets its target only if that exists: the server lists it, or has served it.
    pub(crate) fn end(&self, error: Option<&str>, is_target_listed: bool) {
        if let Some(target) = self.request.target.as_ref().filter(|_| is_target_listed || error.is_none()) {
            self.context.span().update_name(format!("{} {target}", self.request.method));
        }
        if let Some(error) = error {
            self.set("error.type", error);
            self.context.span().set_status(Status::error(""));
        }
        self.context.span().end();
    }
}

/// Lets the exporter's thread send through the gateway's HTTP client and runtime.
struct OtlpClient {
    client: HttpClient,
    runtime: tokio::runtime::Handle,
    timeout: Duration,
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for OtlpClient {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let timeout = self.timeout;
        let exchange = async move {
            let (head, body) = client.send(request.map(Full::new)).await?.into_parts();
            if !head.status.is_success() {
                tracing::warn!(status = head.status.as_u16(), "the collector refused traces");
            }
            Ok(http::Response::from_parts(head, Limited::new(body, 1 << 20).collect().await?.to_bytes()))
        };
        let response: Result<_, HttpError> =
            self.runtime.spawn(async move { tokio::time::timeout(timeout, exchange).await? }).await?;
        if let Err(error) = &response {
            tracing::warn!(cause = causes(&**error), "traces cannot be exported");
        }
        response
    }
}

impl std::fmt::Debug for OtlpClient {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("OtlpClient")
    }
}
