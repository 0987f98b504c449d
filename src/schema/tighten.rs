//! Builds the tool definition that a caller sees in lists: the server's definition, tightened by the policy.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::arguments::{CONFIRM, ToolSignature};
use super::merge::{Level, add_required, merge, merge_property, remove_required};
use super::narrow::Narrowing;
use super::references::remove_unused_definitions;
use crate::caller::Caller;
use crate::json;
use crate::json::schema::violation;
use crate::json::{Object, ParsedObject};
use crate::policy::spec::ToolEffect;
use crate::policy::{KeySource, Operations, SchemaFragment, TargetPolicy};

const KEY_DESCRIPTION: &str = "Makes this action happen at most once. Invent a new unique value, such as a UUID, \
    for each new action. When you retry the same action, send the same value again.";
const CONFIRM_DESCRIPTION: &str = "Some calls are refused with CONFIRMATION_REQUIRED. Set this to true only after \
    a person has approved this exact call.";

/// `tool` is the signature of the whole tool. `open` has the policy of each operation that the caller may use, or that of a
/// tool without operations. Only what holds for all of them is listed.
pub(crate) fn listed_definition(
    original: &Object,
    tool: ToolSignature,
    open: &[Arc<TargetPolicy>],
    caller: &Caller,
) -> Object {
    let mut definition = original.clone();
    definition.shift_remove("execution");
    // Clients refuse the whole list if a tool has a null field.
    definition.retain(|_, value| !value.is_null());
    if let Some(Value::Object(annotations)) = definition.get_mut("annotations") {
        annotations.retain(|_, value| !value.is_null());
    }
    let root = &original["inputSchema"];
    match &tool.policy.settings.operations {
        Some(operations) => {
            definition.insert("inputSchema".to_owned(), schema_of_operations(root, operations, tool, open, caller));
            correct_hints(&mut definition, open);
        }
        None => tighten(json::object_at(&mut definition, "inputSchema"), root, tool, open, caller),
    }
    match definition.get_mut("outputSchema") {
        Some(Value::Object(output)) => {
            output.retain(|keyword, value| !value.is_null() || keyword == "const");
            write_properties_as_objects(output);
        }
        // A boolean describes no structure, and clients refuse the whole list over it.
        Some(_) => _ = definition.shift_remove("outputSchema"),
        None => {}
    }
    definition
}

/// `root` is the input schema as it was before, for resolving references.
fn tighten(schema: &mut Object, root: &Value, tool: ToolSignature, open: &[Arc<TargetPolicy>], caller: &Caller) {
    let all_settings = || open.iter().map(|policy| &policy.settings);
    let declared = tool.server_view();
    schema.retain(|_, value| !value.is_null());
    schema.entry("type").or_insert(json!("object"));
    let is_shared = |fragment: &&Arc<SchemaFragment>| {
        all_settings().all(|settings| settings.fragments.iter().any(|other| Arc::ptr_eq(fragment, other)))
    };
    let fragments = all_settings().take(1).flat_map(|settings| &settings.fragments).filter(is_shared);
    for fragment in fragments.filter_map(|fragment| fragment.schema.as_object()) {
        merge(schema, fragment, root, Level::Top);
    }
    require_unsafe_omissions(schema, tool, open);
    if all_settings().all(|settings| settings.closed) {
        let properties = json::object_at(schema, "properties");
        properties.retain(|name, _| declared.declares(name));
        if declared.names().all(|name| properties.contains_key(name)) {
            schema.insert("additionalProperties".to_owned(), json!(false));
        }
    }
    for name in IndexSet::<&String>::from_iter(all_settings().flat_map(|settings| settings.inject.keys())) {
        if all_settings().all(|settings| settings.inject.contains_key(name)) {
            json::object_at(schema, "properties").shift_remove(name);
        }
        remove_required(schema, name);
    }
    for name in key_arguments(open) {
        let (requiring, others): (Vec<_>, Vec<_>) = open.iter().cloned().partition(|it| requires_key(it, name));
        let description = format!("{KEY_DESCRIPTION}{}", when_key_is_required(tool, &requiring, &others));
        let key = json!({ "type": "string", "minLength": 1, "maxLength": 255, "description": description });
        merge_property(schema, name, &key, root);
        if others.is_empty() {
            add_required(schema, name);
        }
    }
    if may_require_flag(open, caller) && !declared.declares(CONFIRM) {
        merge_property(schema, CONFIRM, &json!({ "type": "boolean", "description": CONFIRM_DESCRIPTION }), root);
    }
    write_properties_as_objects(schema);
}

/// The input schema of a tool with operations, cut down to those that are open and then tightened.
fn schema_of_operations(
    root: &Value,
    operations: &Operations,
    tool: ToolSignature,
    open: &[Arc<TargetPolicy>],
    caller: &Caller,
) -> Value {
    let shown = tool.operation_names(open);
    let known = shown.as_ref().map(HashSet::<&&str>::from_iter);
    let added =
        Vec::from_iter(key_arguments(open).into_iter().chain(may_require_flag(open, caller).then_some(CONFIRM)));
    let narrowing = Narrowing {
        argument: &operations.argument,
        shown: shown.as_deref(),
        is_open: &|name| known.as_ref().is_none_or(|known| known.contains(&name)),
        added: &added,
    };
    let mut root = root.clone();
    narrowing.apply(&mut root);
    let mut schema = json::into_object(root.clone());
    tighten(&mut schema, &root, tool, open, caller);
    narrowing.state_at_top(&mut schema);
    add_required(&mut schema, &operations.argument);
    let mut schema = schema.into();
    remove_unused_definitions(&mut schema);
    schema
}

/// The server's hints are about all its operations together, and the caller may have only some.
fn correct_hints(definition: &mut Object, open: &[Arc<TargetPolicy>]) {
    if open.iter().all(|policy| policy.settings.is_read()) {
        let hints = json::object_at(definition, "annotations");
        hints.insert("readOnlyHint".to_owned(), true.into());
        hints.shift_remove("destructiveHint");
    } else if open.iter().any(|policy| policy.settings.effect == Some(ToolEffect::Write))
        && let Some(hint) = definition.get_mut("annotations").and_then(|hints| hints.get_mut("readOnlyHint"))
    {
        *hint = false.into();
    }
}

fn key_arguments(open: &[Arc<TargetPolicy>]) -> IndexSet<&str> {
    open.iter().filter_map(|policy| policy.settings.key_argument()).collect()
}

fn requires_key(policy: &TargetPolicy, argument: &str) -> bool {
    let source = policy.settings.key.as_ref().map(|key| &key.source);
    matches!(source, Some(KeySource::Argument { name, required: true }) if name == argument)
}

/// A sentence for a key that only some operations require. In a schema, that would take a combinator at the top level.
fn when_key_is_required(tool: ToolSignature, requiring: &[Arc<TargetPolicy>], others: &[Arc<TargetPolicy>]) -> String {
    let is_mixed = !requiring.is_empty() && !others.is_empty();
    let Some(operations) = tool.policy.settings.operations.as_ref().filter(|_| is_mixed) else { return String::new() };
    let (word, listed) =
        if tool.operation_names(requiring).is_some() { ("when", requiring) } else { ("unless", others) };
    let names = Vec::from_iter(listed.iter().filter_map(|policy| policy.target().operation.as_deref()));
    if word == "unless" && names.contains(&"*") {
        return " Required for the operations that change something.".to_owned();
    }
    format!(" Required {word} {} is one of: {}.", operations.argument, names.join(", "))
}

fn may_require_flag(open: &[Arc<TargetPolicy>], caller: &Caller) -> bool {
    open.iter().any(|policy| policy.rules.may_require_flag_from(caller))
}

/// Replaces the schemas `true` and `false` with objects that mean the same. The TypeScript 1.x client refuses the whole
/// list if the schema of a top-level property is not an object. It does not look deeper.
fn write_properties_as_objects(schema: &mut Object) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for property in properties.values_mut() {
        if let Value::Bool(accepts_anything) = *property {
            *property = if accepts_anything { json!({}) } else { json!({ "not": {} }) };
        }
    }
}

/// An argument that cannot be left out is listed as required, and without the default that rules that out.
fn require_unsafe_omissions(schema: &mut Object, tool: ToolSignature, open: &[Arc<TargetPolicy>]) {
    let omissions_of = |policy: &Arc<TargetPolicy>| {
        let signature = ToolSignature { server: tool.server, policy };
        let with_defaults = signature.with_defaults(&ParsedObject::default()).unwrap_or_default();
        let omissions = signature.unsafe_omissions(with_defaults.members());
        IndexSet::<String>::from_iter(omissions.iter().filter_map(|it| violation::segments(&it.path).next()))
    };
    for name in &open.iter().map(omissions_of).reduce(|a, b| &a & &b).unwrap_or_default() {
        if tool.server_view().property(name).default_value().is_some()
            && let Some(Value::Object(property)) = json::object_at(schema, "properties").get_mut(name)
        {
            property.shift_remove("default");
            add_required(schema, name);
        }
    }
}
