//! Cuts a condition down to the clauses that concern one argument.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators};

use super::functions::string_literal;
use super::tree::any_node;

/// `None` if no clause names the argument.
pub(super) fn onto(node: &IdedExpr, argument: &str) -> Option<IdedExpr> {
    let logical = [operators::LOGICAL_AND, operators::LOGICAL_OR, operators::LOGICAL_NOT];
    match &node.expr {
        Expr::Call(call) if logical.contains(&call.func_name.as_str()) => {
            let mut args: Vec<_> = call.args.iter().filter_map(|operand| onto(operand, argument)).collect();
            if args.len() < call.args.len() {
                return args.pop();
            }
            let call = CallExpr { func_name: call.func_name.clone(), target: None, args };
            Some(IdedExpr { id: node.id, expr: Expr::Call(call) })
        }
        _ => any_node(node, &mut |node| is_use_of(node, argument)).then(|| node.clone()),
    }
}

fn is_use_of(node: &IdedExpr, argument: &str) -> bool {
    let is_arguments = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == "args");
    match &node.expr {
        Expr::Select(select) => select.field == argument && is_arguments(&select.operand),
        Expr::Call(call) => {
            call.args.iter().any(is_arguments) && call.args.iter().any(|key| string_literal(key) == Some(argument))
        }
        _ => false,
    }
}
