//! Tools' input schemas: compiling them, checking arguments against them, and tightening them by the policy.

mod arguments;
mod compile;
mod order;
mod tighten;
mod view;

pub(crate) use self::arguments::{
    CONFIRM, EncodedArguments, InvalidArguments, ToolSignature, Unsendable, ValidArguments,
};
pub(crate) use self::compile::InputSchema;
pub(crate) use self::order::sort_unordered_lists;
pub(crate) use self::tighten::listed_definition;
pub(crate) use self::view::SchemaView;
