//! Arguments that a caller leaves out. The policy's defaults are filled in, and the server's must satisfy the policy.

use jsonschema::ValidationError;
use serde_json::Value;

use super::signature::ToolSignature;
use super::validation::MAX_VIOLATIONS;
use crate::json::schema::violation::{self, NOT_ACCEPTED, Violation};
use crate::json::{Object, ParsedObject};
use crate::schema::view::SchemaView;

/// How deep the search for defaults goes into objects that the caller left out. A recursive schema has no end.
const MAX_OMITTED_DEPTH: usize = 4;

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
        let mut assumed = ServerDefaults::default();
        let mut arguments = arguments.clone();
        let policy = SchemaView::of(fragments.iter().map(|fragment| &fragment.schema));
        assumed.fill_members(&mut arguments, "", &self.server_view(), &policy, 0);
        if assumed.pointers.is_empty() {
            return Vec::new();
        }
        let arguments = Value::Object(arguments);
        let errors = fragments.iter().flat_map(|fragment| fragment.validator.iter_errors(&arguments));
        errors.flat_map(|error| assumed.explain(&error)).take(MAX_VIOLATIONS).collect()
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
#[derive(Default)]
struct ServerDefaults {
    pointers: Vec<String>,
}

impl ServerDefaults {
    /// Many servers also take null for an omission. `omitted_depth` counts the objects around this one that were left out.
    fn fill_members(
        &mut self,
        object: &mut Object,
        at: &str,
        server: &SchemaView,
        policy: &SchemaView,
        omitted_depth: usize,
    ) {
        for name in server.names() {
            let (declared, constrained) = (server.property(name), policy.property(name));
            let at = violation::pointer(at, name);
            let is_omitted = object.get(name).is_none_or(Value::is_null);
            if is_omitted && let Some(default) = declared.default_value().filter(|default| !default.is_null()) {
                object.insert(name.to_owned(), default.clone());
                self.pointers.push(at.clone());
            }
            if constrained.is_empty() {
                continue;
            }
            match object.get_mut(name) {
                Some(Value::Null) | None if omitted_depth < MAX_OMITTED_DEPTH => {
                    let mut members = Object::new();
                    self.fill_members(&mut members, &at, &declared, &constrained, omitted_depth + 1);
                    if !members.is_empty() {
                        object.insert(name.to_owned(), members.into());
                    }
                }
                Some(member) => {
                    let depth = omitted_depth + usize::from(is_omitted);
                    if depth <= MAX_OMITTED_DEPTH {
                        self.fill_value(member, &at, &declared, &constrained, depth);
                    }
                }
                None => {}
            }
        }
    }

    fn fill_value(&mut self, value: &mut Value, at: &str, server: &SchemaView, policy: &SchemaView, depth: usize) {
        match value {
            _ if policy.is_empty() => {}
            Value::Object(object) => self.fill_members(object, at, server, policy, depth),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.fill_value(item, &format!("{at}/{index}"), &server.item(index), &policy.item(index), depth);
                }
            }
            _ => {}
        }
    }

    /// The violations that a default's value causes. A constraint on which arguments may be sent is none of them, since
    /// the default is not sent.
    fn explain(&self, error: &ValidationError) -> Vec<Violation> {
        let is_conditional = violation::segments(error.schema_path().as_str()).any(|at| at == "then" || at == "else");
        let found = violation::causes(error).into_iter().flat_map(violation::describe);
        let explain_one = |Violation { path, message }| {
            let holds = |pointer: &&String| {
                path.strip_prefix(pointer.as_str()).is_some_and(|rest: &str| rest.is_empty() || rest.starts_with('/'))
            };
            match self.pointers.iter().find(holds) {
                _ if message == NOT_ACCEPTED => None,
                Some(pointer) => Some(Violation::new(
                    pointer,
                    format!("is required, because the server's default is not allowed; it {message}"),
                )),
                None => {
                    is_conditional.then(|| Violation::new(&path, format!("{message}, given the server's defaults")))
                }
            }
        };
        found.filter_map(explain_one).collect()
    }
}
