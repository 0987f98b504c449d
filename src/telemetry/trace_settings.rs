//! The standard `OTEL_*` variables, read as the OpenTelemetry specification says: an empty one is unset, case does not
//! matter in a name, and a value that is not supported is ignored with a warning.
//!
//! The SDK itself reads the endpoint, the headers, the resource and the sizes of batches.

use std::path::PathBuf;
use std::time::Duration;

use opentelemetry::propagation::{TextMapCompositePropagator, TextMapPropagator};
use opentelemetry_otlp::{Compression, Protocol};
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use opentelemetry_sdk::trace::Sampler;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Stands in for a timeout of 0, which means no limit.
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) struct TraceSettings {
    pub protocol: Protocol,
    pub compression: Option<Compression>,
    pub timeout: Duration,
    pub sampler: Sampler,
    pub propagator: TextMapCompositePropagator,
    pub has_service_name: bool,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl TraceSettings {
    /// `None` unless the variables turn the export on.
    pub(super) fn from_env() -> Option<Self> {
        let is_disabled = setting("OTEL_SDK_DISABLED", "true or false", |value| value.parse().ok());
        if is_disabled == Some(true) || !is_export_wanted() {
            return None;
        }
        let protocol = exporter_setting("PROTOCOL", "http/protobuf or http/json", |value| match value {
            "http/protobuf" => Some(Protocol::HttpBinary),
            "http/json" => Some(Protocol::HttpJson),
            _ => None,
        });
        let compression = exporter_setting("COMPRESSION", "gzip or none", |value| match value {
            "gzip" => Some(Some(Compression::Gzip)),
            "none" => Some(None),
            _ => None,
        });
        let timeout = exporter_setting("TIMEOUT", "a number of milliseconds", |value| match value.parse().ok()? {
            0 => Some(MAX_TIMEOUT),
            millis => Some(Duration::from_millis(millis).min(MAX_TIMEOUT)),
        });
        // The SDK reads this itself, and would take 0 for a queue that holds nothing.
        if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_some_and(|size| size.trim() == "0") {
            tracing::warn!("OTEL_BSP_MAX_QUEUE_SIZE is 0, so no span will be exported");
        }
        let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
        let mut attribute_names = attributes.split(',').filter_map(|pair| Some(pair.split_once('=')?.0.trim()));
        Some(Self {
            protocol: protocol.unwrap_or(Protocol::HttpBinary),
            compression: compression.flatten(),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            sampler: sampler(),
            propagator: propagator(),
            has_service_name: variable("OTEL_SERVICE_NAME").is_some()
                || attribute_names.any(|name| name == "service.name"),
            ca_file: exporter_variable("CERTIFICATE").map(PathBuf::from),
            cert_file: exporter_variable("CLIENT_CERTIFICATE").map(PathBuf::from),
            key_file: exporter_variable("CLIENT_KEY").map(PathBuf::from),
        })
    }
}

fn is_export_wanted() -> bool {
    let exporters = list_setting("OTEL_TRACES_EXPORTER", &["otlp", "none"]);
    if exporters.is_empty() { exporter_variable("ENDPOINT").is_some() } else { exporters.contains(&"otlp") }
}

/// The specification's default also has `baggage`. Here it must be asked for, because that header can hold anything about
/// a user, and the upstream is a third party.
fn propagator() -> TextMapCompositePropagator {
    let names = list_setting("OTEL_PROPAGATORS", &["tracecontext", "baggage", "none"]);
    let mut propagators: Vec<Box<dyn TextMapPropagator + Send + Sync>> = Vec::new();
    if names.is_empty() || names.contains(&"tracecontext") {
        propagators.push(Box::new(TraceContextPropagator::new()));
    }
    if names.contains(&"baggage") {
        propagators.push(Box::new(BaggagePropagator::new()));
    }
    TextMapCompositePropagator::new(propagators)
}

fn sampler() -> Sampler {
    let ratio = || {
        let parse = |value: &str| value.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        setting("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", parse).unwrap_or(1.0)
    };
    let plain = |name: &str| match name {
        "always_on" => Some(Sampler::AlwaysOn),
        "always_off" => Some(Sampler::AlwaysOff),
        "traceidratio" => Some(Sampler::TraceIdRatioBased(ratio())),
        _ => None,
    };
    let parent_based = |root: Sampler| Sampler::ParentBased(Box::new(root));
    let supported = "always_on, always_off or traceidratio, each also after parentbased_";
    let chosen = setting("OTEL_TRACES_SAMPLER", supported, |name| match name.strip_prefix("parentbased_") {
        Some(root) => plain(root).map(parent_based),
        None => plain(name),
    });
    chosen.unwrap_or_else(|| parent_based(Sampler::AlwaysOn))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The variable for traces, and then the one for all signals.
fn exporter_names(suffix: &str) -> [String; 2] {
    [format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"), format!("OTEL_EXPORTER_OTLP_{suffix}")]
}

fn exporter_variable(suffix: &str) -> Option<String> {
    exporter_names(suffix).iter().find_map(|name| variable(name))
}

fn exporter_setting<T>(suffix: &str, supported: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    exporter_names(suffix).iter().find_map(|name| setting(name, supported, &parse))
}

/// `parse` gets the value in lower case.
fn setting<T>(name: &str, supported: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let value = variable(name)?;
    let parsed = parse(&value.trim().to_ascii_lowercase());
    if parsed.is_none() {
        warn_ignored(name, &value, supported);
    }
    parsed
}

/// The supported items of a list that is separated by commas.
fn list_setting(name: &str, supported: &[&'static str]) -> Vec<&'static str> {
    let list = variable(name).unwrap_or_default();
    let mut found = Vec::new();
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        match supported.iter().find(|known| known.eq_ignore_ascii_case(item)) {
            Some(known) => found.push(*known),
            None => warn_ignored(name, item, &supported.join(", ")),
        }
    }
    found
}

fn warn_ignored(name: &str, value: &str, supported: &str) {
    tracing::warn!(value, supported, "{name} has a value that is not supported, which is ignored");
}
