//! Checks the names of labels. A rule on a label that nothing sets loads, runs and never applies.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::Expr;

use super::callers::KnownCallers;
use super::guard::Guard;
use super::types;
use crate::offline::project::Project;
use crate::policy::Label;
use crate::policy::syntax::{LOOKUP_PREFIX, any_node, string_literal};
use crate::text::near_miss;
use crate::yaml::Problems;

pub(super) fn check(project: &Project, guards: &[Guard], callers: &KnownCallers, problems: &mut Problems) {
    let given = project.label_names();
    for clause in guards.iter().flat_map(|guard| &guard.clauses).filter(|clause| clause.expression.reads_seen) {
        for name in names_compared(clause.expression.tree()).iter().filter(|name| !given.contains(name.as_str())) {
            let problem = clause.at.error(format!("no policy gives the label `{name}`, so it is never in `seen`"));
            problems
                .push(problem.help("give it to calls under `labels`").suggest(name, given.iter().copied()).warning());
        }
    }
    let policies = || project.policies.by_upstream.values();
    for label in policies().flat_map(|policy| &policy.labels).filter(|it| !Label::STANDARD.contains(&it.name.as_str()))
    {
        if let Some(meant) = near_miss(&label.name, Label::STANDARD) {
            let problem =
                label.source.at().key("label").error(format!("`toolgate flows` does not read `{}`", label.name));
            problems.push(problem.help(format!("did you mean `{meant}`?")).warning());
        }
    }
    if let Some(by) = policies().find_map(|policy| policy.labels_by.as_ref()) {
        let danger = "a client would then start a fresh list of labels";
        types::check_callers_group(by, project.config.at("/labels/by"), danger, callers, problems);
    }
}

/// The texts in those parts of a condition that read nothing but `seen`, and only compare it.
fn names_compared(tree: &IdedExpr) -> BTreeSet<String> {
    let is_seen = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == "seen");
    let is_anything_else = |node: &IdedExpr| match &node.expr {
        Expr::Ident(name) => {
            ["args", "caller", "tool", "now"].contains(&name.as_str()) || name.starts_with(LOOKUP_PREFIX)
        }
        Expr::Call(call) => call.target.is_some() || call.func_name.ends_with("matches"),
        _ => false,
    };
    let mut names = BTreeSet::new();
    any_node(tree, &mut |part| {
        if any_node(part, &mut |node| is_seen(node)) && !any_node(part, &mut |node| is_anything_else(node)) {
            any_node(part, &mut |node| {
                names.extend(string_literal(node).map(str::to_owned));
                false
            });
        }
        false
    });
    names
}
