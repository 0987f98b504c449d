//! Compiles and evaluates one CEL expression.

use std::collections::BTreeSet;
use std::sync::Arc;

use cel::common::ast::Expr;
use cel::{ExecutionError, IdedExpr, Value as Cel};

use super::analysis::{Analysis, ArgumentUse};
use super::facts::{Facts, MissingFact, Probe};
use super::functions::{SQL_FAULT, SQL_READS_ONLY, string_literal};
use super::scope::Scope;
use super::to_json::to_json;
use super::tree::{any_node, for_each_node};
use super::uri_forms::NormalizedTree;
use super::variables::{Variables, VariablesRead};
use super::{functions, joined_patterns, projection};
use crate::caller::withheld_claims;
use crate::policy::matching::TargetKind;
use crate::yaml::{Location, Problem};

const DEPENDS_ON_SPELLING: &str = "the result depends on how the URI is spelled";

pub(crate) struct Expression {
    pub source: String,
    tree: IdedExpr,
    /// `None` unless the expression reads `tool`.
    normalized: Option<Box<NormalizedTree>>,
    /// The tree with [`SQL_FAULT`] in place of `sql_reads_only`. `None` unless the expression calls that.
    explaining: Option<Box<IdedExpr>>,
    reads: VariablesRead,
    /// How the expression uses each argument that it names.
    pub uses: Vec<ArgumentUse>,
    /// The names that the expression compares `tool` with.
    pub tools: Vec<String>,
    /// The names of the lookups that it reads.
    pub lookups: Vec<String>,
    /// Whether it reads `seen`.
    pub reads_seen: bool,
}

impl Expression {
    pub(crate) fn compile(source: &str, at: &Location) -> Result<Self, Problem> {
        Self::compile_in(Scope::Request, source, at)
    }

    pub(in crate::policy) fn compile_in(scope: Scope, source: &str, at: &Location) -> Result<Self, Problem> {
        let program = functions::ENVIRONMENT.compile(source).map_err(|errors| {
            let first = errors.errors.first();
            let detail = first.map(|error| format!("at character {}: {}", error.pos.1.max(1), error.msg));
            at.error(format!("this is not valid CEL, {}", detail.unwrap_or_default()))
        })?;
        let mut tree = program.expression().clone();
        joined_patterns::rewrite(&mut tree);
        let Analysis { reads, uses, tools, lookups, .. } = Analysis::of(&mut tree, scope, at)?;
        let normalized = reads.contains_key("tool").then(|| Box::new(NormalizedTree::of(&tree)));
        // A fault in a query is told to the caller, and it could quote a lookup's value.
        let explaining = explaining_tree(&tree).filter(|_| lookups.is_empty());
        let reads_seen = reads.contains_key("seen");
        let source = source.trim().to_owned();
        Ok(Self { source, tree, normalized, explaining, reads, uses, tools, lookups, reads_seen })
    }

    /// The syntax tree, in which some calls have been [rewritten](functions::written_name).
    pub(crate) fn tree(&self) -> &IdedExpr {
        &self.tree
    }

    /// Evaluates only the clauses that name `argument`, so that the other arguments need no values.
    pub(crate) fn holds_for_argument(&self, argument: &str, facts: Facts) -> Option<bool> {
        as_bool(self.evaluate_tree(&projection::onto(&self.tree, argument)?, facts).ok()?).ok()
    }

    pub(crate) fn reads_arguments(&self) -> bool {
        self.reads.contains_key("args")
    }

    pub(crate) fn reads_caller(&self) -> bool {
        self.reads.contains_key("caller")
    }

    pub(crate) fn reads_tool(&self) -> bool {
        self.reads.contains_key("tool")
    }

    /// Whether one caller's calls to one tool can have different results.
    pub(crate) fn varies_by_call(&self) -> bool {
        self.reads_arguments() || self.reads.contains_key("now") || self.reads_fetched()
    }

    /// Whether the expression reads `seen` or a lookup.
    pub(crate) fn reads_fetched(&self) -> bool {
        self.reads_seen || !self.lookups.is_empty()
    }

    /// What must be fetched next for the condition to have a result. In CEL, `false && x` is false and `true || x` is true
    /// even if `x` has no value, so a condition that is settled without a fact does not need it.
    pub(crate) fn missing_fact(&self, facts: Facts) -> Option<MissingFact> {
        if !self.reads_fetched() {
            return None;
        }
        let probe = Probe::default();
        self.catches(Facts { probe: Some(&probe), ..facts }).err()?;
        probe.first_missing.get().cloned()
    }

    /// The condition's result, if that is the same for all values of the `unknown` variables and fields of `caller`, and of
    /// whatever has not been fetched.
    pub(crate) fn holds_whatever(&self, unknown: &[&str], facts: Facts) -> Option<bool> {
        let probe = Probe { hidden: unknown, ..Probe::default() };
        self.holds(Facts { probe: Some(&probe), ..facts }).ok()
    }

    /// Whether it reads, at any depth, a member whose name `is_wanted`. Any text counts, since it can be an index.
    pub(crate) fn names_member(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        any_node(&self.tree, &mut |node| match &node.expr {
            Expr::Select(member) => is_wanted(&member.field),
            _ => string_literal(node).is_some_and(&is_wanted),
        })
    }

    /// Whether the expression reads any field of the caller other than `issuer` and `subject`.
    pub(crate) fn reads_claims(&self) -> bool {
        let beyond_identity =
            |fields: &BTreeSet<String>| fields.iter().any(|field| field != "issuer" && field != "subject");
        self.reads.get("caller").is_some_and(|fields| fields.as_ref().is_none_or(beyond_identity))
    }

    /// For a resource, it is an error if the result depends on which form of the URI is used.
    pub(crate) fn holds(&self, facts: Facts) -> Result<bool, String> {
        let holds = as_bool(self.evaluate_tree(&self.tree, facts)?)?;
        let Some(normalized) = self.normalized_for(facts) else { return Ok(holds) };
        for name in &normalized.forms(facts.name) {
            if as_bool(self.evaluate_tree(&normalized.tree, Facts { name, ..facts })?)? != holds {
                return Err(DEPENDS_ON_SPELLING.to_owned());
            }
        }
        Ok(holds)
    }

    /// Like [`Self::holds`], for a condition that stops or counts a request if it is true. A slash at the end of a URI
    /// does not escape it.
    pub(crate) fn catches(&self, facts: Facts) -> Result<bool, String> {
        let holds = self.holds(facts)?;
        if !holds && self.normalized_for(facts).is_some() && as_bool(self.evaluate(facts)?)? {
            return Err(DEPENDS_ON_SPELLING.to_owned());
        }
        Ok(holds)
    }

    /// What is wrong with a SQL query, if that decides the result.
    pub(crate) fn sql_fault(&self, facts: Facts) -> Option<String> {
        match self.resolve(self.explaining.as_deref()?, facts) {
            Err(ExecutionError::FunctionError { function, message }) if function == SQL_FAULT => Some(message),
            _ => None,
        }
    }

    pub(crate) fn number(&self, facts: Facts) -> Result<f64, String> {
        match self.evaluate(facts)? {
            Cel::Int(number) => Ok(number as f64),
            Cel::UInt(number) => Ok(number as f64),
            Cel::Float(number) if number.is_finite() => Ok(number),
            other => Err(format!("the result is of type {}, not a finite number", other.type_of())),
        }
    }

    pub(crate) fn text(&self, facts: Facts) -> Result<String, String> {
        match self.evaluate(facts)? {
            Cel::String(text) => Ok(Arc::unwrap_or_clone(text)),
            Cel::Int(number) => Ok(number.to_string()),
            Cel::UInt(number) => Ok(number.to_string()),
            Cel::Float(number) => Ok(number.to_string()),
            Cel::Bool(flag) => Ok(flag.to_string()),
            other => Err(format!("the result is of type {}, not a string or a number", other.type_of())),
        }
    }

    pub(crate) fn json(&self, facts: Facts) -> Result<serde_json::Value, String> {
        to_json(&self.evaluate(facts)?)
    }

    /// All spellings of a resource's URI give the same value.
    fn evaluate(&self, facts: Facts) -> Result<Cel, String> {
        match self.normalized_for(facts) {
            Some(normalized) => {
                self.evaluate_tree(&normalized.tree, Facts { name: &normalized.canonical_form(facts.name), ..facts })
            }
            None => self.evaluate_tree(&self.tree, facts),
        }
    }

    fn normalized_for(&self, facts: Facts) -> Option<&NormalizedTree> {
        self.normalized.as_deref().filter(|_| facts.kind == TargetKind::Resource)
    }

    fn evaluate_tree(&self, tree: &IdedExpr, facts: Facts) -> Result<Cel, String> {
        if self.reads_claims()
            && let Some(name) = withheld_claims(&facts.caller.claims).find(|name| names_member(tree, name))
        {
            return Err(format!("the caller's claim `{name}` is withheld"));
        }
        self.resolve(tree, facts).map_err(|error| error.to_string())
    }

    fn resolve(&self, tree: &IdedExpr, facts: Facts) -> Result<Cel, ExecutionError> {
        let variables = Variables::new(facts, &self.reads);
        let mut scope = functions::ROOT_CONTEXT.new_inner_scope();
        scope.set_variable_resolver(&variables);
        scope.resolve(tree)
    }
}

fn explaining_tree(tree: &IdedExpr) -> Option<Box<IdedExpr>> {
    let mut explaining = tree.clone();
    let mut checks_sql = false;
    for_each_node(&mut explaining, &mut |node| {
        if let Expr::Call(call) = &mut node.expr
            && call.func_name == SQL_READS_ONLY
        {
            call.func_name = SQL_FAULT.to_owned();
            checks_sql = true;
        }
    });
    checks_sql.then(|| Box::new(explaining))
}

fn names_member(tree: &IdedExpr, name: &str) -> bool {
    any_node(tree, &mut |node| match &node.expr {
        Expr::Select(select) => select.field == name,
        _ => functions::string_literal(node) == Some(name),
    })
}

fn as_bool(result: Cel) -> Result<bool, String> {
    match result {
        Cel::Bool(holds) => Ok(holds),
        other => Err(format!("the result is of type {}, not true or false", other.type_of())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::caller::Caller;
    use crate::json;
    use crate::yaml::Document;

    fn holds(source: &str, arguments: Value) -> Result<bool, String> {
        let document = Document::parse("policy.yaml".as_ref(), "a: 1".to_owned()).ok().unwrap();
        let expression = Expression::compile(source, &document.at("")).ok().unwrap();
        expression.holds(
            Facts::new(&Caller::new("idp", "alice"), TargetKind::Tool, "tool").with(&json::into_object(arguments)),
        )
    }

    #[test]
    fn an_argument_with_a_dot_in_its_name_is_not_a_nested_one() {
        let arguments = json!({ "a.b": 1, "a": { "b": 2 } });
        assert_eq!(holds("args.a.b == 2 && args['a.b'] == 1", arguments), Ok(true));
        assert!(holds("args.a.b == 1", json!({ "a.b": 1 })).is_err());
    }

    #[test]
    fn every_way_to_read_an_argument_gives_the_same_value() {
        let source = "args.n + 1 == 6 && args['n'] == 5 && has(args.n) && !has(args.m) && args.all(key, key == 'n')";
        assert_eq!(holds(source, json!({ "n": 5.0 })), Ok(true));
        assert_eq!(holds("[{'n': 1}].all(args, args.n == 1)", json!({ "n": 5 })), Ok(true));
        assert!(holds("args.m == 1", json!({ "n": 1 })).unwrap_err().contains("No such key"));
    }
}
