//! OpenTelemetry spans by the MCP semantic conventions, exported over OTLP/HTTP.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanBuilder, SpanKind, Status, TraceContextExt, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HttpError;
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::net::http_client::HttpClient;
use crate::net::tls;
use crate::text::causes;

/// The names of the W3C trace context's entries, both in `_meta` and as HTTP headers.
const CONTEXT_KEYS: [&str; 2] = ["traceparent", "tracestate"];
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

pub(crate) struct TraceSpan {
    context: Context,
    tracer: SdkTracer,
    name: String,
    attributes: Vec<KeyValue>,
}

impl Traces {
    /// `None` unless the standard variables turn the export on.
    pub(crate) fn from_env() -> Result<Option<Self>, String> {
        let var = |name: &str| std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty());
        let otlp =
            |name| var(&format!("EXPORTER_OTLP_TRACES_{name}")).or_else(|| var(&format!("EXPORTER_OTLP_{name}")));
        let is_enabled = match var("TRACES_EXPORTER").as_deref() {
            None => otlp("ENDPOINT").is_some(),
            Some("otlp") => true,
            Some("none") => false,
            Some(_) => return Err("OTEL_TRACES_EXPORTER must be `otlp` or `none`".to_owned()),
        };
        if !is_enabled || var("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        if otlp("PROTOCOL").is_some_and(|protocol| !protocol.starts_with("http/")) {
            return Err("OTEL_EXPORTER_OTLP_PROTOCOL must be `http/protobuf` or `http/json`".to_owned());
        }
        let path = |name| otlp(name).map(std::path::PathBuf::from);
        let ca = path("CERTIFICATE");
        let cert = path("CLIENT_CERTIFICATE");
        let key = path("CLIENT_KEY");
        let client = HttpClient::tcp(Some(tls::client(ca.as_deref(), cert.as_deref().zip(key.as_deref()))?));
        let otlp_client = OtlpClient { client, runtime: tokio::runtime::Handle::current() };
        let exporter = SpanExporter::builder().with_http().with_http_client(otlp_client).build();
        let exporter = exporter.map_err(|error| format!("cannot export traces: {error}"))?;
        let has_service_name = var("SERVICE_NAME").is_some()
            || var("RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
        let resource =
            if has_service_name { Resource::builder() } else { Resource::builder().with_service_name("toolgate") };
        let provider =
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
        Ok(Some(Self { tracer: provider.tracer("toolgate"), provider }))
    }

    /// Starts the server span of a request. `parent` looks up the client's `traceparent` and `tracestate`.
    pub(crate) fn serve(
        &self,
        name: String,
        attributes: Vec<(&'static str, String)>,
        started: SystemTime,
        parent: impl Fn(&str) -> Option<String>,
    ) -> TraceSpan {
        let carrier: HashMap<_, _> =
            CONTEXT_KEYS.into_iter().filter_map(|key| Some((key.to_owned(), parent(key)?))).collect();
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        let attributes = attributes.into_iter().map(|(key, value)| KeyValue::new(key, value)).collect();
        TraceSpan { context, tracer: self.tracer.clone(), name, attributes }.child(SpanKind::Server, started)
    }

    pub(crate) async fn flush(&self) {
        let provider = self.provider.clone();
        let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}

impl TraceSpan {
    /// Starts the client span of a request to the upstream. Also returns that span's trace context, whose
    /// entries the caller puts in `_meta` and in the headers. Their names are valid lower-case header names.
    pub(crate) fn forward(&self) -> (Self, Vec<(&'static str, String)>) {
        let span = self.child(SpanKind::Client, SystemTime::now());
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&span.context, &mut carrier);
        let entries = CONTEXT_KEYS.into_iter().filter_map(|key| Some((key, carrier.remove(key)?)));
        (span, entries.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub(crate) fn trace_id(&self) -> String {
        self.context.span().span_context().trace_id().to_string()
    }

    pub(crate) fn set(&self, key: &'static str, value: &str) {
        self.context.span().set_attribute(KeyValue::new(key, value.to_owned()));
    }

    pub(crate) fn end(&self, error: Option<&str>) {
        if let Some(error) = error {
            self.set("error.type", error);
            self.context.span().set_status(Status::error(""));
        }
        self.context.span().end();
    }

    fn child(&self, kind: SpanKind, started: SystemTime) -> Self {
        let builder = SpanBuilder::from_name(self.name.clone()).with_kind(kind).with_start_time(started);
        let span = builder.with_attributes(self.attributes.clone()).start_with_context(&self.tracer, &self.context);
        Self {
            context: self.context.with_span(span),
            tracer: self.tracer.clone(),
            name: self.name.clone(),
            attributes: self.attributes.clone(),
        }
    }
}

/// Lets the exporter's thread send through the gateway's HTTP client and runtime.
struct OtlpClient {
    client: HttpClient,
    runtime: tokio::runtime::Handle,
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for OtlpClient {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let exchange = async move {
            let (head, body) = client.send(request.map(Full::new)).await?.into_parts();
            if !head.status.is_success() {
                tracing::warn!(status = head.status.as_u16(), "the collector refused traces");
            }
            Ok(http::Response::from_parts(head, Limited::new(body, 1 << 20).collect().await?.to_bytes()))
        };
        let response: Result<_, HttpError> =
            self.runtime.spawn(async { tokio::time::timeout(EXPORT_TIMEOUT, exchange).await? }).await?;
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
