//! Checks an entry under `tools` against the tools that it covers.

use serde_json::Value;

use super::pinned::{GovernedTools, PinnedTool};
use crate::policy::ToolEntry;
use crate::policy::spec::{Key, ToolEffect};
use crate::schema::string_choices;
use crate::yaml::{Location, Problems};

pub(super) fn check_names(entry: &ToolEntry, tools: &GovernedTools, problems: &mut Problems) {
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

    if let Some(argument) = &entry.spec.operation {
        let takes_no_string = |tool: &&&PinnedTool| {
            tool.tool
                .schema
                .as_ref()
                .is_ok_and(|schema| string_choices(&schema.input, argument).is_some_and(|it| it.is_empty()))
        };
        if let Some(tool) = covered.iter().find(takes_no_string) {
            let message =
                format!("`{argument}` of `{}` is never a string, so it cannot name an operation", tool.name());
            problems.push(at.key("operation").error(message));
        }
    }

    let mut check_all_declare = |at: Location, argument: &str| {
        if let Some(tool) = covered.iter().find(|tool| !tool.declares(argument)) {
            problems.push(tool.no_such_argument(&at, argument));
        }
    };
    if let Some(argument) = &entry.spec.operation {
        check_all_declare(at.key("operation"), argument);
    }
    for argument in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        check_all_declare(at.key("schema").key("required"), argument);
    }
    for argument in key_arguments(entry) {
        check_all_declare(at.key("idempotency").key("key"), argument);
    }
}

/// Warns of settings under which a write can run twice.
pub(super) fn check_settings(entry: &ToolEntry, tools: &[&PinnedTool], problems: &mut Problems) {
    let at = entry.source.at();
    // The hint is about the tool as a whole, and says nothing against an entry for some of its operations.
    let is_misread = |tool: &&&PinnedTool| {
        tool.policy.settings.is_read() && is_marked_destructive(tool) && entry.pattern.matches(tool.name())
    };
    for tool in tools.iter().filter(|_| entry.spec.effect == Some(ToolEffect::Read)).filter(is_misread) {
        let message = format!("the server marks `{}` as destructive, and a read may be sent twice", tool.name());
        let help = "set `effect: write`, with `idempotency: { key: none }` if it needs no key";
        problems.push(at.key("effect").error(message).help(help).warning());
    }
    for argument in key_arguments(entry) {
        let has_two_spellings = |tool: &&&PinnedTool| {
            !tool.signature().combined_view().requires(argument) && tool.arguments().member(argument).has_default()
        };
        if let Some(tool) = tools.iter().find(has_two_spellings) {
            let message = format!("leaving out `{argument}` and sending its default give `{}` two keys", tool.name());
            let help = "require it in the tool's `schema`, and give it no `default` there";
            problems.push(at.key("idempotency").key("key").error(message).help(help).warning());
        }
    }
}

/// The arguments that a derived key is made from.
fn key_arguments(entry: &ToolEntry) -> &[String] {
    match entry.spec.idempotency.as_ref().and_then(|settings| settings.key.as_ref()) {
        Some(Key::Derived { from }) => from,
        Some(Key::Given(_)) | None => &[],
    }
}

/// By the specification, `destructiveHint` means nothing on a tool that is marked read-only.
fn is_marked_destructive(tool: &PinnedTool) -> bool {
    let hints = tool.tool.definition.get("annotations").unwrap_or(&Value::Null);
    hints["destructiveHint"] == true && hints["readOnlyHint"] != true
}
