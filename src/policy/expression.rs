//! CEL expressions over `caller`, `tool`, `args` and `now`.

use std::collections::BTreeSet;
use std::sync::Arc;

use cel::common::ast::{EntryExpr, Expr, operators};
use cel::{IdedExpr, Value as Cel};

use super::facts::{Facts, Reads, Variables};
use super::functions::{self, literal};
use crate::caller::Caller;
use crate::yaml::{Location, Problem};

const VARIABLES: [&str; 4] = ["caller", "tool", "args", "now"];
const TYPE_NAMES: [&str; 11] =
    ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type", "google"];

pub(crate) struct Expression {
    pub source: String,
    tree: IdedExpr,
    reads: Reads,
    /// What it does with arguments that it names.
    pub uses: Vec<ArgumentUse>,
    /// The names that it compares `tool` with.
    pub tools: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum ArgumentUse {
    Reads(String),
    /// `has(args.x)` or `"x" in args`.
    Tests(String),
    /// `args.x.startsWith(prefix)`.
    StartsWith(String, String),
}

impl ArgumentUse {
    pub(crate) fn argument(&self) -> &str {
        let (Self::Reads(name) | Self::Tests(name) | Self::StartsWith(name, _)) = self;
        name
    }
}

impl Expression {
    pub(crate) fn compile(source: &str, at: &Location) -> Result<Self, Problem> {
        let program = functions::ENVIRONMENT.compile(source).map_err(|errors| {
            let first = errors.errors.first();
            let detail = first.map(|error| format!("at character {}: {}", error.pos.1.max(1), error.msg));
            at.error(format!("this is not valid CEL, {}", detail.unwrap_or_default()))
        })?;
        let mut tree = program.expression().clone();
        let mut expression = Self {
            source: source.trim().to_owned(),
            tree: IdedExpr::default(),
            reads: Reads::default(),
            uses: Vec::new(),
            tools: Vec::new(),
        };
        expression.inspect(&mut tree, &mut Vec::new(), at)?;
        Ok(Self { tree, ..expression })
    }

    pub(crate) fn reads_arguments(&self) -> bool {
        self.reads.contains_key("args")
    }

    pub(crate) fn reads_tool(&self) -> bool {
        self.reads.contains_key("tool")
    }

    /// Whether one caller's calls to one tool can come out differently.
    pub(crate) fn varies_by_call(&self) -> bool {
        self.reads_arguments() || self.reads.contains_key("now")
    }

    /// Whether it reads more of the caller than issuer and subject.
    pub(crate) fn reads_claims(&self) -> bool {
        let beyond_identity =
            |fields: &BTreeSet<String>| fields.iter().any(|field| field != "issuer" && field != "subject");
        self.reads.get("caller").is_some_and(|fields| fields.as_ref().is_none_or(beyond_identity))
    }

    pub(crate) fn holds(&self, facts: Facts) -> Result<bool, String> {
        match self.evaluate(facts)? {
            Cel::Bool(holds) => Ok(holds),
            other => Err(format!("it gives a {}, not true or false", other.type_of())),
        }
    }

    pub(crate) fn number(&self, facts: Facts) -> Result<f64, String> {
        match self.evaluate(facts)? {
            Cel::Int(number) => Ok(number as f64),
            Cel::UInt(number) => Ok(number as f64),
            Cel::Float(number) if number.is_finite() => Ok(number),
            other => Err(format!("it gives a {}, not a finite number", other.type_of())),
        }
    }

    pub(crate) fn text(&self, facts: Facts) -> Result<String, String> {
        match self.evaluate(facts)? {
            Cel::String(text) => Ok(Arc::unwrap_or_clone(text)),
            Cel::Int(number) => Ok(number.to_string()),
            Cel::UInt(number) => Ok(number.to_string()),
            Cel::Float(number) => Ok(number.to_string()),
            Cel::Bool(flag) => Ok(flag.to_string()),
            other => Err(format!("it gives a {}, not a string or a number", other.type_of())),
        }
    }

    fn evaluate(&self, facts: Facts) -> Result<Cel, String> {
        let variables = Variables::new(facts, &self.reads);
        let mut scope = functions::ROOT.new_inner_scope();
        scope.set_variable_resolver(&variables);
        scope.resolve(&self.tree).map_err(|error| error.to_string())
    }

    /// Refuses names that could never resolve, and notes what is read. `bound` holds the variables of
    /// the macros around `node`.
    fn inspect(&mut self, node: &mut IdedExpr, bound: &mut Vec<String>, at: &Location) -> Result<(), Problem> {
        if let Some((variable, field, is_test)) = field_access(node, bound) {
            if variable == "caller" && !Caller::FIELDS.contains(&field) {
                return Err(at
                    .error(format!("a caller has no `{field}`"))
                    .help("a claim is caller.claims.NAME")
                    .suggest(field, Caller::FIELDS));
            }
            if variable == "args" {
                self.uses.push(if is_test { ArgumentUse::Tests } else { ArgumentUse::Reads }(field.to_owned()));
            }
            if let Some(fields) = self.reads.entry(variable.to_owned()).or_insert(Some(BTreeSet::new())) {
                fields.insert(field.to_owned());
            }
            return Ok(());
        }
        let outer = bound.len();
        let children: Vec<&mut IdedExpr> = match &mut node.expr {
            Expr::Ident(name) if bound.contains(name) || TYPE_NAMES.contains(&name.as_str()) => Vec::new(),
            Expr::Ident(name) if VARIABLES.contains(&name.as_str()) => {
                self.reads.insert(name.clone(), None);
                Vec::new()
            }
            Expr::Ident(name) => {
                let problem = at.error(format!("there is no variable `{name}`"));
                return Err(problem
                    .help("there are caller, tool, args and now; a string needs quotes")
                    .suggest(name, VARIABLES));
            }
            Expr::Call(call) => {
                let target = call.target.as_ref().and_then(|target| field_access(target, bound));
                if let (Some(("args", field, _)), "startsWith", Some(prefix)) =
                    (target, call.func_name.as_str(), call.args.first().and_then(literal))
                {
                    self.uses.push(ArgumentUse::StartsWith(field.to_owned(), prefix.to_owned()));
                }
                let is_tool = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == "tool" && !bound.contains(name));
                if [operators::EQUALS, operators::NOT_EQUALS, operators::IN].contains(&call.func_name.as_str())
                    && call.args.iter().any(is_tool)
                {
                    let listed = call
                        .args
                        .iter()
                        .filter_map(|it| if let Expr::List(list) = &it.expr { Some(&list.elements) } else { None });
                    self.tools.extend(call.args.iter().chain(listed.flatten()).filter_map(literal).map(str::to_owned));
                }
                functions::prepare(call, at)?;
                call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
            }
            Expr::Comprehension(macro_) => {
                self.inspect(&mut macro_.iter_range, bound, at)?;
                bound.extend([&macro_.iter_var, &macro_.accu_var].into_iter().chain(&macro_.iter_var2).cloned());
                vec![&mut macro_.accu_init, &mut macro_.loop_cond, &mut macro_.loop_step, &mut macro_.result]
            }
            Expr::Select(select) => vec![&mut select.operand],
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => map
                .entries
                .iter_mut()
                .flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(field) => vec![&mut field.value],
                })
                .collect(),
            Expr::Struct(_) => return Err(at.error("conditions cannot build messages")),
            Expr::Literal(_) | Expr::Unspecified => Vec::new(),
        };
        children.into_iter().try_for_each(|child| self.inspect(child, bound, at))?;
        bound.truncate(outer);
        Ok(())
    }
}

/// `args.x`, `args["x"]`, `has(args.x)` or `"x" in args`, and the same of `caller`: the variable,
/// the field, and whether it is only tested for.
fn field_access<'a>(node: &'a IdedExpr, bound: &[String]) -> Option<(&'a str, &'a str, bool)> {
    let (operand, field, is_test) = match &node.expr {
        Expr::Select(select) => (&*select.operand, select.field.as_str(), select.test),
        Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
            (operators::INDEX, [operand, key]) => (operand, literal(key)?, false),
            (operators::IN, [key, operand]) => (operand, literal(key)?, true),
            _ => return None,
        },
        _ => return None,
    };
    match &operand.expr {
        Expr::Ident(name) if (name == "args" || name == "caller") && !bound.contains(name) => {
            Some((name, field, is_test))
        }
        _ => None,
    }
}
