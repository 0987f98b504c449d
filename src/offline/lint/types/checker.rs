//! Walks an expression's syntax tree, and works out the type of each node.

use std::collections::HashSet;

use cel::IdedExpr;
use cel::common::ast::{ComprehensionExpr, Expr, ListExpr, LiteralValue};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::path::{Step, ValuePath};
use super::value_type::{Shape, Type};
use crate::caller::Caller;
use crate::offline::lint::callers::KnownCallers;
use crate::offline::lint::declared::Declared;
use crate::policy::syntax::{Kinds, LOOKUP_PREFIX, entry_nodes};
use crate::schema::SchemaView;
use crate::text::closest;

pub(super) struct Checker<'a> {
    pub callers: &'a KnownCallers<'a>,
    /// The policy's variables, and then those of the macros around the node that is being visited.
    variables: Vec<(String, Type<'a>)>,
    /// The help for each message.
    findings: IndexMap<String, Option<String>>,
    /// The arguments and members whose values the expression reads.
    paths_read: IndexSet<ValuePath>,
    /// Optional members inside arguments that are read, and those whose presence is tested.
    optional_reads: IndexSet<ValuePath>,
    presence_tests: HashSet<ValuePath>,
}

pub(super) struct Report {
    pub findings: IndexMap<String, Option<String>>,
    pub paths_read: IndexSet<ValuePath>,
}

/// What an expression does with a member.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    ReadIfPresent,
    TestPresence,
}

impl<'a> Checker<'a> {
    /// `arguments` has the shapes that `args` can have.
    pub(super) fn new(arguments: Vec<Shape<'a>>, callers: &'a KnownCallers<'a>) -> Self {
        let variables = [
            ("args", arguments),
            ("caller", vec![Shape::Caller]),
            ("tool", vec![Shape::Kinds(Kinds::STRING)]),
            ("now", vec![Shape::Kinds(Kinds::TIMESTAMP)]),
            ("seen", vec![Shape::List(Kinds::STRING.into())]),
            ("write", vec![Shape::Write]),
        ];
        Self {
            callers,
            variables: variables.map(|(name, shapes)| (name.to_owned(), Type::variable(name, shapes))).into(),
            findings: IndexMap::new(),
            paths_read: IndexSet::new(),
            optional_reads: IndexSet::new(),
            presence_tests: HashSet::new(),
        }
    }

    pub(super) fn declare_lookup(&mut self, name: &str, output_schema: Option<&'a Value>) {
        let declared = output_schema.map(|schema| Declared::new(SchemaView::of([schema]), Vec::new()));
        let shapes = vec![declared.map_or(Shape::Kinds(Kinds::JSON), Shape::Declared)];
        let path = ValuePath::of("lookups").then(Step::Member(name.to_owned()));
        self.variables.push((format!("{LOOKUP_PREFIX}{name}"), Type { shapes, path: Some(path) }));
    }

    pub(super) fn finish(mut self) -> Report {
        for path in std::mem::take(&mut self.optional_reads) {
            if !self.presence_tests.contains(&path) {
                let help = "require it or give it a `default` in the tool's `schema`".to_owned();
                self.warn(format!("`{path}` is optional, and without it this cannot be evaluated"), Some(help));
            }
        }
        Report { findings: self.findings, paths_read: self.paths_read }
    }

    pub(super) fn warn(&mut self, message: String, help: Option<String>) {
        self.findings.entry(message).or_insert(help);
    }

    /// Warns unless the value can have one of the `wanted` kinds. `user` is what needs them.
    pub(super) fn expect(&mut self, found: &Type, wanted: Kinds, user: &str) -> bool {
        let fits = found.kinds().may_equal(wanted);
        if !fits {
            let message = format!("{user} needs {wanted}, but {} is {}", found.name(), found.kinds());
            self.warn(message, found.inside_optional().map(|_| "add `.orValue(DEFAULT)`".to_owned()));
        }
        fits
    }

    pub(super) fn infer(&mut self, node: &IdedExpr) -> Type<'a> {
        match &node.expr {
            Expr::Literal(literal) => literal_shape(literal).into(),
            Expr::Ident(name) => {
                let variable = self.variables.iter().rev().find(|(known, _)| known == name);
                // Any other identifier names a type.
                variable.map_or(Kinds::ANY.into(), |(_, found)| found.clone())
            }
            Expr::Select(select) => {
                let object = self.infer(&select.operand);
                self.access(&object, &select.field, if select.test { Access::TestPresence } else { Access::Read })
            }
            Expr::List(list) => self.infer_list(list),
            Expr::Map(map) => {
                for node in map.entries.iter().flat_map(|entry| entry_nodes(&entry.expr)) {
                    self.infer(node);
                }
                Kinds::MAP.into()
            }
            Expr::Comprehension(macro_) => self.infer_macro(macro_),
            Expr::Call(call) => self.infer_call(call),
            Expr::Struct(_) | Expr::Unspecified => Kinds::ANY.into(),
        }
    }

    /// The result of `object.name`, `object.?name` or `has(object.name)`.
    pub(super) fn access(&mut self, object: &Type<'a>, name: &str, access: Access) -> Type<'a> {
        // A member of an optional value is optional itself.
        if let Some(inner) = object.inside_optional() {
            return self.access(inner, name, if access == Access::Read { Access::ReadIfPresent } else { access });
        }
        if self.expect(object, Kinds::MAP, &format!("the member `{name}`")) {
            self.check_member_name(object, name);
        }
        let member = object.member(name);
        if let Some(path) = member.path.clone().filter(ValuePath::is_in_arguments) {
            let is_optional = object.declarations().any(|object| object.declares(name) && !object.always_has(name));
            if access == Access::Read && is_optional && path.steps.len() > 1 {
                self.optional_reads.insert(path.clone());
            }
            if access == Access::TestPresence {
                self.presence_tests.insert(path);
            } else {
                self.paths_read.insert(path);
            }
        }
        match access {
            Access::Read => member,
            Access::ReadIfPresent => Shape::Optional(member).into(),
            Access::TestPresence => Kinds::BOOL.into(),
        }
    }

    /// The names of top-level arguments are checked by [`crate::offline::lint::argument_names`].
    fn check_member_name(&mut self, object: &Type, name: &str) {
        let is_nested = object.path.as_ref().is_none_or(|path| !path.steps.is_empty());
        let lacks = |shape: &Shape| matches!(shape, Shape::Declared(declared) if declared.lacks(name));
        let known: Vec<_> = match &object.shapes[..] {
            [Shape::Caller] if !Caller::FIELDS.contains(&name) => Caller::FIELDS.into(),
            shapes @ [_, ..] if is_nested && shapes.iter().all(lacks) => {
                object.declarations().flat_map(|declared| declared.names()).collect()
            }
            _ => return,
        };
        let help = match closest(name, known.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("its members are {}", known.join(", ")),
        };
        self.warn(format!("{} has no member `{name}`", object.name()), Some(help));
    }

    fn infer_list(&mut self, list: &ListExpr) -> Type<'a> {
        let mut items = Type::default();
        for element in &list.elements {
            items = items.or(self.infer(element));
        }
        if list.optional_indices.is_empty() { Shape::List(items).into() } else { Kinds::LIST.into() }
    }

    /// `all`, `exists`, `map` and `filter` are each parsed into a loop with an accumulator.
    fn infer_macro(&mut self, macro_: &ComprehensionExpr) -> Type<'a> {
        let range = self.infer(&macro_.iter_range);
        self.expect(&range, Kinds::LIST | Kinds::MAP, "a macro such as `all` or `exists`");
        let is_over_list = macro_.iter_var2.is_none() && !range.kinds().overlaps(Kinds::MAP);
        let item = if is_over_list { range.item(None) } else { Kinds::ANY.into() };
        let start = self.infer(&macro_.accu_init);

        let outer_count = self.variables.len();
        self.variables.push((macro_.iter_var.clone(), item));
        self.variables.extend(macro_.iter_var2.iter().map(|name| (name.clone(), Kinds::ANY.into())));
        self.variables.push((macro_.accu_var.clone(), start.clone()));
        let after_step = self.infer(&macro_.loop_step);
        self.variables.push((macro_.accu_var.clone(), start.or(after_step)));
        let result = self.infer(&macro_.result);
        self.variables.truncate(outer_count);
        result
    }
}

fn literal_shape<'a>(literal: &LiteralValue) -> Shape<'a> {
    match literal {
        LiteralValue::Boolean(flag) => Shape::Constant((*flag.inner()).into()),
        LiteralValue::Double(number) => Shape::Constant((*number.inner()).into()),
        LiteralValue::Int(number) => Shape::Constant((*number.inner()).into()),
        LiteralValue::String(text) => Shape::Constant(text.inner().into()),
        LiteralValue::Null => Shape::Constant(Value::Null),
        LiteralValue::UInt(_) => Shape::Kinds(Kinds::UINT),
        LiteralValue::Bytes(_) => Shape::Kinds(Kinds::BYTES),
    }
}
