//! JSON that every parser reads the same way.
//!
//! A request is read once, here, and what goes upstream is written from the value that was checked.
//! Anything that the value could not hold faithfully is therefore refused.

mod visitor;

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error};
use serde_json::de::StrRead;
use serde_json::{Map, Value};

use self::visitor::{Named, Strict, Tally};

pub(crate) type Object = Map<String, Value>;

pub(crate) const MAX_DEPTH: usize = 64;
/// A value takes some 70 bytes of memory, however few it took on the wire.
const MAX_VALUES: usize = 500_000;

/// Matches each string and each number of a valid JSON text.
pub(crate) static SCALARS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#).expect("a valid regex"));

/// Reads one value. Refuses a key given twice, nesting past [`MAX_DEPTH`], and an integer that
/// would be rounded.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    read_exact(bytes, |strict, reader| strict.deserialize(reader))
}

/// An object's members: those that are expected, in the order of their names, and all others.
pub(crate) struct Fields<const N: usize> {
    pub known: [Option<Value>; N],
    pub others: Object,
}

/// Like [`parse`], but spares the outermost object its map. `None` for any other value.
pub(crate) fn parse_fields<const N: usize>(
    bytes: &[u8],
    names: [&str; N],
) -> Result<Option<Fields<N>>, serde_json::Error> {
    match bytes.trim_ascii_start().first() {
        Some(b'{') => read_exact(bytes, |strict, reader| reader.deserialize_map(Named(strict, names))).map(Some),
        _ => parse(bytes).map(|_| None),
    }
}

/// Like [`parse`], but rounds huge integers. For what is only described, such as a schema's bounds.
pub(crate) fn parse_rounding(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    serde_json::from_str(str::from_utf8(bytes).map_err(serde_json::Error::custom)?).map(|Rounded(value)| value)
}

/// A value inside a larger text, read as [`parse_rounding`] reads it.
pub(crate) struct Rounded(pub Value);

/// An object's key, which is copied only if it has an escape.
#[derive(Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Roughly the memory that a text takes once it is parsed.
pub(crate) fn weight(bytes: &[u8]) -> usize {
    let values = [b',', b'[', b'{'].map(|byte| memchr::memchr_iter(byte, bytes).count()).iter().sum::<usize>();
    bytes.len() + size_of::<Value>() * values.min(MAX_VALUES)
}

/// The object under `key`, put there if something else or nothing was.
pub(crate) fn object_at<'a>(parent: &'a mut Object, key: &str) -> &'a mut Object {
    let slot = parent.entry(key).or_insert(Value::Null);
    if !slot.is_object() {
        *slot = Object::new().into();
    }
    slot.as_object_mut().expect("it was just made an object")
}

/// The members of an object, and none for anything else.
pub(crate) fn into_object(value: Value) -> Object {
    match value {
        Value::Object(object) => object,
        _ => Object::new(),
    }
}

/// A number as an integer, if it is one: `1`, `1.0` and `1e0` alike.
pub(crate) fn integer(number: &serde_json::Number) -> Option<i128> {
    let whole = |float: &f64| float.fract() == 0.0 && float.abs() < 2f64.powi(64);
    number.as_i128().or_else(|| number.as_f64().filter(whole).map(|float| float as i128))
}

fn read_exact<T>(
    bytes: &[u8],
    read: impl FnOnce(Strict, &mut serde_json::Deserializer<StrRead>) -> Result<T, serde_json::Error>,
) -> Result<T, serde_json::Error> {
    let text = str::from_utf8(bytes).map_err(serde_json::Error::custom)?;
    let (tally, mut reader) = (Tally::default(), serde_json::Deserializer::from_str(text));
    let value = read(Strict::new(&tally), &mut reader)?;
    reader.end()?;
    if tally.past_64_bits.get() && SCALARS.find_iter(text).any(|scalar| is_rounded_integer(scalar.as_str())) {
        return Err(serde_json::Error::custom("an integer does not fit in 64 bits; send it as a string"));
    }
    Ok(value)
}

fn is_rounded_integer(scalar: &str) -> bool {
    scalar.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
        && scalar.parse::<i64>().is_err()
        && scalar.parse::<u64>().is_err()
        && scalar.parse::<f64>().is_ok_and(|float| float.to_string() != scalar)
}

#[cfg(test)]
mod tests;
