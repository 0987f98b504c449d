//! Puts a call's labels in its caller's list. That comes before the call is sent or replayed, so that the caller never has a
//! result of which a later rule does not know.

use super::stages::DecidedCall;
use crate::gateway::refusal::{RequestError, messages};
use crate::gateway::request::AuditRecord;
use crate::labels::{Labelled, LabelledCall, Labelling};
use crate::text::truncate;

const MAX_NAME_BYTES: usize = 200;

pub(super) async fn store(call: &DecidedCall<'_>, record: &mut AuditRecord) -> Result<Labelled, RequestError> {
    let (gateway, snapshot) = (call.context.gateway, &call.context.route.snapshot);
    let request_id = &record.request_id;
    let describe_call = || {
        let name = call.decision.authorized.target().full_name().to_string();
        let name = snapshot.secrets.redactor(Some(&call.operation.caller)).text(&name).into_owned();
        LabelledCall {
            upstream: call.context.backend().name.as_str().to_owned(),
            name: truncate(&name, MAX_NAME_BYTES).into_owned(),
            request_id: request_id.clone(),
        }
    };
    let labelling = Labelling {
        store: &gateway.store,
        writer: &gateway.labels,
        ttl: snapshot.config.labels.ttl(),
        known: call.live.label_list.get().map(|list| &**list),
        describe_call: &describe_call,
    };
    let labelled = call.decision.labels.store(&labelling).await.map_err(messages::label_error)?;
    if !labelled.added.is_empty() {
        call.operation.added_labels.get_or_init(|| labelled.added.clone());
    }
    record.findings.labels = call.decision.labels.names().to_vec();
    Ok(labelled)
}
