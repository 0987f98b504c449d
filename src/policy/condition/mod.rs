//! CEL expressions over `caller`, `tool`, `args` and `now`.

mod analysis;
mod expression;
mod facts;
mod functions;
mod tree;
mod uri_forms;
mod variables;

pub(crate) use self::analysis::ArgumentUse;
pub(crate) use self::expression::Expression;
pub(crate) use self::facts::Facts;
