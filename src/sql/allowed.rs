//! What a query may use.

use super::dialect::Dialect;
use super::pattern::NamePattern;

pub(crate) struct Allowed {
    pub dialect: Dialect,
    pub tables: Vec<NamePattern>,
    /// Further functions, beside the built-in pure ones.
    pub functions: Vec<NamePattern>,
}
