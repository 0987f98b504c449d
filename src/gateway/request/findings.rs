//! What the stages have found out about a request, whether or not they let it through.

use std::sync::Arc;

use crate::json::ParsedObject;
use crate::limits::Monitored;
use crate::telemetry::ApprovalAudit;

#[derive(Default)]
pub(crate) struct Findings {
    /// The id of the rule that allowed the request, or that asks for a confirmation.
    pub rule: Option<String>,
    pub monitored: Monitored,
    /// The operation that the call names, whether or not the tool has it. It is never a metric label.
    pub operation: Option<Arc<str>>,
    /// The server lists the tool, so its name may be a metric label.
    pub tool_exists: bool,
    /// The arguments as they would be forwarded, once they have passed validation.
    pub valid_arguments: Option<ParsedObject>,
    /// How many resources' contents the filter left out of the result.
    pub withheld: usize,
    /// The ids of the filters that changed or withheld something.
    pub filtered: Vec<String>,
    pub approval: Option<ApprovalAudit>,
    /// The labels on the caller's earlier calls, if a rule has read them.
    pub seen: Option<Vec<String>>,
    /// The request's own labels, once they are stored.
    pub labels: Vec<String>,
}

impl Findings {
    /// Adds what the filters did to a notification or a question of the same request.
    pub(in crate::gateway) fn add_filtered(&mut self, other: &Self) {
        other.filtered.iter().for_each(|id| add_id(&mut self.filtered, id));
        other.monitored.iter().for_each(|id| add_id(&mut self.monitored, id));
    }
}

/// Adds an id to a list of them, unless it is there already.
pub(in crate::gateway) fn add_id(ids: &mut Vec<String>, id: &str) {
    if !ids.iter().any(|known| known == id) {
        ids.push(id.to_owned());
    }
}
