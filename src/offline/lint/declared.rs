//! What a tool's schemas say about one value in its arguments.

use indexmap::IndexSet;
use serde_json::Value;

use crate::policy::syntax::Kinds;
use crate::schema::SchemaView;
use crate::text::closest;

#[derive(Clone)]
pub(super) struct Declared<'a> {
    server: SchemaView<'a>,
    /// The parts of the policy's schemas that always apply to the value. Those under a combinator are left out.
    policy: Vec<&'a Value>,
}

impl<'a> Declared<'a> {
    pub(super) fn new(server: SchemaView<'a>, policy: Vec<&'a Value>) -> Self {
        Self { server, policy }
    }

    pub(super) fn member(&self, name: &str) -> Self {
        let policy = self.policy.iter().filter_map(|schema| schema["properties"].get(name));
        Self::new(self.server.property(name), policy.collect())
    }

    /// `None` stands for any item of the list.
    pub(super) fn item(&self, index: Option<usize>) -> Self {
        let policy = self.policy.iter().filter(|schema| schema.get("prefixItems").is_none());
        let policy = policy.filter_map(|schema| schema.get("items"));
        Self::new(self.server.item(index.unwrap_or(usize::MAX)), policy.collect())
    }

    /// The members that the server declares.
    pub(super) fn names(&self) -> impl Iterator<Item = &'a str> + Clone {
        self.server.names()
    }

    /// Whether the server lists the object's members, and `name` is not among them.
    pub(super) fn lacks(&self, name: &str) -> bool {
        self.names().next().is_some() && !self.server.declares(name) && !self.server.has_unnamed_members()
    }

    pub(super) fn declares(&self, name: &str) -> bool {
        self.server.declares(name)
    }

    /// Whether a valid object has the member by the time a condition sees it.
    pub(super) fn always_has(&self, name: &str) -> bool {
        let is_ensured = |schema: &&Value| {
            !schema["properties"][name]["default"].is_null()
                || schema["required"].as_array().is_some_and(|required| required.iter().any(|it| it == name))
        };
        self.server.requires(name) || self.policy.iter().any(is_ensured)
    }

    pub(super) fn server_default(&self) -> Option<&'a Value> {
        self.server.default_value().filter(|default| !default.is_null())
    }

    pub(super) fn has_default(&self) -> bool {
        self.server_default().is_some() || self.policy.iter().any(|schema| !schema["default"].is_null())
    }

    pub(super) fn kinds(&self) -> Kinds {
        let of_policy = self.policy.iter().map(|schema| SchemaView::of([*schema]));
        let mut known = [self.server.clone()].into_iter().chain(of_policy).filter_map(|view| kinds_in(&view));
        known.next().unwrap_or(Kinds::JSON)
    }

    /// The only values that pass validation, null aside. `None` if the schemas do not list them.
    pub(super) fn choices(&self) -> Option<Vec<&'a Value>> {
        let of_policy = self.policy.iter().filter_map(|schema| SchemaView::of([*schema]).choices());
        self.server.choices().into_iter().chain(of_policy).min_by_key(Vec::len)
    }
}

fn kinds_in(view: &SchemaView) -> Option<Kinds> {
    let of_types = view.types().into_iter().map(Kinds::of_schema_type);
    let of_choices = view.choices().into_iter().flatten().map(Kinds::of_json);
    let kinds: Kinds = of_types.chain(of_choices).collect();
    (kinds != Kinds::NONE && !view.has_untyped_branch()).then_some(kinds)
}

/// Whether `value` is one of `choices`. Numbers are compared by their value, so that 1 is 1.0.
pub(super) fn is_among(value: &Value, choices: &[&Value]) -> bool {
    value.is_null()
        || choices.iter().any(|choice| *choice == value || value.is_number() && choice.as_f64() == value.as_f64())
}

/// What to write in place of a value that is not among `choices`.
pub(super) fn help_with_choices(value: &Value, choices: &[&Value]) -> String {
    const MAX_SHOWN: usize = 8;
    if let Some(meant) = value.as_str().and_then(|text| closest(text, choices.iter().filter_map(|it| it.as_str()))) {
        return format!("did you mean `{meant}`?");
    }
    let distinct: IndexSet<_> = choices.iter().map(|choice| choice.to_string()).collect();
    let shown: Vec<_> = distinct.iter().take(MAX_SHOWN).cloned().collect();
    let more = if distinct.len() > MAX_SHOWN { " and more" } else { "" };
    format!("its values are {}{more}", shown.join(", "))
}
