//! For a resource, `tool` is a URI, which a caller can spell in many ways. An expression that reads it is evaluated for
//! each form that a server may look up, as a pattern is matched against each.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};

use super::functions::string_literal;
use super::tree::for_each_node;
use crate::policy::matching::uri::{decode, strip_query, tidy};
use crate::text::compose;

/// An expression in which the texts that `tool` is compared with are normalized like a URI.
pub(super) struct NormalizedTree {
    pub tree: IdedExpr,
    /// One of those texts has a `?` or a `#`, so the expression is about the query or the fragment.
    reads_query: bool,
    /// One of them is the end of a URI and ends in a slash, so the expression is about that slash.
    reads_slash: bool,
}

impl NormalizedTree {
    pub(super) fn of(written: &IdedExpr) -> Self {
        let mut tree = written.clone();
        let mut reads_query = false;
        let mut reads_slash = false;
        for_each_node(&mut tree, &mut |node| {
            let Expr::Call(call) = &mut node.expr else { return };
            let Some(convert) = conversion_for(call) else { return };
            let compares_end = !["startsWith", "contains"].contains(&call.func_name.as_str());
            for operand in &mut call.args {
                let texts = if let Expr::List(list) = &mut operand.expr {
                    &mut list.elements[..]
                } else {
                    std::slice::from_mut(operand)
                };
                for node in texts {
                    let Some(text) = string_literal(node) else { continue };
                    reads_query |= text.contains(['?', '#']);
                    reads_slash |= compares_end && text.ends_with('/');
                    node.expr = Expr::Literal(LiteralValue::String(convert(text).into()));
                }
            }
        });
        Self { tree, reads_query, reads_slash }
    }

    /// The normalized URI, and that without its query and fragment unless the expression is about them.
    pub(super) fn forms(&self, uri: &str) -> [String; 2] {
        let bare = if self.reads_query { uri } else { strip_query(uri) };
        [tidy(uri), tidy(bare)]
    }

    /// The one form that all spellings of a URI share.
    pub(super) fn canonical_form(&self, uri: &str) -> String {
        let [_, bare] = self.forms(uri);
        if self.reads_slash { bare } else { bare.trim_end_matches('/').to_owned() }
    }
}

/// How to normalize the texts among the operands, if the call compares `tool` with them. A text that is not the start
/// of a URI can only be decoded.
fn conversion_for(call: &CallExpr) -> Option<fn(&str) -> String> {
    let is_tool = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == "tool");
    let is_on_tool = call.target.as_deref().is_some_and(is_tool);
    match call.func_name.as_str() {
        operators::EQUALS | operators::NOT_EQUALS | operators::IN if call.args.iter().any(is_tool) => Some(tidy),
        "startsWith" if is_on_tool => Some(tidy),
        "endsWith" | "contains" if is_on_tool => Some(|text| compose(&decode(text)).into_owned()),
        _ => None,
    }
}
