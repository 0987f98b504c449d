//! Lets a request in or not, before its body is read: its origin, its caller, and the bounds on load.

use std::sync::Arc;

use http::header::ORIGIN;
use http::{Method as Verb, StatusCode};

use super::credential::Credential;
use super::request::HttpRequest;
use super::status::HttpError;
use crate::auth::Rejection;
use crate::caller::Caller;
use crate::gateway::{AuditRecord, Code, Load, Route};
use crate::mcp::headers::SESSION_ID;

pub(in crate::front) async fn admit(
    request: &HttpRequest,
    verb: &Verb,
    record: &mut AuditRecord,
) -> Result<Arc<Caller>, HttpError> {
    let HttpRequest { gateway, route, .. } = request;
    if !request.headers().get_all(ORIGIN).iter().all(|origin| route.snapshot.allows_origin(origin.as_bytes())) {
        return Err(HttpError::new(StatusCode::FORBIDDEN, Code::Forbidden.because("This origin may not call.")));
    }
    let caller = authenticate(route, &request.credential, &record.request_id).await?;
    record.caller = Some(caller.clone());

    let config = &route.snapshot.config;
    record.secure_room(gateway, config.audit.on_failure)?;
    gateway.check_not_blocked(&caller).map_err(|refusal| match refusal.code {
        Code::Forbidden => HttpError::new(StatusCode::FORBIDDEN, refusal),
        _ => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, refusal),
    })?;
    let admit =
        |load| gateway.admission.admit(load, config.limits, route.endpoint.name.label().clone(), caller.identity);
    let permit = match *verb {
        Verb::GET => admit(Load::STREAM)?,
        // Only a session has answers and cancellations.
        _ if request.headers().contains_key(SESSION_ID) => {
            admit(Load::CALL).or_else(|refusal| admit(Load::OVERFLOW).map_err(|_| refusal))?
        }
        _ => admit(Load::CALL)?,
    };
    request.responder.hold(permit);
    Ok(caller)
}

/// The cause of a refusal goes to the log, and not to the client.
pub(in crate::front) async fn authenticate(
    route: &Route,
    credential: &Credential,
    request_id: &str,
) -> Result<Arc<Caller>, HttpError> {
    let upstream = route.endpoint.name.as_str();
    let unauthenticated = |message| HttpError::new(StatusCode::UNAUTHORIZED, Code::Unauthenticated.because(message));
    let unavailable = |code: Code, message| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, code.because(message));
    credential.check(route).await.map_err(|rejection| match rejection {
        Rejection::NoCredential => unauthenticated("The request has no bearer token."),
        Rejection::Invalid(cause) => {
            // The cause may quote the token.
            let cause = &*route.snapshot.secrets.redactor(None).text(&cause);
            tracing::info!(request_id, upstream, cause, "a credential was refused");
            unauthenticated("The credential is not accepted.")
        }
        Rejection::Unverifiable(cause) => {
            tracing::warn!(request_id, upstream, cause, "a credential cannot be checked");
            let message = "The identity provider cannot be reached, so the token cannot be checked.";
            unavailable(Code::UpstreamUnavailable, message)
        }
        Rejection::Overloaded => unavailable(
            Code::Overloaded,
            "Too many requests are waiting for the identity provider to check their tokens.",
        ),
    })
}
