//! What could refuse a recorded request that the rules certainly allow.
//!
//! The offline decision takes unknown values to be acceptable. This finds the checks that could have said otherwise.

use serde_json::Value;

use super::audit_line::{AuditLine, any_scalar};
use crate::config::{Template, TemplatePart};
use crate::gateway::Code;
use crate::json;
use crate::offline::decision::{Decider, INVALID_PARAMS, OfflineCall};
use crate::offline::project::Project;
use crate::policy::{KeySource, TargetKind};
use crate::schema::ToolSignature;
use crate::text::quoted;

/// A 64-bit float holds every number of this many significant digits.
const EXACT_DIGITS: usize = 15;
/// The keywords of a schema that refuse no object.
const ANNOTATIONS: [&str; 5] = ["type", "title", "description", "default", "$schema"];

/// The first risk, worded to follow "unless".
pub(super) fn find_risk(project: &Project, line: &AuditLine, call: &OfflineCall, decider: &Decider) -> Option<String> {
    let of_target = || match call.kind {
        TargetKind::Tool => injection_risk(project, decider)
            .or_else(|| operation_risk(decider))
            .or_else(|| schema_risk(project, line, call, decider))
            .or_else(|| key_risk(line, call, decider)),
        TargetKind::Prompt => prompt_risk(line, call, decider),
        TargetKind::Resource => None,
    };
    limit_risk(line, decider)
        .or_else(|| credential_risk(project, line, decider))
        .or_else(|| label_list_risk(decider))
        .or_else(of_target)
        .or_else(|| precision_risk(line, call))
}

/// The arguments that `coerce` could change, given the right schema.
pub(super) fn coercible_arguments(call: &OfflineCall) -> impl Iterator<Item = &str> {
    let is_coercible =
        |value: &Value| value.is_null() || value.as_str().is_some_and(|text| json::parse(text.as_bytes()).is_ok());
    let members = call.arguments.members().iter();
    members.filter(move |(_, value)| any_scalar(value, &is_coercible)).map(|(name, _)| name.as_str())
}

fn limit_risk(line: &AuditLine, decider: &Decider) -> Option<String> {
    if let Some(limit) = decider.uncertain_limits().next() {
        return Some(format!("`{}` refuses a value that the log lacks", limit.id));
    }
    let budget = decider.policy.budgets.iter().find(|budget| !budget.limit.monitor)?;
    (line.outcome == Code::BudgetExceeded.as_str()).then(|| format!("`{}` was used up", budget.limit.id))
}

fn credential_risk(project: &Project, line: &AuditLine, decider: &Decider) -> Option<String> {
    if let Some(name) = project.per_caller_secrets(&line.upstream).first().filter(|_| !line.was_valid()) {
        return Some(format!("the caller lacks the secret `{name}`"));
    }
    let mut templates = project.config.upstreams[&line.upstream].templates();
    let is_risk = !line.was_allowed() && templates.any(|template| reads_unknown_claim(template, decider));
    is_risk.then(|| "the caller lacks a claim that the upstream's settings need".to_owned())
}

fn label_list_risk(decider: &Decider) -> Option<String> {
    let policy = &decider.policy;
    let uses_list =
        !policy.labels.is_empty() || policy.rules.iter().flat_map(|rule| &rule.when).any(|it| it.reads_seen);
    let is_risk = uses_list && decider.unknowns.claims.is_all() && policy.labels_by.as_ref()?.reads_claims();
    is_risk.then(|| "the caller has no value for `labels.by`".to_owned())
}

fn injection_risk(project: &Project, decider: &Decider) -> Option<String> {
    let settings = &decider.policy.settings;
    let records_by = settings.key.as_ref().and_then(|key| key.by.as_ref());
    if decider.unknowns.claims.is_all() && records_by.is_some_and(|by| by.reads_claims()) {
        return Some("the caller has no value for `idempotency.by`".to_owned());
    }
    for (name, template) in &settings.inject {
        let is_per_caller = |secret: &str| project.config.secrets.get(secret).is_some_and(|it| it.is_per_caller());
        if reads_unknown_claim(template, decider) || template.secrets().any(is_per_caller) {
            return Some(format!("the caller has no value to inject as `{name}`"));
        }
        // Without the arguments the schemas are not applied, not even to an injected value that is known.
        let mut schemas = settings.fragments.iter().map(|fragment| &fragment.schema).chain(server_schema(decider));
        if decider.unknowns.arguments.contains(name) && schemas.any(|schema| may_refuse_string(schema, name)) {
            return Some(format!("the value injected as `{name}` does not fit the schema"));
        }
    }
    None
}

/// The decision has not checked the operation if it lacked the server's schema or the arguments.
fn operation_risk(decider: &Decider) -> Option<String> {
    let operation = decider.policy.target().operation.as_deref()?;
    let operations = decider.policy.settings.operations.as_ref()?;
    let server = decider.pinned_tool().and_then(|tool| tool.schema.as_ref().ok());
    let signature = ToolSignature { server, policy: &decider.policy };
    let may_be_mistaken = server.is_none() && !operations.is_unmistakable(operation);
    let is_risk = may_be_mistaken || signature.lacks_operation_argument() || !signature.is_valid_operation();
    is_risk.then(|| format!("the tool has no operation {}", quoted(operation)))
}

/// Arguments that the server's schema accepted once are taken to be accepted again.
fn schema_risk(project: &Project, line: &AuditLine, call: &OfflineCall, decider: &Decider) -> Option<String> {
    let settings = &decider.policy.settings;
    let unknown = &decider.unknowns.arguments;
    if line.outcome == Code::ToolUnavailable.as_str() {
        return Some("the server's definition differs from the lock file's".to_owned());
    }
    if !project.is_pinned(&call.upstream) {
        let has_arguments = unknown.is_all() || !call.arguments.members().is_empty();
        let may_need_coercion = coercible_arguments(call).next().is_some();
        if !line.was_valid() || settings.closed && has_arguments || may_need_coercion {
            return Some("the server's schema refuses it; there is no lock file".to_owned());
        }
    }
    let server_checks = !line.was_valid() && server_schema(decider).is_some_and(|schema| !only_annotates(schema));
    let has_schema = server_checks || !settings.fragments.is_empty();
    if unknown.is_all() {
        let has_reserved_names = !settings.inject.is_empty()
            || settings.key_argument().is_some()
            || decider.policy.rules.uses_confirm_flag();
        let is_checked =
            has_schema || settings.closed || has_reserved_names || line.outcome == Code::ValidationError.as_str();
        return is_checked.then(|| "the arguments, which the log lacks, are invalid".to_owned());
    }
    let hidden = unknown.names().iter().find(|name| !settings.inject.contains_key(*name))?;
    let is_checked = has_schema || settings.key_argument().is_some_and(|key| unknown.contains(key));
    is_checked.then(|| format!("`{hidden}`, which the log hides, is invalid"))
}

/// The log does not have `_meta`, where a client may send the key.
fn key_risk(line: &AuditLine, call: &OfflineCall, decider: &Decider) -> Option<String> {
    let KeySource::Argument { name, required } = &decider.policy.settings.key.as_ref()?.source else { return None };
    let is_in_arguments = call.arguments.members().get(name).is_some_and(|key| !key.is_null());
    let may_be_refused = *required || line.outcome == Code::ValidationError.as_str();
    (!is_in_arguments && may_be_refused).then(|| "`_meta` held no valid idempotency key".to_owned())
}

fn prompt_risk(line: &AuditLine, call: &OfflineCall, decider: &Decider) -> Option<String> {
    // Arguments that are not an object are logged as none.
    let may_be_malformed = line.outcome == INVALID_PARAMS && call.arguments.members().is_empty();
    let may_be_misspelled = decider.unknowns.arguments.is_all() && !decider.policy.arguments_read().is_empty();
    (may_be_malformed || may_be_misspelled).then(|| "the arguments, which the log lacks, are invalid".to_owned())
}

/// The log has each fraction rounded to a 64-bit float, and the gateway refuses one that this changes.
fn precision_risk(line: &AuditLine, call: &OfflineCall) -> Option<String> {
    let may_be_rounded = |value: &Value| {
        let Some(number) = value.as_f64().filter(|_| value.is_f64()) else { return false };
        let digits = format!("{number:e}").chars().take_while(|c| *c != 'e').filter(char::is_ascii_digit).count();
        digits > EXACT_DIGITS || line.outcome == Code::ValidationError.as_str()
    };
    let is_risk = !line.was_valid() && any_scalar(call.arguments.value(), &may_be_rounded);
    is_risk.then(|| "a number had more digits than the log keeps".to_owned())
}

fn server_schema<'a>(decider: &Decider<'a>) -> Option<&'a Value> {
    Some(&decider.pinned_tool()?.schema.as_ref().ok()?.input)
}

fn reads_unknown_claim(template: &Template, decider: &Decider) -> bool {
    let is_unknown =
        |part: &TemplatePart| matches!(part, TemplatePart::Caller(path) if decider.unknowns.affect_caller_path(path));
    template.0.iter().any(is_unknown)
}

fn only_annotates(schema: &Value) -> bool {
    schema.as_object().is_some_and(|schema| schema.keys().all(|keyword| ANNOTATIONS.contains(&keyword.as_str())))
}

/// Whether a schema could accept one string as the argument `name` and refuse another.
fn may_refuse_string(schema: &Value, name: &str) -> bool {
    let is_plain = |keyword: &String| {
        ANNOTATIONS.contains(&keyword.as_str()) || ["properties", "required"].contains(&keyword.as_str())
    };
    let accepts_any =
        |property: &Value| only_annotates(property) && property.get("type").is_none_or(|it| it == "string");
    let is_plain_object = schema.as_object().is_some_and(|schema| schema.keys().all(is_plain));
    !is_plain_object || schema["properties"].get(name).is_some_and(|property| !accepts_any(property))
}
