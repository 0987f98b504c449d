//! CEL expressions over a request, and over what the gateway has fetched for it.

mod analysis;
mod expression;
mod facts;
mod functions;
mod joined_patterns;
mod kinds;
mod projection;
mod scope;
#[cfg(test)]
mod tests;
mod to_json;
mod tree;
mod uri_forms;
mod variables;

pub(crate) use self::analysis::ArgumentUse;
pub(crate) use self::expression::Expression;
pub(crate) use self::facts::{Facts, Fetched, LookupValue, MissingFact, Unfetched};
pub(super) use self::scope::Scope;

/// What `check` needs in order to read an expression's syntax tree.
pub(crate) mod syntax {
    pub(crate) use super::functions::{SQL_READS_ONLY, Syntax, string_literal, written_name};
    pub(crate) use super::joined_patterns::patterns_of;
    pub(crate) use super::kinds::Kinds;
    pub(crate) use super::scope::LOOKUP_PREFIX;
    pub(crate) use super::tree::{any_node, entry_nodes};
}
