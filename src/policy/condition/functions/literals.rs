//! Reads the string literals of a syntax tree.

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue};

pub(crate) fn string_literal(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}

/// The literals in an argument that is one pattern or a list of them.
pub(super) fn literal_patterns(node: &IdedExpr) -> impl Iterator<Item = &str> {
    let patterns = if let Expr::List(list) = &node.expr { &list.elements[..] } else { std::slice::from_ref(node) };
    patterns.iter().filter_map(string_literal)
}
