//! Checks one expression for each of the tools that it is evaluated for.

use cel::IdedExpr;
use cel::common::ast::Expr;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::checker::{Checker, Report};
use super::path::ValuePath;
use super::value_type::Shape;
use crate::idempotency::PER_TOKEN_CLAIMS;
use crate::offline::lint::callers::KnownCallers;
use crate::offline::lint::guard::{Clause, Guard, Purpose};
use crate::policy::syntax::{Kinds, any_node};
use crate::policy::{Expression, Lookup, ToolEntry};
use crate::yaml::{Location, Problems};

/// Gives the arguments and their members whose values the expression reads.
pub(in crate::offline::lint) fn check(
    guard: &Guard,
    clause: &Clause,
    callers: &KnownCallers,
    problems: &mut Problems,
) -> IndexSet<ValuePath> {
    let passes = passes(guard, clause);
    let pass_count = passes.len();
    let mut paths_read = IndexSet::new();
    let mut findings = IndexMap::<String, (Option<String>, Vec<String>)>::new();
    for (target, arguments) in passes {
        let report = run(clause, arguments, &guard.lookups, callers);
        paths_read.extend(report.paths_read);
        for (message, help) in report.findings {
            findings.entry(message).or_insert((help, Vec::new())).1.push(target.clone());
        }
    }
    for (message, (help, targets)) in findings {
        let message = if targets.len() < pass_count { format!("in {}, {message}", targets[0]) } else { message };
        report(&clause.at, message, help, problems);
    }
    paths_read
}

pub(in crate::offline::lint) fn check_records_by(entry: &ToolEntry, callers: &KnownCallers, problems: &mut Problems) {
    let Some(expression) = &entry.records_by else { return };
    let at = entry.source.at().key("idempotency").key("by");
    check_callers_group(expression, at, "a retry would then run the write again", callers, problems);
}

/// Checks a `by` that reads only the caller. `danger` says what follows if its value changes.
pub(in crate::offline::lint) fn check_callers_group(
    expression: &Expression,
    at: Location,
    danger: &str,
    callers: &KnownCallers,
    problems: &mut Problems,
) {
    let clause = Clause { expression, at, purpose: Purpose::Groups };
    let names_claim = |claim: &&str| any_node(expression.tree(), &mut |node| is_access_to(node, claim));
    if let Some(claim) = PER_TOKEN_CLAIMS.into_iter().find(names_claim) {
        report(&clause.at, format!("`{claim}` changes when a token is renewed, and {danger}"), None, problems);
    }
    for (message, help) in run(&clause, Vec::new(), &[], callers).findings {
        report(&clause.at, message, help, problems);
    }
}

fn is_access_to(node: &IdedExpr, member: &str) -> bool {
    matches!(&node.expr, Expr::Select(select) if select.field == member)
}

/// The shapes of `args` to check the expression with, each with the name of what has them. Two tools may give one
/// argument different types, so each has a pass of its own, unless the expression can tell them apart by `tool`.
fn passes<'a>(guard: &'a Guard, clause: &Clause) -> Vec<(String, Vec<Shape<'a>>)> {
    let of_tools =
        guard.tools.iter().map(|tool| (format!("`{}`", tool.name()), vec![Shape::Declared(tool.arguments())]));
    let mut passes: Vec<_> = of_tools.collect();
    if guard.names_prompts() {
        passes.push(("a prompt".to_owned(), vec![Shape::PromptArguments]));
    }
    if passes.is_empty() || guard.names_tools() && guard.tools.is_empty() {
        passes.push(("a tool".to_owned(), vec![Shape::Kinds(Kinds::MAP)]));
    }
    // In a guard that also names tools, an argument need not be a prompt's at all.
    let is_mixed = guard.names_prompts() && guard.names_tools();
    if clause.expression.reads_tool() || !clause.expression.reads_arguments() {
        return vec![(String::new(), passes.into_iter().flat_map(|(_, shapes)| shapes).collect())];
    }
    passes.retain(|(_, shapes)| !(is_mixed && matches!(shapes[..], [Shape::PromptArguments])));
    passes
}

fn run<'a>(
    clause: &Clause,
    arguments: Vec<Shape<'a>>,
    lookups: &[(&Lookup, Option<&'a Value>)],
    callers: &'a KnownCallers<'a>,
) -> Report {
    let mut checker = Checker::new(arguments, callers);
    for (lookup, output_schema) in lookups {
        checker.declare_lookup(&lookup.name, *output_schema);
    }
    let result = checker.infer(clause.expression.tree());
    let (key, wanted) = match clause.purpose {
        Purpose::Admits | Purpose::Catches => ("`when`", Kinds::BOOL),
        Purpose::Verifies => ("`verify`", Kinds::BOOL),
        // A timestamp is sent as text.
        Purpose::LooksUp(kinds) if result.kinds() == Kinds::TIMESTAMP && kinds.may_equal(Kinds::STRING) => {
            ("the argument", Kinds::TIMESTAMP)
        }
        Purpose::LooksUp(kinds) => ("the argument", kinds),
        Purpose::Groups => ("`by`", Kinds::STRING | Kinds::NUMBER | Kinds::BOOL),
        Purpose::Charges => ("`sum`", Kinds::NUMBER),
    };
    checker.expect(&result, wanted, key);
    checker.finish()
}

fn report(at: &Location, message: String, help: Option<String>, problems: &mut Problems) {
    let problem = at.error(message).warning();
    problems.push(match help {
        Some(help) => problem.help(help),
        None => problem,
    });
}
