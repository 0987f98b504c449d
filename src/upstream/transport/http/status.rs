//! What a server's HTTP status means.

use std::sync::LazyLock;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use regex::bytes::Regex;

use crate::mcp::echoed_id;
use crate::net::challenge::BearerChallenge;
use crate::upstream::outcome::{AccessDenial, Failure, FailureKind};

const REFUSAL_BODY_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REFUSAL_BODY_BYTES: usize = 256 << 10;

/// The failure for a status with which a server refuses a request before any handler sees it.
pub(super) fn refusal(status: StatusCode, headers: &HeaderMap) -> Option<Failure> {
    let kind = match status.as_u16() {
        401 | 403 | 405 | 413 => FailureKind::Rejected,
        429 => FailureKind::RateLimited(retry_after(headers)),
        _ => return None,
    };
    let denial = match status {
        StatusCode::UNAUTHORIZED => Some(AccessDenial::Unauthorized),
        StatusCode::FORBIDDEN => Some(AccessDenial::Forbidden),
        _ => None,
    };
    let challenge = denial.map(|_| BearerChallenge::of(headers));
    let offers_login = challenge.as_ref().is_some_and(|challenge| challenge.resource_metadata.is_some());
    let advice = if offers_login { ", and offers an OAuth login; see the upstream's `login` setting" } else { "" };
    let challenge = challenge.filter(|challenge| challenge.error.as_deref() == Some("insufficient_scope"));
    let missing_scopes = challenge.map(|challenge| challenge.scope.unwrap_or_default().into());
    Some(Failure { denial, missing_scopes, ..Failure::new(kind, format!("the server answered {status}{advice}")) })
}

/// Notes in a [`refusal`] whether its body may come from the request's handler: it has a result under the request's id
/// or, for a 401, any response under that id. The text is searched whatever its type, so that a malformed response counts
/// too. Without a `request_id`, any id counts.
pub(super) async fn read_refusal(failure: Failure, response: Response<Incoming>, request_id: Option<u64>) -> Failure {
    static ID: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""id"\s*:\s*"?\s*(\d+(?:\.\d+)?(?:[eE]\+?\d+)?)"#).expect("a valid regex"));
    let reading = Limited::new(response.into_body(), MAX_REFUSAL_BODY_BYTES).collect();
    let Ok(Ok(body)) = tokio::time::timeout(REFUSAL_BODY_TIMEOUT, reading).await else {
        return Failure { may_have_run: true, ..failure };
    };
    let body = body.to_bytes();
    let is_own = |id: &[u8]| request_id.is_none_or(|own| echoed_id::from_text(id) == Some(own));
    let has_own_id = ID.captures_iter(&body).any(|found| is_own(&found[1]));
    let has_result = memchr::memmem::find(&body, br#""result""#).is_some();
    Failure { may_have_run: has_own_id && (has_result || failure.is_unauthorized()), ..failure }
}

/// The failure for a status that came without a JSON-RPC response.
pub(super) fn missing_response(status: StatusCode) -> Failure {
    let kind = match status.as_u16() {
        502 | 503 => FailureKind::Unreachable,
        500.. => FailureKind::ServerError,
        _ => FailureKind::Unusable,
    };
    let note = if status.is_redirection() { "; redirects are not followed, so give the final URL" } else { "" };
    Failure::new(kind, format!("the server answered {status} without a JSON-RPC response{note}"))
}

/// A server that has lost a session answers 404, or 400 if it follows the SDKs' examples.
pub(super) fn may_mean_lost_session(status: StatusCode) -> bool {
    status == StatusCode::NOT_FOUND || status == StatusCode::BAD_REQUEST
}

pub(super) fn session_lost() -> Failure {
    Failure::new(FailureKind::SessionLost, "the server does not know the session")
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse::<u32>() {
        return Some(Duration::from_secs(seconds.into()));
    }
    let date = chrono::DateTime::parse_from_rfc2822(text).ok()?;
    (date.to_utc() - chrono::Utc::now()).to_std().ok()
}
