//! JSON: strict parsing, objects that keep their bytes, canonical digests and schemas.

pub(crate) mod canonical;
pub(crate) mod lookalike;
pub(crate) mod lookup;
mod raw;
pub(crate) mod schema;
mod strict;

pub(crate) use self::lookup::Lookup;
pub(crate) use self::raw::{Members, RawObject};
pub(crate) use self::strict::{
    Fields, Key, MAX_DEPTH, Object, Rounded, SCALARS, integer, into_object, object_at, parse, parse_fields,
    parse_rounding, weight,
};
