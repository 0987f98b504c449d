//! Walks an expression's syntax tree.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr};

/// Calls `visit` on `node` and then on everything below it.
pub(super) fn for_each_node(node: &mut IdedExpr, visit: &mut impl FnMut(&mut IdedExpr)) {
    visit(node);
    let children: Vec<&mut IdedExpr> = match &mut node.expr {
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
        Expr::Map(map) => map.entries.iter_mut().flat_map(|entry| entry_nodes(&mut entry.expr)).collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    };
    for child in children {
        for_each_node(child, visit);
    }
}

fn entry_nodes(entry: &mut EntryExpr) -> Vec<&mut IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    }
}
