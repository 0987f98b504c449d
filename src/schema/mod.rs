//! Tools' schemas: compiling them, checking arguments and results against them, and fitting them to the policy.

mod arguments;
mod choices;
mod compile;
mod merge;
mod narrow;
mod order;
mod output;
mod references;
mod tighten;
mod view;

pub(crate) use self::arguments::{
    CONFIRM, EncodedArguments, InvalidArguments, ToolSignature, Unsendable, ValidArguments,
};
pub(crate) use self::choices::string_choices;
pub(crate) use self::compile::InputSchema;
pub(crate) use self::order::sort_unordered_lists;
pub(crate) use self::output::{OutputSchema, loosen_for_masks};
pub(crate) use self::tighten::listed_definition;
pub(crate) use self::view::SchemaView;
