//! What a server's HTTP status means.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};

use crate::upstream::outcome::{AccessDenial, Failure, FailureKind};

/// The failure for a status with which a server refuses a request before any handler sees it.
pub(super) fn refusal(status: StatusCode, headers: &HeaderMap) -> Option<Failure> {
    let kind = match status.as_u16() {
        401 | 403 | 405 | 413 => FailureKind::Rejected,
        429 => FailureKind::RateLimited(retry_after(headers)),
        _ => return None,
    };
    let denial = match status {
        StatusCode::UNAUTHORIZED => Some(AccessDenial::Unauthorized { may_hold_response: true }),
        StatusCode::FORBIDDEN => Some(AccessDenial::Forbidden),
        _ => None,
    };
    Some(Failure { denial, ..Failure::new(kind, format!("the server answered {status}")) })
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
