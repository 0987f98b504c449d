//! Finds where an expression joins a claim or an argument into a pattern with `+`, and has the value checked at run time.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, ListExpr, LiteralValue, operators};

use super::functions::{PatternFunction, SQL_READS_ONLY, Syntax, written_name};
use super::tree::{any_node, children_mut};

/// The variables whose values come from the request. Those of the macros around a node are added as it is visited.
#[derive(Clone)]
struct Inputs(Vec<String>);

pub(super) fn rewrite(tree: &mut IdedExpr) {
    visit(tree, None, &Inputs(["caller", "args", "tool"].map(str::to_owned).into()));
}

/// The syntax of the patterns and the arguments that hold them, if the call takes any. Those are its last arguments.
pub(crate) fn patterns_of(call: &CallExpr) -> Option<(Syntax, &[IdedExpr])> {
    let syntax = match written_name(call) {
        SQL_READS_ONLY => return Some((Syntax::Sql, call.args.get(2..)?)),
        "matches" => Syntax::Regex,
        name => PatternFunction::named(name)?.syntax,
    };
    Some((syntax, std::slice::from_ref(call.args.last()?)))
}

/// `within` is the syntax of the pattern that `node` is part of.
fn visit(node: &mut IdedExpr, within: Option<Syntax>, inputs: &Inputs) {
    if let Some(syntax) = within {
        replace_chain(node, syntax, inputs);
    }
    match &mut node.expr {
        Expr::Call(call) => {
            let syntax = patterns_of(call).map(|(syntax, _)| syntax);
            let first_pattern = call.args.len() - patterns_of(call).map_or(0, |(_, patterns)| patterns.len());
            for (index, argument) in call.args.iter_mut().enumerate() {
                visit(
                    argument,
                    if syntax.is_some() { syntax.filter(|_| index >= first_pattern) } else { within },
                    inputs,
                );
            }
            if let Some(target) = &mut call.target {
                visit(target, within.filter(|_| syntax.is_none()), inputs);
            }
        }
        Expr::Comprehension(macro_) => {
            let mut inner = inputs.clone();
            if inputs.reach(&macro_.iter_range) {
                inner.0.extend([&macro_.iter_var].into_iter().chain(&macro_.iter_var2).cloned());
            }
            let range_syntax = syntax_of_items(macro_).or(within);
            visit(&mut macro_.iter_range, range_syntax, inputs);
            visit(&mut macro_.loop_step, within, &inner);
        }
        _ => {
            for child in children_mut(node) {
                visit(child, within, inputs);
            }
        }
    }
}

/// The syntax in which a macro uses its items as patterns, as in `patterns.exists(p, path_matches(args.path, p))`.
fn syntax_of_items(macro_: &ComprehensionExpr) -> Option<Syntax> {
    let is_item = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if *name == macro_.iter_var);
    let mut found = None;
    any_node(&macro_.loop_step, &mut |node| {
        if let Expr::Call(call) = &node.expr
            && let Some((syntax, patterns)) = patterns_of(call)
            && patterns.iter().any(|pattern| any_node(pattern, &mut |node| is_item(node)))
        {
            found = Some(syntax);
        }
        found.is_some()
    });
    found
}

/// Replaces `a + b + c` with a call to the checked join, if one of the parts comes from the request.
fn replace_chain(node: &mut IdedExpr, syntax: Syntax, inputs: &Inputs) {
    let parts = chain_parts(node);
    let joins_lists = parts.iter().any(|part| matches!(part.expr, Expr::List(_) | Expr::Comprehension(_)));
    let are_input: Vec<_> = parts.iter().map(|part| inputs.reach(part)).collect();
    if parts.len() < 2 || joins_lists || !are_input.contains(&true) {
        return;
    }
    let id = node.id;
    let list = |elements| IdedExpr { id, expr: Expr::List(ListExpr::new(elements)) };
    let flag = |is_input: bool| IdedExpr { id, expr: Expr::Literal(LiteralValue::Boolean(is_input.into())) };
    let args = vec![list(parts.into_iter().cloned().collect()), list(are_input.into_iter().map(flag).collect())];
    node.expr = Expr::Call(CallExpr { func_name: syntax.join_function().to_owned(), target: None, args });
}

/// The operands of a chain of `+`, or else the node alone.
pub(super) fn chain_parts(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Call(call) if call.func_name == operators::ADD => call.args.iter().flat_map(chain_parts).collect(),
        _ => vec![node],
    }
}

impl Inputs {
    /// Whether the value of `node` can hold text from the request. A choice between fixed texts cannot.
    fn reach(&self, node: &IdedExpr) -> bool {
        match &node.expr {
            Expr::Call(call) if call.func_name == operators::CONDITIONAL => {
                call.args.iter().skip(1).any(|branch| self.reach(branch))
            }
            Expr::Call(call) if call.func_name == operators::INDEX => {
                call.args.first().is_some_and(|of| self.reach(of))
            }
            _ => any_node(node, &mut |node| matches!(&node.expr, Expr::Ident(name) if self.0.contains(name))),
        }
    }
}
