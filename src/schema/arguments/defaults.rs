//! Arguments that a caller leaves out. The policy's defaults are filled in, and the server's must satisfy the policy.

use std::collections::HashSet;
use std::sync::Arc;

use jsonschema::ValidationError;
use serde_json::Value;

use super::signature::ToolSignature;
use super::validation::MAX_VIOLATIONS;
use crate::json::schema::subschema;
use crate::json::schema::violation::{self, NOT_ACCEPTED, Violation};
use crate::json::{Object, ParsedObject};
use crate::policy::SchemaFragment;
use crate::schema::view::SchemaView;

/// How deep the search for defaults goes into objects that the caller left out. A recursive schema has no end.
const MAX_OMITTED_DEPTH: usize = 4;
const DEFAULT_NOT_ALLOWED: &str = "is required, because the server's default is not allowed";

impl ToolSignature<'_> {
    /// Fills in each `default` of the policy's schemas, the most specific first. `None` if there is none to fill in.
    pub(crate) fn with_defaults(&self, arguments: &ParsedObject) -> Option<ParsedObject> {
        let fragments = self.policy.settings.fragments.iter().rev().filter(|fragment| fragment.has_default);
        let mut filled: Option<ParsedObject> = None;
        for fragment in fragments {
            let server = self.server.map(|_| self.server_view());
            fill_members(filled.get_or_insert_with(|| arguments.clone()).edit(), &fragment.schema, server.as_ref());
        }
        filled.filter(|filled| filled.value() != arguments.value())
    }

    /// The arguments that are left out although the server's default for them breaks a schema of the policy.
    pub(crate) fn unsafe_omissions(&self, arguments: &Object) -> Vec<Violation> {
        let fragments = &self.policy.settings.fragments;
        if fragments.is_empty() || !self.server.is_some_and(|server| server.has_default) {
            return Vec::new();
        }
        let mut assumed = ServerDefaults { fragments, pointers: Vec::new() };
        let mut effective = arguments.clone();
        assumed.fill_members(&mut effective, "", &self.server_view(), 0);
        if assumed.pointers.is_empty() {
            return Vec::new();
        }
        let effective = Value::Object(effective);
        let mut violations = Vec::new();
        for fragment in fragments {
            for error in fragment.validator.iter_errors(&effective).take(MAX_VIOLATIONS) {
                violations.extend(assumed.explain(&error, &fragment.schema));
            }
        }
        violations.dedup();
        violations.truncate(MAX_VIOLATIONS);
        violations
    }
}

/// A member is filled in only if the server declares it, because one entry of a policy can cover many tools. `server` is
/// `None` where its schema is unknown.
fn fill_members(object: &mut Object, schema: &Value, server: Option<&SchemaView>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if server.is_some_and(|server| !server.declares(name)) {
            continue;
        }
        if !object.contains_key(name) && !property["default"].is_null() {
            object.insert(name.clone(), property["default"].clone());
        }
        if let Some(member) = object.get_mut(name) {
            fill_value(member, property, server.map(|server| server.property(name)).as_ref());
        }
    }
    for part in schema["allOf"].as_array().into_iter().flatten() {
        fill_members(object, part, server);
    }
}

fn fill_value(value: &mut Value, schema: &Value, server: Option<&SchemaView>) {
    match value {
        Value::Object(object) => fill_members(object, schema, server),
        Value::Array(items) if schema["items"].is_object() => {
            for (index, item) in items.iter_mut().enumerate() {
                fill_value(item, &schema["items"], server.map(|server| server.item(index)).as_ref());
            }
        }
        _ => {}
    }
}

/// Makes the arguments what the server will take them for, and remembers where it did.
struct ServerDefaults<'a> {
    fragments: &'a [Arc<SchemaFragment>],
    pointers: Vec<String>,
}

impl ServerDefaults<'_> {
    /// Many servers also take null for an omission. `omitted_depth` counts the objects around this one that were left out.
    fn fill_members(&mut self, object: &mut Object, at: &str, server: &SchemaView, omitted_depth: usize) {
        let is_constrained = |name: &&str| self.fragments.iter().any(|it| it.constrained_names.contains(*name));
        for name in Vec::from_iter(server.names().filter(is_constrained)) {
            let declared = server.property(name);
            let at = violation::pointer(at, name);
            let is_omitted = object.get(name).is_none_or(Value::is_null);
            if is_omitted && let Some(default) = declared.default_value().filter(|default| !default.is_null()) {
                object.insert(name.to_owned(), default.clone());
                self.pointers.push(at.clone());
            }
            let depth = omitted_depth + usize::from(is_omitted);
            match object.get_mut(name) {
                _ if depth > MAX_OMITTED_DEPTH => {}
                Some(Value::Null) | None => {
                    let mut members = Object::new();
                    self.fill_members(&mut members, &at, &declared, depth);
                    if !members.is_empty() {
                        object.insert(name.to_owned(), members.into());
                    }
                }
                Some(member) => self.fill_value(member, &at, &declared, depth),
            }
        }
    }

    fn fill_value(&mut self, value: &mut Value, at: &str, server: &SchemaView, depth: usize) {
        match value {
            _ if server.is_empty() => {}
            Value::Object(object) => self.fill_members(object, at, server, depth),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.fill_value(item, &format!("{at}/{index}"), &server.item(index), depth);
                }
            }
            _ => {}
        }
    }

    /// The violations that a default's value causes. A constraint on which arguments may be sent is none of them, since
    /// the default is not sent. `schema` is the one that gave the error.
    fn explain(&self, error: &ValidationError, schema: &Value) -> Vec<Violation> {
        let found = violation::causes(error).into_iter().flat_map(violation::describe);
        let (in_defaults, elsewhere): (Vec<_>, Vec<_>) =
            found.partition(|found| self.pointers.iter().any(|pointer| is_within(&found.path, pointer)));
        let mut violations = Vec::new();
        for Violation { path, message } in in_defaults.into_iter().filter(|found| found.message != NOT_ACCEPTED) {
            violations.push(Violation::new(path, format!("{DEFAULT_NOT_ALLOWED}; it {message}")));
        }
        if !elsewhere.is_empty() {
            let names = deciding_names(error, schema);
            let is_deciding =
                |pointer: &&String| violation::segments(pointer).last().is_some_and(|it| names.contains(&it));
            let deciding = self.pointers.iter().filter(is_deciding);
            let message = format!("{DEFAULT_NOT_ALLOWED} with the other arguments");
            violations.extend(deciding.map(|pointer| Violation::new(pointer, message.as_str())));
        }
        violations
    }
}

/// The properties whose values decide a constraint on several of them, such as `anyOf`, `not` or `if`.
fn deciding_names(error: &ValidationError, schema: &Value) -> HashSet<String> {
    let mut at = String::new();
    let mut names = HashSet::new();
    for segment in violation::segments(error.schema_path().as_str()) {
        if segment == "then" || segment == "else" {
            names.extend(schema.pointer(&format!("{at}/if")).into_iter().flat_map(subschema::constrained_names));
        }
        at = violation::pointer(&at, &segment);
    }
    names.extend(subschema::constrained_names(schema.pointer(&at).unwrap_or(schema)));
    names
}

fn is_within(path: &str, pointer: &str) -> bool {
    path.strip_prefix(pointer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
