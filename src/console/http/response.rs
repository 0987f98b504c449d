//! The console's responses, and the headers that all of them have.

use askama::Template;
use bytes::Bytes;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use http::{HeaderName, HeaderValue, StatusCode};
use serde::Serialize;

use crate::console::error::{ConsoleError, Result};

pub(in crate::console) type Response = http::Response<Bytes>;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(in crate::console) fn typed(media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(in crate::console) fn html(page: &impl Template) -> Result<Response> {
    Ok(typed("text/html; charset=utf-8", page.render().map_err(ConsoleError::internal)?))
}

pub(in crate::console) fn json(body: &impl Serialize) -> Result<Response> {
    Ok(typed("application/json", serde_json::to_vec(body).map_err(ConsoleError::internal)?))
}

pub(in crate::console) fn redirect(location: &str) -> Result<Response> {
    let response = http::Response::builder().status(StatusCode::SEE_OTHER).header(LOCATION, location);
    response.body(Bytes::new()).map_err(ConsoleError::internal)
}

/// Browsers hold each redirect that follows a form to the page's policy, and a provider may redirect anywhere.
pub(in crate::console) fn let_forms_leave(response: &mut Response) {
    if let Ok(policy) = POLICY.replace("form-action 'self'", "form-action *").try_into() {
        response.headers_mut().insert(CONTENT_SECURITY_POLICY, policy);
    }
}

pub(in crate::console) fn add_security_headers(response: &mut Response) {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, a browser would send `Origin: null` with the console's own forms.
        (REFERRER_POLICY, "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
}
