//! Whether a call's caller may add to the store.

use super::decide::Decision;
use crate::caller::Caller;
use crate::crypto::digest;
use crate::gateway::refusal::{RequestError, messages};
use crate::gateway::request::RequestContext;

/// Fails for a keyed write or a budgeted call if the store has no room for it. A budget that only monitors refuses
/// nothing, so it is taken out of the decision instead.
pub(super) async fn check(
    context: RequestContext<'_>,
    caller: &Caller,
    decision: &mut Decision,
) -> Result<(), RequestError> {
    let is_keyed = decision.idempotency.record_id().is_some();
    if !is_keyed && decision.charges.is_empty() {
        return Ok(());
    }
    let quota = context.route.snapshot.config.store.record_quota();
    let refusal = match Box::pin(context.gateway.store.has_room(&digest::short(&caller.identity), quota)).await {
        Ok(true) => return Ok(()),
        Ok(false) => messages::quota_exceeded(),
        Err(error) => messages::store_error(&error),
    };
    decision.charges.remove_monitored();
    if is_keyed || !decision.charges.is_empty() { Err(refusal.into()) } else { Ok(()) }
}
