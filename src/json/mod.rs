//! JSON: strict parsing, objects that keep their bytes, canonical digests and schemas.

pub(crate) mod canonical;
mod cursor;
pub(crate) mod lenient;
pub(crate) mod lookalike;
mod object;
mod outline;
mod parsed;
mod raw;
pub(crate) mod schema;
mod strict;
mod weight;

pub(crate) use self::cursor::{Cursor, ValueType, decode_string};
pub(crate) use self::object::{Lookup, into_object, object_at};
pub(crate) use self::outline::outline;
pub(crate) use self::parsed::ParsedObject;
pub(crate) use self::raw::{Members, MembersAround, OrNull, RawObject};
pub(crate) use self::strict::{
    Key, MAX_DEPTH, Object, Rounded, SCALARS, StrictReader, integer, parse, parse_rounding, write_keeping_digits,
};
pub(crate) use self::weight::tree_weight;
