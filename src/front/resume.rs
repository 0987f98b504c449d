//! Prepares an operation that has waited to be decided again, for its caller as they are now and under the config and
//! the policy that are in force now.

use http::StatusCode;

use super::http::{HttpError, HttpRequest, authenticate};
use crate::gateway::{AuditRecord, Code, Operation, Route};

/// Each reload during a request's wait makes it start again. This bounds how often.
const MAX_RESUMPTIONS: u32 = 8;

/// The credential that is checked is the latest that the request has been given.
pub(super) async fn refresh(
    request: &mut HttpRequest,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<(), HttpError> {
    request.resumptions += 1;
    if request.resumptions > MAX_RESUMPTIONS {
        return Err(Code::Overloaded
            .because("The gateway's config or this call's approval kept changing while the request waited.")
            .into());
    }
    let Some(route) = Route::new(request.gateway.snapshot(), request.route.endpoint.name.as_str()) else {
        return Err(Code::Forbidden.because("This endpoint has been removed.").into());
    };
    request.route = route;
    let caller = authenticate(&request.route, &request.credential, &record.request_id).await?;
    // A reload can give an API key to another subject, who must not take over this request.
    if caller.identity != operation.caller.identity {
        let refusal = Code::Unauthenticated.because("The credential now belongs to another caller.");
        return Err(HttpError::new(StatusCode::UNAUTHORIZED, refusal));
    }
    record.caller = Some(caller.clone());
    operation.caller = caller;
    Ok(())
}
