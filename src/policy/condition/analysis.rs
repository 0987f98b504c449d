//! Walks an expression's syntax tree at load time, to refuse names that can never resolve and to record what it reads.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, operators};

use super::functions::{self, string_literal};
use super::joined_patterns::chain_parts;
use super::scope::{LOOKUP_PREFIX, Scope};
use super::variables::VariablesRead;
use crate::caller::Caller;
use crate::yaml::{Location, Problem};

const TYPE_NAMES: [&str; 11] =
    ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type", "google"];

#[derive(Debug, PartialEq)]
pub(crate) enum ArgumentUse {
    /// `args.x` or `args["x"]`.
    Reads(String),
    /// `has(args.x)` or `"x" in args`.
    TestsPresence(String),
    /// `args.?x` or `args[?"x"]`.
    ReadsIfPresent(String),
    /// `args.x.startsWith(prefix)`. The prefix may go on with `+`.
    StartsWith(String, String),
}

impl ArgumentUse {
    pub(crate) fn argument(&self) -> &str {
        let (Self::Reads(name) | Self::TestsPresence(name) | Self::ReadsIfPresent(name) | Self::StartsWith(name, _)) =
            self;
        name
    }
}

#[derive(Default)]
pub(super) struct Analysis {
    pub reads: VariablesRead,
    pub uses: Vec<ArgumentUse>,
    /// The names that `tool` is compared with.
    pub tools: Vec<String>,
    /// The lookups that are read.
    pub lookups: Vec<String>,
    scope: Scope,
    /// The variables of the macros around the node being visited. They shadow the policy's variables.
    macro_variables: Vec<String>,
}

/// `args.x`, `args["x"]`, `has(args.x)` or `"x" in args`, or the same on `caller`.
struct FieldAccess<'a> {
    variable: &'a str,
    field: &'a str,
    is_presence_test: bool,
}

impl Analysis {
    /// Also rewrites the function calls in `tree`: see [`functions::prepare_call`]. Each `lookups.NAME` becomes one identifier.
    pub(super) fn of(tree: &mut IdedExpr, scope: Scope, at: &Location) -> Result<Self, Problem> {
        let mut analysis = Self { scope, ..Self::default() };
        analysis.visit(tree, at)?;
        Ok(analysis)
    }

    fn visit(&mut self, node: &mut IdedExpr, at: &Location) -> Result<(), Problem> {
        if let Some(access) = self.field_access(node) {
            return self.record_field(access, at);
        }
        if let Expr::Select(select) = &node.expr {
            match self.variable_name(&select.operand).filter(|name| self.scope.variables().contains(name)) {
                Some("lookups") if !select.test => {
                    self.record_lookup(&select.field);
                    node.expr = Expr::Ident(format!("{LOOKUP_PREFIX}{}", select.field));
                    return Ok(());
                }
                Some("write") if select.field != "started" => {
                    let problem = at.error(format!("`write` has no field `{}`", select.field));
                    return Err(problem.help("its only field is `started`"));
                }
                _ => {}
            }
        }
        match &mut node.expr {
            Expr::Ident(name) => self.record_variable(name, at),
            Expr::Call(call) => {
                self.record_optional_read(call);
                self.record_prefix_test(call);
                self.record_tool_comparison(call);
                functions::prepare_call(call, at)?;
                self.visit_all(call.target.as_deref_mut().into_iter().chain(&mut call.args), at)
            }
            Expr::Comprehension(macro_) => {
                self.visit(&mut macro_.iter_range, at)?;
                let outer_count = self.macro_variables.len();
                self.macro_variables
                    .extend([&macro_.iter_var, &macro_.accu_var].into_iter().chain(&macro_.iter_var2).cloned());
                self.visit_all(
                    [&mut macro_.accu_init, &mut macro_.loop_cond, &mut macro_.loop_step, &mut macro_.result],
                    at,
                )?;
                self.macro_variables.truncate(outer_count);
                Ok(())
            }
            Expr::Select(select) => self.visit(&mut select.operand, at),
            Expr::List(list) => self.visit_all(&mut list.elements, at),
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    match &mut entry.expr {
                        EntryExpr::MapEntry(entry) => self.visit_all([&mut entry.key, &mut entry.value], at)?,
                        EntryExpr::StructField(field) => self.visit(&mut field.value, at)?,
                    }
                }
                Ok(())
            }
            Expr::Struct(_) => Err(at.error("an expression cannot construct a protobuf message")),
            Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }

    fn visit_all<'a>(
        &mut self,
        nodes: impl IntoIterator<Item = &'a mut IdedExpr>,
        at: &Location,
    ) -> Result<(), Problem> {
        for node in nodes {
            self.visit(node, at)?;
        }
        Ok(())
    }

    fn record_field(&mut self, access: FieldAccess, at: &Location) -> Result<(), Problem> {
        let FieldAccess { variable, field, is_presence_test } = access;
        if variable == "caller" && !Caller::FIELDS.contains(&field) {
            let problem = at.error(format!("`caller` has no field `{field}`"));
            return Err(problem.help("to read a claim, write caller.claims.NAME").suggest(field, Caller::FIELDS));
        }
        if variable == "args" {
            let name = field.to_owned();
            self.uses.push(if is_presence_test { ArgumentUse::TestsPresence(name) } else { ArgumentUse::Reads(name) });
        }
        if let Some(fields) = self.reads.entry(variable.to_owned()).or_insert(Some(BTreeSet::new())) {
            fields.insert(field.to_owned());
        }
        Ok(())
    }

    fn record_lookup(&mut self, name: &str) {
        if !self.lookups.iter().any(|known| known == name) {
            self.lookups.push(name.to_owned());
        }
    }

    /// Records a variable that is read as a whole.
    fn record_variable(&mut self, name: &str, at: &Location) -> Result<(), Problem> {
        if self.is_macro_variable(name) || TYPE_NAMES.contains(&name) {
            return Ok(());
        }
        let variables = self.scope.variables();
        if !variables.contains(&name) {
            if let Some(places) = Scope::places_of(name) {
                return Err(at.error(format!("`{name}` can be read only in {places}")));
            }
            let help = format!("the variables are {}; a string needs quotes", variables.join(", "));
            let problem = at.error(format!("there is no variable `{name}`")).help(help);
            return Err(problem.suggest(name, variables.iter().copied()));
        }
        // A test of whether a lookup has a value would let a rule grant on a tool's error.
        if name == "lookups" {
            let problem = at.error("a lookup can be read only as `lookups.NAME`");
            return Err(problem.help("a lookup that fails has no value, and a condition on it then never grants"));
        }
        self.reads.insert(name.to_owned(), None);
        Ok(())
    }

    fn record_optional_read(&mut self, call: &CallExpr) {
        if [operators::OPT_SELECT, operators::OPT_INDEX].contains(&call.func_name.as_str())
            && let [operand, key] = &call.args[..]
            && self.variable_name(operand) == Some("args")
            && let Some(name) = string_literal(key)
        {
            self.uses.push(ArgumentUse::ReadsIfPresent(name.to_owned()));
        }
    }

    /// Records `args.x.startsWith("prefix")`.
    fn record_prefix_test(&mut self, call: &CallExpr) {
        if call.func_name == "startsWith"
            && let Some(access) = call.target.as_ref().and_then(|target| self.field_access(target))
            && access.variable == "args"
            && let Some(prefix) = call.args.first().and_then(|prefix| string_literal(chain_parts(prefix)[0]))
        {
            self.uses.push(ArgumentUse::StartsWith(access.field.to_owned(), prefix.to_owned()));
        }
    }

    /// Records the names in `tool == "a"`, `tool != "a"` and `tool in ["a", "b"]`.
    fn record_tool_comparison(&mut self, call: &CallExpr) {
        let is_comparison =
            [operators::EQUALS, operators::NOT_EQUALS, operators::IN].contains(&call.func_name.as_str());
        if !is_comparison || !call.args.iter().any(|operand| self.variable_name(operand) == Some("tool")) {
            return;
        }
        for operand in &call.args {
            match &operand.expr {
                Expr::List(list) => {
                    self.tools.extend(list.elements.iter().filter_map(string_literal).map(str::to_owned))
                }
                _ => self.tools.extend(string_literal(operand).map(str::to_owned)),
            }
        }
    }

    fn field_access<'a>(&self, node: &'a IdedExpr) -> Option<FieldAccess<'a>> {
        let access = |operand: &'a IdedExpr, field: &'a str, is_presence_test: bool| {
            let variable = self.variable_name(operand).filter(|name| matches!(*name, "args" | "caller"))?;
            Some(FieldAccess { variable, field, is_presence_test })
        };
        match &node.expr {
            Expr::Select(select) => access(&select.operand, &select.field, select.test),
            Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
                (operators::INDEX, [operand, key]) => access(operand, string_literal(key)?, false),
                (operators::IN, [key, operand]) => access(operand, string_literal(key)?, true),
                _ => None,
            },
            _ => None,
        }
    }

    /// The identifier that `node` is, unless a macro binds it.
    fn variable_name<'a>(&self, node: &'a IdedExpr) -> Option<&'a str> {
        match &node.expr {
            Expr::Ident(name) if !self.is_macro_variable(name) => Some(name),
            _ => None,
        }
    }

    fn is_macro_variable(&self, name: &str) -> bool {
        self.macro_variables.iter().any(|variable| variable == name)
    }
}
