//! What the stages have found out about a request, whether or not they let it through.

use crate::json::ParsedObject;
use crate::limits::Monitored;

#[derive(Default)]
pub(crate) struct Findings {
    /// The id of the rule that allowed the request, or that asks for a confirmation.
    pub rule: Option<String>,
    pub monitored: Monitored,
    /// The server lists the tool, so its name may be a metric label.
    pub tool_exists: bool,
    /// The arguments as they would be forwarded, once they have passed validation.
    pub valid_arguments: Option<ParsedObject>,
    /// How many resources' contents the filter left out of the result.
    pub withheld: usize,
}
