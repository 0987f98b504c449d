//! Walks an expression's syntax tree.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr};

/// Calls `visit` on `node` and then on everything below it.
pub(super) fn for_each_node(node: &mut IdedExpr, visit: &mut impl FnMut(&mut IdedExpr)) {
    visit(node);
    for child in children_mut(node) {
        for_each_node(child, visit);
    }
}

/// Whether `test` is true of `node` or of anything below it.
pub(crate) fn any_node(node: &IdedExpr, test: &mut impl FnMut(&IdedExpr) -> bool) -> bool {
    test(node) || children(node).into_iter().any(|child| any_node(child, test))
}

fn children(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Comprehension(macro_) => {
            vec![&macro_.iter_range, &macro_.accu_init, &macro_.loop_cond, &macro_.loop_step, &macro_.result]
        }
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map.entries.iter().flat_map(|entry| entry_nodes(&entry.expr)).collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}

pub(crate) fn entry_nodes(entry: &EntryExpr) -> Vec<&IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
        EntryExpr::StructField(field) => vec![&field.value],
    }
}

pub(super) fn children_mut(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(macro_) => vec![
            &mut macro_.iter_range,
            &mut macro_.accu_init,
            &mut macro_.loop_cond,
            &mut macro_.loop_step,
            &mut macro_.result,
        ],
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => map.entries.iter_mut().flat_map(|entry| entry_nodes_mut(&mut entry.expr)).collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}

fn entry_nodes_mut(entry: &mut EntryExpr) -> Vec<&mut IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    }
}
