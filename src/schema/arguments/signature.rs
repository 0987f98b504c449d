//! The checks on a tool call's arguments, in order.

use serde_json::Value;

use super::coerce;
use super::valid::{Omissions, ValidArguments};
use super::validation::{self, MAX_VIOLATIONS};
use crate::json::schema::violation::{self, NOT_ACCEPTED, Violation};
use crate::json::{Object, ParsedObject, lookalike};
use crate::policy::{TargetKind, TargetPolicy};
use crate::schema::compile::InputSchema;
use crate::schema::view::SchemaView;
use crate::text::{closest, truncate};

/// The argument by which a caller confirms a call under `with: flag`.
pub(crate) const CONFIRM: &str = "confirm";

/// The server's schema and the policy for one tool. Its arguments must satisfy both.
#[derive(Clone, Copy)]
pub(crate) struct ToolSignature<'a> {
    /// `None` for a prompt or a resource, and offline for a tool that no lock file describes.
    pub server: Option<&'a InputSchema>,
    pub policy: &'a TargetPolicy,
}

#[derive(Debug)]
pub(crate) enum InvalidArguments {
    /// The arguments that the caller sent are invalid.
    Arguments(Vec<Violation>),
    /// A value that the gateway filled in violates a schema. The caller cannot fix that.
    Injected(Violation),
    /// A prompt's argument could be mistaken for the one of this name, which the policy reads.
    Lookalike(String),
}

impl<'a> ToolSignature<'a> {
    /// `injected` has the name and the text of each argument that the gateway fills in.
    pub(crate) fn check(
        &self,
        arguments: &ParsedObject,
        injected: Vec<(String, String)>,
    ) -> Result<ValidArguments, InvalidArguments> {
        match self.policy.target().kind {
            TargetKind::Tool => self.check_tool(arguments, injected),
            TargetKind::Prompt => self.check_prompt(arguments),
            TargetKind::Resource => Ok(ValidArguments::new(ParsedObject::default(), None, false)),
        }
    }

    /// A prompt has no schema, so only the names of its arguments are checked.
    fn check_prompt(&self, arguments: &ParsedObject) -> Result<ValidArguments, InvalidArguments> {
        let read = self.policy.arguments_read();
        match arguments.members().keys().find_map(|key| lookalike::find(key, read.iter().copied())) {
            Some(meant) => Err(InvalidArguments::Lookalike(meant.to_owned())),
            None => Ok(ValidArguments::new(arguments.clone(), None, false)),
        }
    }

    fn check_tool(
        &self,
        arguments: &ParsedObject,
        injected: Vec<(String, String)>,
    ) -> Result<ValidArguments, InvalidArguments> {
        let mut arguments = arguments.clone();
        let settings = &self.policy.settings;
        let server_view = self.server_view();
        let view = self.combined_view();

        let mut violations = self.refused_names(arguments.members(), &server_view, &view);
        if settings.coerce {
            coerce::coerce_members(arguments.edit(), &view, 0);
        }
        for (name, value) in arguments.members() {
            find_nested_lookalikes(value, &|| violation::pointer("", name), &|| view.property(name), &mut violations);
        }
        let key = self.take_key(&mut arguments, &server_view);
        let has_flag = self.take_flag(&mut arguments, &server_view, &mut violations);
        self.drop_arguments_of_other_operations(&mut arguments, &server_view);
        inject(&mut arguments, injected, &view);
        let before_defaults = self.with_defaults(&arguments).map(|filled| std::mem::replace(&mut arguments, filled));

        // Whatever has been done to the arguments, the operation that is sent is the one that was authorized.
        if let Some(operations) = &settings.operations
            && operations
                .named_in(arguments.members())
                .is_none_or(|sent| Some(sent) != self.policy.target().operation.as_deref())
        {
            violations.push(not_accepted(violation::pointer("", &operations.argument), None));
        }
        if self.has_slow_pattern()
            && let Some(violation) = validation::find_too_slow(arguments.members(), &view)
        {
            return Err(InvalidArguments::Arguments(vec![violation]));
        }
        self.validate(arguments.value(), violations)?;
        let omissions = Omissions { before_defaults, unsafe_ones: self.unsafe_omissions(arguments.members()) };
        Ok(ValidArguments::new(arguments, key, has_flag).with_omissions(omissions))
    }

    /// The arguments that the gateway adds to the listed schema.
    pub(crate) fn own_arguments(&self) -> impl Iterator<Item = &'a str> + Clone {
        let flag = self.policy.rules.uses_confirm_flag().then_some(CONFIRM);
        self.policy.settings.key_argument().into_iter().chain(flag).chain(self.own_arguments_of_any_operation())
    }

    fn own_arguments_of_any_operation(&self) -> impl Iterator<Item = &'a str> + Clone {
        self.policy.settings.operations.iter().flat_map(|operations| {
            operations.key_arguments.iter().map(String::as_str).chain(operations.uses_confirm_flag.then_some(CONFIRM))
        })
    }

    /// All operations share one listed schema, so a model may send the key or the flag with one that has no use for it.
    fn drop_arguments_of_other_operations(&self, arguments: &mut ParsedObject, server_view: &SchemaView) {
        for name in self.own_arguments_of_any_operation() {
            take_own_argument(arguments, name, server_view);
        }
    }

    /// The top level of the server's schema.
    pub(crate) fn server_view(&self) -> SchemaView<'a> {
        SchemaView::of(self.server.map(|schema| &schema.input))
    }

    /// The top level of the server's schema and the policy's schemas together.
    pub(crate) fn combined_view(&self) -> SchemaView<'a> {
        let fragments = self.policy.settings.fragments.iter().map(|fragment| &fragment.schema);
        SchemaView::of(self.server.map(|schema| &schema.input).into_iter().chain(fragments))
    }

    /// Finds the top-level arguments that may not be sent at all: injected ones, undeclared ones under `closed`, and
    /// those whose name could be mistaken for another.
    fn refused_names(&self, arguments: &Object, server_view: &SchemaView, view: &SchemaView) -> Vec<Violation> {
        let settings = &self.policy.settings;
        let is_closed = settings.closed && self.server.is_some();
        let accepted =
            server_view.names().filter(|name| !settings.inject.contains_key(*name)).chain(self.own_arguments());
        let known = view.names().chain(self.own_arguments()).chain(settings.inject.keys().map(String::as_str));
        let mut violations = Vec::new();
        for name in arguments.keys() {
            let suggestion = if settings.inject.contains_key(name) {
                None
            } else if accepted.clone().any(|accepted| accepted == name) {
                continue;
            } else if is_closed || lookalike::find(name, known.clone()).is_some() {
                closest(&truncate(name, 200), accepted.clone())
            } else {
                continue;
            };
            violations.push(not_accepted(violation::pointer("", name), suggestion));
            if violations.len() == MAX_VIOLATIONS {
                break;
            }
        }
        violations
    }

    /// Takes the idempotency key out of the arguments. A null counts as no key.
    fn take_key(&self, arguments: &mut ParsedObject, server_view: &SchemaView) -> Option<Value> {
        let name = self.policy.settings.key_argument()?;
        take_own_argument(arguments, name, server_view).filter(|key| !key.is_null())
    }

    /// Takes `confirm` out of the arguments, if a rule uses it, and returns its value.
    fn take_flag(
        &self,
        arguments: &mut ParsedObject,
        server_view: &SchemaView,
        violations: &mut Vec<Violation>,
    ) -> bool {
        if !self.policy.rules.uses_confirm_flag() {
            return false;
        }
        match take_own_argument(arguments, CONFIRM, server_view) {
            None | Some(Value::Null) => false,
            Some(Value::Bool(flag)) => flag,
            Some(Value::String(text)) if self.policy.settings.coerce && (text == "true" || text == "false") => {
                text == "true"
            }
            Some(_) => {
                violations.push(Violation::new(violation::pointer("", CONFIRM), "must be a boolean"));
                false
            }
        }
    }

    fn has_slow_pattern(&self) -> bool {
        self.server.is_some_and(|schema| schema.has_slow_pattern)
            || self.policy.settings.fragments.iter().any(|fragment| fragment.has_slow_pattern)
    }

    /// Runs the policy's validators and the server's, and adds what they find to the earlier `violations`. A violation
    /// in an injected argument is reported only if the caller's arguments have none.
    fn validate(&self, arguments: &Value, mut violations: Vec<Violation>) -> Result<(), InvalidArguments> {
        let of_policy = self.policy.settings.fragments.iter().map(|fragment| (&fragment.schema, &fragment.validator));
        let of_server = self.server.map(|schema| (&schema.input, &schema.validator));
        let operation_argument = self.policy.settings.operations.as_ref().map(|it| it.argument.as_str());
        let mut in_injected = None;
        for (schema, validator) in of_policy.chain(of_server) {
            for violation in validation::find_violations(schema, validator, arguments, operation_argument) {
                if self.is_assumed_valid(&violation) {
                    continue;
                }
                if self.is_in_injected_argument(&violation) {
                    in_injected.get_or_insert(violation);
                } else if !is_redundant(&violation, &violations) {
                    violations.push(violation);
                }
            }
        }
        if !violations.is_empty() {
            violations.truncate(MAX_VIOLATIONS);
            for violation in &mut violations {
                violation.path = truncate(&violation.path, 200).into_owned();
            }
            return Err(InvalidArguments::Arguments(violations));
        }
        match in_injected {
            Some(violation) => Err(InvalidArguments::Injected(violation)),
            None => Ok(()),
        }
    }

    /// A violation of the object as a whole may be due to any argument.
    fn is_assumed_valid(&self, violation: &Violation) -> bool {
        let argument = violation::segments(&violation.path).next();
        self.policy.settings.assumed_valid.iter().any(|assumed| argument.as_ref().is_none_or(|name| name == assumed))
    }

    fn is_in_injected_argument(&self, violation: &Violation) -> bool {
        violation::segments(&violation.path).next().is_some_and(|name| self.policy.settings.inject.contains_key(&name))
    }
}

/// Reads an argument that is meant for the gateway, and removes it unless the server declares one of the same name.
fn take_own_argument(arguments: &mut ParsedObject, name: &str, server_view: &SchemaView) -> Option<Value> {
    let value = arguments.members().get(name)?.clone();
    if !server_view.declares(name) {
        arguments.edit().shift_remove(name);
    }
    Some(value)
}

/// Adds the injected arguments, each converted from text to the type that its schema names.
fn inject(arguments: &mut ParsedObject, injected: Vec<(String, String)>, view: &SchemaView) {
    for (name, text) in injected {
        let mut value = Value::String(text.clone());
        coerce::coerce_value(&mut value, &view.property(&name), 1);
        arguments.insert(name, value, text);
    }
}

/// Whether `violation` repeats a reported one, or only says "is not accepted" of a path that is already reported.
fn is_redundant(violation: &Violation, reported: &[Violation]) -> bool {
    reported
        .iter()
        .any(|earlier| earlier == violation || earlier.path == violation.path && violation.message == NOT_ACCEPTED)
}

fn not_accepted(path: String, suggestion: Option<&str>) -> Violation {
    match suggestion {
        Some(name) => Violation::new(path, format!("{NOT_ACCEPTED}; the name is {name}")),
        None => Violation::new(path, NOT_ACCEPTED),
    }
}

/// Finds the keys inside `value` that could be mistaken for declared ones. `path` and `view` are closures so that they
/// are computed only for objects and arrays.
fn find_nested_lookalikes<'a>(
    value: &Value,
    path: &dyn Fn() -> String,
    view: &dyn Fn() -> SchemaView<'a>,
    found: &mut Vec<Violation>,
) {
    if !value.is_object() && !value.is_array() || found.len() >= MAX_VIOLATIONS {
        return;
    }
    let view = view();
    if view.is_empty() {
        return;
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        find_nested_lookalikes(item, &|| format!("{}/{index}", path()), &|| view.item(index), found);
    }
    for (name, member) in value.as_object().into_iter().flatten() {
        let path = || violation::pointer(&path(), name);
        match lookalike::find(name, view.names()) {
            Some(meant) if found.len() < MAX_VIOLATIONS => found.push(not_accepted(path(), Some(meant))),
            _ => find_nested_lookalikes(member, &path, &|| view.property(name), found),
        }
    }
}
