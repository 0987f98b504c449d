//! Holds the `schema` of a tool entry against the server's. JSON Schema passes over a keyword that does not fit a value's
//! type, and a property that is never sent.

use serde_json::Value;

use super::declared::{Declared, help_with_choices, is_among};
use super::patterns::Mistake;
use super::pinned::PinnedTool;
use crate::json::schema::subschema;
use crate::policy::ToolEntry;
use crate::policy::syntax::Kinds;
use crate::schema::SchemaView;
use crate::yaml::{Location, Problems};

/// The keywords that apply to one kind of value. In each list the upper bound comes first, and the lower bound second.
const KEYWORDS_BY_KIND: [(Kinds, &[&str]); 4] = [
    (Kinds::STRING, &["maxLength", "minLength", "pattern", "format"]),
    (Kinds::NUMBER, &["maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum", "multipleOf"]),
    (Kinds::LIST, &["maxItems", "minItems", "items", "prefixItems", "contains", "uniqueItems"]),
    (
        Kinds::MAP,
        &["maxProperties", "minProperties", "properties", "required", "additionalProperties", "propertyNames"],
    ),
];

/// The value that one part of the policy's schema constrains.
#[derive(Clone)]
pub(super) struct Constrained<'a> {
    /// As a condition would write it.
    name: String,
    /// What each of the entry's tools declares for it. A mistake is reported only if it is one for all of them.
    declarations: Vec<Declared<'a>>,
}

struct SchemaCheck<'a> {
    entry: &'a ToolEntry,
    problems: &'a mut Problems,
}

pub(super) fn check(entry: &ToolEntry, tools: &[&PinnedTool], problems: &mut Problems) {
    if let Some(fragment) = &entry.fragment {
        let at = entry.source.at().key("schema");
        SchemaCheck { entry, problems }.visit(&fragment.schema, &Constrained::arguments(tools), &at);
    }
}

impl<'a> Constrained<'a> {
    pub(super) fn arguments(tools: &[&'a PinnedTool]) -> Self {
        let declarations = tools.iter().map(|tool| Declared::new(tool.signature().server_view(), Vec::new()));
        Self { name: "args".to_owned(), declarations: declarations.collect() }
    }

    pub(super) fn member(&self, name: &str) -> Self {
        let having = self.declarations.iter().filter(|declared| !declared.lacks(name));
        Self { name: format!("{}.{name}", self.name), declarations: having.map(|it| it.member(name)).collect() }
    }

    fn item(&self, index: Option<usize>) -> Self {
        let declarations = self.declarations.iter().map(|declared| declared.item(index));
        Self { name: format!("{}[]", self.name), declarations: declarations.collect() }
    }

    pub(super) fn kinds(&self) -> Kinds {
        if self.declarations.is_empty() { Kinds::JSON } else { self.declarations.iter().map(Declared::kinds).collect() }
    }

    /// The mistake, if the server accepts no such value.
    pub(super) fn check_value(&self, value: &Value) -> Option<Mistake> {
        let (name, kinds) = (&self.name, self.kinds());
        if !value.is_null() && !kinds.may_equal(Kinds::of_json(value)) {
            let message = format!("`{name}` is {kinds}, and {value} is {}", Kinds::of_json(value));
            return Some(Mistake::new(message, "in YAML, quotes make a value a string"));
        }
        let choices = self.declarations.iter().map(Declared::choices).collect::<Option<Vec<_>>>()?.concat();
        let is_impossible = !choices.is_empty() && !is_among(value, &choices);
        is_impossible.then(|| Mistake::new(format!("`{name}` is never {value}"), help_with_choices(value, &choices)))
    }
}

impl SchemaCheck<'_> {
    fn visit(&mut self, schema: &Value, value: &Constrained, at: &Location) {
        let own_kinds = Declared::new(SchemaView::default(), vec![schema]).kinds();
        let kinds =
            if value.kinds() == Kinds::JSON && schema.get("type").is_some() { own_kinds } else { value.kinds() };
        for (keyword, content) in schema.as_object().into_iter().flatten() {
            let at = at.key(keyword);
            if let Some(mistake) = check_keyword(keyword, &value.name, kinds) {
                self.problems.push(at.key_error(mistake.message).help(mistake.help).warning());
                continue;
            }
            let items = || content.as_array().into_iter().flatten().enumerate();
            let members = || content.as_object().into_iter().flatten();
            match keyword.as_str() {
                "type" if !own_kinds.may_equal(kinds) => {
                    let message = format!("the server takes {kinds} for `{}`, so no value fits both", value.name);
                    self.problems.push(at.error(message).warning());
                }
                "const" => self.check_value(content, value, &at),
                "enum" => items().for_each(|(index, choice)| self.check_value(choice, value, &at.key(index))),
                "default" => self.check_default(content, schema, value, &at),
                "required" => {
                    for (index, name) in items() {
                        self.check_name(name.as_str().unwrap_or_default(), value, &at.key(index));
                    }
                }
                "properties" => {
                    for (name, member) in members() {
                        self.check_name(name, value, &at.key(name));
                        self.visit(member, &value.member(name), &at.key(name));
                    }
                }
                "dependentRequired" | "dependentSchemas" => {
                    for (name, dependent) in members() {
                        self.check_name(name, value, &at.key(name));
                        self.visit(dependent, value, &at.key(name));
                    }
                }
                "items" | "contains" => self.visit(content, &value.item(None), &at),
                "prefixItems" => {
                    items().for_each(|(index, item)| self.visit(item, &value.item(Some(index)), &at.key(index)))
                }
                "allOf" | "anyOf" | "oneOf" => {
                    items().for_each(|(index, part)| self.visit(part, value, &at.key(index)))
                }
                "not" | "if" | "then" | "else" => self.visit(content, value, &at),
                _ => {}
            }
        }
    }

    fn check_value(&mut self, content: &Value, value: &Constrained, at: &Location) {
        if let Some(mistake) = value.check_value(content) {
            self.problems.push(mistake.at(at));
        }
    }

    fn check_default(&mut self, default: &Value, schema: &Value, value: &Constrained, at: &Location) {
        let fits = |validator: jsonschema::Validator| default.is_null() || validator.is_valid(default);
        if subschema::bounded_options().build(schema).map_or(true, fits) {
            return self.check_value(default, value, at);
        }
        let message = format!("this default breaks the schema that it is in, so a call without `{}` fails", value.name);
        self.problems.push(at.error(message).warning());
    }

    fn check_name(&mut self, name: &str, object: &Constrained, at: &Location) {
        let top = self.entry.source.at().key("schema");
        let parent = at.pointer.rsplit_once('/').map(|(parent, _)| parent);
        // These are errors, which `tool_entries` reports.
        let is_at_top = ["properties", "required"].iter().any(|key| parent == Some(&top.key(key).pointer));
        let is_injected = object.name == "args" && self.entry.inject.contains_key(name);
        let is_unknown = !object.declarations.is_empty() && object.declarations.iter().all(|it| it.lacks(name));
        if is_unknown && !is_at_top && !is_injected {
            let problem = at.key_error(format!("`{}` has no member `{name}`", object.name));
            self.problems.push(problem.suggest(name, object.declarations.iter().flat_map(Declared::names)).warning());
        }
    }
}

/// The mistake, if `keyword` has no effect on a value of these kinds.
fn check_keyword(keyword: &str, name: &str, kinds: Kinds) -> Option<Mistake> {
    let (applies_to, keywords) = KEYWORDS_BY_KIND.iter().find(|(_, keywords)| keywords.contains(&keyword))?;
    if kinds.may_equal(*applies_to) {
        return None;
    }
    let fitting = KEYWORDS_BY_KIND.iter().find(|(other, _)| kinds.overlaps(*other)).map(|(_, fitting)| fitting);
    let bound = keywords[..2].iter().position(|bound| *bound == keyword);
    let help = match (fitting, bound) {
        (Some(fitting), Some(bound)) => format!("did you mean `{}`?", fitting[bound]),
        _ if kinds.overlaps(Kinds::LIST) => "to constrain each item, put it under `items`".to_owned(),
        _ if kinds.overlaps(Kinds::MAP) => "to constrain a member, put it under `properties`".to_owned(),
        _ => format!("it applies only to {applies_to}"),
    };
    Some(Mistake::new(format!("`{keyword}` has no effect on `{name}`, which is {kinds}"), help))
}
