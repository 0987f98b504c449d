//! Checks an entry under `tools` against the tools that it covers.

use serde_json::Value;

use super::pinned::GovernedTools;
use crate::policy::ToolEntry;
use crate::policy::spec::Key;
use crate::yaml::{Location, Problems};

pub(super) fn check(entry: &ToolEntry, tools: &GovernedTools, problems: &mut Problems) {
    let at = entry.source.at();
    let covered = tools.matching(&entry.pattern);
    let Some(first) = covered.first() else {
        problems.push(tools.no_such_tool(&entry.pattern, |message| at.key_error(message)));
        return;
    };
    let schema = entry.fragment.as_ref().map_or(&Value::Null, |fragment| &fragment.schema);
    for argument in schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys()) {
        if !covered.iter().any(|tool| tool.declares(argument)) {
            problems.push(first.no_such_argument(&at.key("schema").key("properties").key(argument), argument));
        }
    }

    let mut check_all_declare = |at: Location, argument: &str| {
        if let Some(tool) = covered.iter().find(|tool| !tool.declares(argument)) {
            problems.push(tool.no_such_argument(&at, argument));
        }
    };
    for argument in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        check_all_declare(at.key("schema").key("required"), argument);
    }
    if let Some(Key::Derived { from }) = entry.spec.idempotency.as_ref().and_then(|settings| settings.key.as_ref()) {
        for argument in from {
            check_all_declare(at.key("idempotency").key("key"), argument);
        }
    }
}
