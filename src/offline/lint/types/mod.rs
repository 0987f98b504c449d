//! A type checker for expressions. It follows the lock file's schemas through every member, item, macro and function.
//!
//! CEL compares values of different types without an error, and simply finds them unequal. A deny with such a comparison
//! loads, runs and never applies.

mod calls;
mod checker;
mod clauses;
mod comparisons;
mod path;
mod value_type;

pub(super) use self::clauses::{check, check_callers_group, check_records_by};
pub(super) use self::path::{Step, ValuePath};
