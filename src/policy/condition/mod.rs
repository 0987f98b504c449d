//! CEL expressions over `caller`, `tool`, `args` and `now`.

mod analysis;
mod expression;
mod facts;
mod functions;
mod joined_patterns;
mod kinds;
mod projection;
mod tree;
mod uri_forms;
mod variables;

pub(crate) use self::analysis::ArgumentUse;
pub(crate) use self::expression::Expression;
pub(crate) use self::facts::Facts;

/// What `check` needs in order to read an expression's syntax tree.
pub(crate) mod syntax {
    pub(crate) use super::functions::{SQL_READS_ONLY, Syntax, written_name};
    pub(crate) use super::joined_patterns::patterns_of;
    pub(crate) use super::kinds::Kinds;
    pub(crate) use super::tree::{any_node, entry_nodes};
}
