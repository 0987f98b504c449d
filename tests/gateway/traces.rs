//! The standard `OTEL_*` variables, the names of spans and the trace context.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

/// An OTLP receiver that takes any encoding.
struct Collector {
    url: String,
    exports: Arc<Mutex<Vec<(http::HeaderMap, Bytes)>>>,
    _task: AbortOnDropHandle<()>,
}

impl Collector {
    async fn start() -> Self {
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let exports = Arc::<Mutex<Vec<_>>>::default();
        let received = exports.clone();
        let service = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let received = received.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                received.lock().push((head.headers, body));
                hyper::Result::Ok(http::Response::new(Empty::<Bytes>::new()))
            }
        });
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let server = hyper::server::conn::http1::Builder::new();
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        Self { url, exports, _task: AbortOnDropHandle::new(task) }
    }

    fn setup(&self, mock: &Mock) -> Setup {
        Setup::new(mock).env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)
    }

    fn json_setup(&self, mock: &Mock) -> Setup {
        self.setup(mock).env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    }

    fn spans(&self) -> Vec<Value> {
        let batches = Vec::from_iter(self.exports.lock().iter().map(|it| serde_json::from_slice::<Value>(&it.1)));
        let spans = |batch: Value| batch["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone();
        batches.into_iter().flat_map(|batch| spans(batch.unwrap())).collect()
    }
}

async fn after_one_call(setup: Setup) -> Gateway {
    let mut gateway = setup.start().await;
    gateway.alice().call("read", json!({})).await.is("ok");
    gateway.stop().await;
    gateway
}

#[tokio::test]
async fn names_have_no_case_and_a_value_that_is_not_supported_is_a_warning() {
    const PROTOBUF: Option<&str> = Some("application/x-protobuf");
    for (name, value, media_type, warns) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "", PROTOBUF, false),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", PROTOBUF, true),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "HTTP/JSON", Some("application/json"), false),
        ("OTEL_TRACES_EXPORTER", "OTLP", PROTOBUF, false),
        ("OTEL_TRACES_EXPORTER", "otlp, console", PROTOBUF, true),
        ("OTEL_TRACES_EXPORTER", "None", None, false),
        ("OTEL_SDK_DISABLED", "TRUE", None, false),
        ("OTEL_SDK_DISABLED", "1", PROTOBUF, true),
        ("OTEL_TRACES_SAMPLER", "ALWAYS_OFF", None, false),
        ("OTEL_TRACES_SAMPLER", "xray", PROTOBUF, true),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd", PROTOBUF, true),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "soon", PROTOBUF, true),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0", PROTOBUF, false),
        ("OTEL_PROPAGATORS", "b3", PROTOBUF, true),
    ] {
        let (mock, collector) = (Mock::start().await, Collector::start().await);
        let gateway = after_one_call(collector.setup(&mock).env(name, value)).await;
        let exports = collector.exports.lock();
        let sent = exports.first().map(|(headers, _)| headers["content-type"].to_str().unwrap());
        assert_eq!((sent, gateway.log().contains(name)), (media_type, warns), "{name}={value}");
    }
}

#[tokio::test]
async fn an_export_is_compressed_on_request() {
    let (mock, collector) = (Mock::start().await, Collector::start().await);
    let gateway = after_one_call(collector.setup(&mock).env("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP")).await;
    let (headers, body) = collector.exports.lock().remove(0);
    assert_eq!(headers["content-encoding"], "gzip");
    let file = gateway.setup.path("export.gz");
    std::fs::write(&file, body).unwrap();
    assert_has(run(&["gzip".to_owned()], &["-dc", file.to_str().unwrap()]).await, "tools/call read");
}

#[tokio::test]
async fn an_export_may_take_as_long_as_its_timeout_allows() {
    let (mock, receiver) = (Mock::start().await, Mock::start().await);
    let _stalled = receiver.delay("POST");
    let setup = Setup::new(&mock).env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &receiver.url);
    let setup = setup.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json").env("OTEL_BSP_SCHEDULE_DELAY", "10");
    let patient = setup.clone().env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").start().await;
    patient.alice().call("read", json!({})).await.is("ok");
    let export = receiver.awaits("POST", 1).await;
    // Longer than the default.
    sleep(11_000).await;
    assert!(!export.abandoned.is_cancelled());
    drop(patient);

    let impatient = setup.env("OTEL_EXPORTER_OTLP_TIMEOUT", "50").start().await;
    impatient.alice().call("read", json!({})).await.is("ok");
    impatient.logs("traces cannot be exported").await;
}

#[tokio::test]
async fn a_name_that_a_caller_made_up_is_not_a_spans_name() {
    let (mock, collector) = (Mock::start().await, Collector::start().await);
    mock.on("prompts/get", |seen| match seen.params()["name"] == "real" {
        true => seen.result(json!({ "messages": [] })),
        false => seen.error(-32602),
    });
    let mut gateway = collector.json_setup(&mock).start().await;
    gateway.alice().call("made-up", json!({})).await;
    gateway.alice().call("read", json!({ "is_error": true })).await;
    for name in ["made-up", "real"] {
        gateway.alice().request("prompts/get", json!({ "name": name })).await;
    }
    gateway.stop().await;
    let names = std::collections::BTreeSet::from_iter(each(&collector.spans().into(), "name"));
    assert_eq!(Vec::from_iter(names), ["prompts/get", "prompts/get real", "tools/call", "tools/call read"]);
}

#[tokio::test]
async fn only_the_chosen_propagators_carry_context() {
    for (propagators, has_parent, has_baggage) in
        [("", true, false), ("TraceContext,baggage", true, true), ("baggage", false, true), ("none", false, false)]
    {
        let (mock, collector) = (Mock::start().await, Collector::start().await);
        let gateway = collector.setup(&mock).env("OTEL_PROPAGATORS", propagators).start().await;
        let alice = gateway.alice().header("traceparent", PARENT).header("baggage", "team=blue");
        alice.call("read", json!({})).await.is("ok");
        let sent = mock.last_call();
        assert_eq!(sent.header("traceparent").map(|it| it.contains(TRACE)), has_parent.then_some(true));
        assert_eq!(sent.params()["_meta"]["baggage"].as_str(), has_baggage.then_some("team=blue"));
        assert_eq!(gateway.audited(json!({ "name": "read" })).await["trace_id"] == TRACE, has_parent);
    }
}

#[tokio::test]
async fn every_tracestate_header_reaches_the_upstream() {
    let (mock, collector) = (Mock::start().await, Collector::start().await);
    let gateway = collector.setup(&mock).start().await;
    let body = gateway.alice().message("tools/call", json!({ "name": "read" })).to_string();
    let headers = [
        "POST /mcp/up HTTP/1.1".to_owned(),
        format!("host: {}", gateway.base.trim_start_matches("http://")),
        "authorization: Bearer alice\r\ncontent-type: application/json".to_owned(),
        "accept: application/json, text/event-stream".to_owned(),
        format!("mcp-protocol-version: {STATELESS}\r\nmcp-method: tools/call\r\nmcp-name: read"),
        format!("traceparent: {PARENT}\r\ntracestate: a=1\r\ntracestate: b=2"),
        format!("content-length: {}", body.len()),
    ];
    let mut stream = gateway.connect().await;
    stream.write_all(format!("{}\r\n\r\n{body}", headers.join("\r\n")).as_bytes()).await.unwrap();
    assert_eq!(mock.awaits("tools/call", 1).await.params()["_meta"]["tracestate"], "a=1,b=2");
}

#[tokio::test]
async fn the_context_in_meta_is_the_parent_and_that_in_the_headers_a_link() {
    let (mock, collector) = (Mock::start().await, Collector::start().await);
    let mut gateway = collector.json_setup(&mock).start().await;
    let alice = gateway.alice().header("traceparent", &format!("00-{}-{}-01", "1".repeat(32), "2".repeat(16)));
    alice.request("tools/call", json!({ "name": "read", "_meta": { "traceparent": PARENT } })).await.is("ok");
    gateway.stop().await;
    let server = collector.spans().into_iter().find(|span| span["kind"] == 2).unwrap();
    assert_eq!(server["traceId"], TRACE);
    assert_eq!(each(&server["links"], "spanId"), ["2".repeat(16)]);
}
