//! Takes the operations that a caller may not use out of a tool's listed schema.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::choices::own_choices;
use super::references::{detach_from_combinators, pointer_of};
use super::view::SchemaView;
use crate::json::{self, Object};

/// A deeper variant is listed as an empty schema.
const MAX_DEPTH: usize = 32;
/// The keywords of the operation's argument that cannot hold an operation's name, descriptions aside.
const KEPT_KEYWORDS: [&str; 6] = ["title", "description", "minLength", "maxLength", "x-mcp-header", "deprecated"];
/// The keywords that may tell variants apart where no values are listed.
const TESTS: [&str; 2] = ["pattern", "not"];

pub(super) struct Narrowing<'a> {
    /// The argument that names the operation.
    pub argument: &'a str,
    /// The operations to show. `None` if they cannot be listed.
    pub shown: Option<&'a [&'a str]>,
    /// Whether the caller may use an operation that the schema names.
    pub is_open: &'a dyn Fn(&str) -> bool,
    /// The gateway's own arguments, which each variant must take.
    pub added: &'a [&'a str],
}

impl Narrowing<'_> {
    /// Narrows the argument wherever the schema describes it, and drops the variants and conditions of other operations.
    pub(super) fn apply(&self, schema: &mut Value) {
        detach_from_combinators(schema);
        let original = schema.clone();
        Walk { narrowing: self, original: &original, root: schema, visited: HashMap::new() }.narrow(String::new(), 0);
    }

    /// Has the top level, which is all that some model APIs read, require the argument and list its values.
    pub(super) fn state_at_top(&self, schema: &mut Object) {
        let property = json::object_at(json::object_at(schema, "properties"), self.argument);
        property.shift_remove("default");
        property.insert("type".to_owned(), json!("string"));
        if let Some(shown) = self.shown {
            property.retain(|keyword, _| !TESTS.contains(&keyword.as_str()));
            property.insert("enum".to_owned(), json!(shown));
        }
    }
}

struct Walk<'a> {
    narrowing: &'a Narrowing<'a>,
    original: &'a Value,
    root: &'a mut Value,
    /// The result of [`Self::narrow`], by pointer.
    visited: HashMap<String, bool>,
}

impl Walk<'_> {
    /// Narrows the schema at `pointer`, which describes the object of arguments. Says whether an open operation fits it.
    fn narrow(&mut self, pointer: String, depth: usize) -> bool {
        if let Some(fits) = self.visited.get(&pointer) {
            return *fits;
        }
        let Some(schema) = self.original.pointer(&pointer).filter(|schema| schema.is_object()) else { return true };
        self.visited.insert(pointer.clone(), true);
        if depth > MAX_DEPTH {
            self.edit(&pointer, Object::clear);
            return true;
        }
        let mut fits = self.narrow_properties(&pointer, schema);
        if let Some(target) = schema["$ref"].as_str().and_then(pointer_of) {
            fits &= self.narrow(target, depth + 1);
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let Some(branches) = schema[keyword].as_array() else { continue };
            let narrow_branch = |index| self.narrow(format!("{pointer}/{keyword}/{index}"), depth + 1);
            let fitting = Vec::from_iter((0..branches.len()).map(narrow_branch));
            if keyword == "allOf" || !fitting.contains(&true) {
                fits &= !fitting.contains(&false);
                continue;
            }
            let mut fitting = fitting.into_iter();
            self.edit(&pointer, |schema| {
                if let Some(Value::Array(branches)) = schema.get_mut(keyword) {
                    branches.retain(|_| fitting.next().unwrap_or(true));
                }
            });
        }
        let [not, condition, ..] =
            ["not", "if", "then", "else"].map(|it| self.narrow(format!("{pointer}/{it}"), depth + 1));
        self.edit(&pointer, |schema| {
            schema.retain(|keyword, _| match keyword.as_str() {
                "not" => not,
                "if" | "then" | "else" => condition,
                "default" | "examples" => false,
                _ => true,
            });
        });
        self.visited.insert(pointer, fits);
        fits
    }

    fn narrow_properties(&mut self, pointer: &str, schema: &Value) -> bool {
        let Narrowing { argument, is_open, added, .. } = *self.narrowing;
        let narrowed = schema["properties"].get(argument).map(|property| self.narrowed_argument(property));
        let fits = narrowed.as_ref().is_none_or(|property| property.get("enum") != Some(&json!([])));
        self.edit(pointer, |schema| {
            if let Some(property) = narrowed {
                json::object_at(schema, "properties")
                    .insert(argument.to_owned(), if fits { property.into() } else { false.into() });
            }
            if !pointer.is_empty() && schema.get("additionalProperties") == Some(&Value::Bool(false)) {
                for name in added {
                    json::object_at(schema, "properties").entry(*name).or_insert(json!({}));
                }
            }
            // OpenAPI's `discriminator`, which Pydantic writes, names each variant once more.
            if let Some(Value::Object(mapping)) = schema.get_mut("discriminator").and_then(|it| it.get_mut("mapping")) {
                mapping.retain(|operation, _| is_open(operation));
            }
        });
        fits
    }

    /// The argument as a plain string with an `enum`, however the server has put it together.
    fn narrowed_argument(&self, property: &Value) -> Object {
        let mut narrowed = property.as_object().cloned().unwrap_or_default();
        narrowed.retain(|keyword, _| KEPT_KEYWORDS.contains(&keyword.as_str()));
        narrowed.insert("type".to_owned(), json!("string"));
        let Some(choices) = own_choices(self.original, property) else {
            narrowed.extend(TESTS.into_iter().filter_map(|it| Some((it.to_owned(), property.get(it)?.clone()))));
            return narrowed;
        };
        let open = Vec::from_iter(choices.into_iter().filter(|choice| (self.narrowing.is_open)(choice)));
        let description = self.description(property, &open.iter().copied().collect());
        if !description.is_empty() {
            narrowed.insert("description".to_owned(), description.into());
        }
        narrowed.insert("enum".to_owned(), json!(open));
        narrowed
    }

    /// What the parts of the argument's schema say of it as a whole, and of each open operation.
    fn description(&self, property: &Value, open: &HashSet<&str>) -> String {
        let mut lines = Vec::new();
        for (index, part) in SchemaView::within(self.original, property).parts().enumerate() {
            let Some(text) = part["description"].as_str() else { continue };
            let only_value = part["enum"].as_array().filter(|values| values.len() == 1).map(|values| &values[0]);
            match part.get("const").or(only_value).and_then(Value::as_str).filter(|_| index > 0) {
                Some(operation) if open.contains(operation) => lines.push(format!("{operation}: {text}")),
                None if lines.is_empty() => lines.push(text.to_owned()),
                _ => {}
            }
        }
        lines.join("\n")
    }

    fn edit(&mut self, pointer: &str, change: impl FnOnce(&mut Object)) {
        if let Some(Value::Object(schema)) = self.root.pointer_mut(pointer) {
            change(schema);
        }
    }
}
