//! The public port's paths, and CORS.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, FutureExt};
use http::header::{CONTENT_TYPE, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tower::{Layer, ServiceExt};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::console::Console;
use crate::front::{Body, Certificate, Front, METADATA_PATH, resource_metadata};
use crate::gateway::{Route, Snapshot};
use crate::mcp::headers::SESSION_ID;

pub(crate) fn route(
    front: &Arc<Front>,
    console: &Arc<Console>,
    request: Request<Incoming>,
    certificate: Option<Certificate>,
) -> impl Future<Output = Result<Response<Body>, Infallible>> + use<> {
    // The console's routes get no CORS, whatever `allowed_origins` says.
    if let Some(target) = console.target(request.uri().path()) {
        let response = console.clone().serve(target, request);
        return Either::Right(response.map(|response| Ok(response.map(|body| Body::of([body])))).boxed());
    }
    if !request.headers().contains_key(ORIGIN) {
        return Either::Left(respond(front, request, certificate));
    }
    let cors = cors(front.gateway.snapshot());
    let front = front.clone();
    let service = tower::service_fn(move |request| respond(&front, request, certificate.clone()));
    Either::Right(cors.layer(service).oneshot(request).boxed())
}

fn respond(
    front: &Arc<Front>,
    request: Request<Incoming>,
    certificate: Option<Certificate>,
) -> impl Future<Output = Result<Response<Body>, Infallible>> + use<> {
    let snapshot = front.gateway.snapshot();
    let last_segment = request.uri().path().trim_end_matches('/').rsplit_once('/');
    let (prefix, name) =
        last_segment.and_then(|(folder, name)| Some((folder.strip_suffix("/mcp")?, name))).unwrap_or_default();
    // A proxy in front may or may not take off the path that `public_url` has.
    let is_ours = |prefix: &str| prefix.is_empty() || prefix == snapshot.public_path();
    if let Some(endpoint) = snapshot.endpoint(name).filter(|_| is_ours(prefix)).cloned() {
        let failed = || plain(StatusCode::INTERNAL_SERVER_ERROR, "text/plain", "The gateway failed.\n");
        let response = front.serve(Route { snapshot, endpoint }, request, certificate);
        return Either::Left(response.map(move |response| Ok(response.unwrap_or_else(failed))));
    }
    let asks_for_metadata = prefix.strip_prefix(METADATA_PATH).is_some_and(is_ours);
    let response = match asks_for_metadata.then(|| resource_metadata(&snapshot, name)).flatten() {
        Some(metadata) => plain(StatusCode::OK, "application/json", metadata.to_string()),
        None => plain(StatusCode::NOT_FOUND, "text/plain", "Each upstream and endpoint is served at /mcp/NAME.\n"),
    };
    Either::Right(std::future::ready(Ok(response)))
}

/// Metadata is open to every origin. Credentials are never sent by the browser itself.
fn cors(snapshot: Arc<Snapshot>) -> CorsLayer {
    let allowed = move |origin: &HeaderValue, head: &http::request::Parts| {
        head.uri.path().starts_with(METADATA_PATH) || snapshot.allows_origin(origin.as_bytes())
    };
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(allowed))
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([SESSION_ID, WWW_AUTHENTICATE, RETRY_AFTER])
        .max_age(Duration::from_secs(600))
}

/// A response that is no MCP message.
pub(crate) fn plain(status: StatusCode, media_type: &'static str, body: impl Into<bytes::Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::of([body.into()]));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
