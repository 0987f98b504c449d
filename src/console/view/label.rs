//! A label in a caller's list, as pages and the API show it.

use schemars::JsonSchema;
use serde::Serialize;

use super::time::Timestamp;
use crate::labels::SeenLabel;

/// A label on a caller's earlier calls, and the call that set it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(in crate::console) struct ShownLabel {
    pub label: String,
    pub upstream: String,
    /// The tool, the prompt or the resource.
    pub name: String,
    /// The `request_id` of that call's audit line.
    pub request_id: String,
    pub set_at: Timestamp,
    /// Each further call with the label moves this.
    pub expires_at: Timestamp,
}

impl From<&SeenLabel> for ShownLabel {
    fn from(seen: &SeenLabel) -> Self {
        Self {
            label: seen.label.clone(),
            upstream: seen.set_by.upstream.clone(),
            name: seen.set_by.name.clone(),
            request_id: seen.set_by.request_id.clone(),
            set_at: Timestamp(seen.set_at),
            expires_at: Timestamp(seen.expires_at),
        }
    }
}
