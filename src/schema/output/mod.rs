//! A tool's output schema: holding a result to it, and loosening it for results that are filtered.

mod compiled;
mod loosen;

pub(crate) use self::compiled::OutputSchema;
pub(crate) use self::loosen::loosen_for_masks;
