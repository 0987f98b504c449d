//! JSON that every parser reads the same way.
//!
//! A request is read once, here, and what goes upstream is written from the value that was checked.
//! Anything that the value could not hold faithfully is therefore refused.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::de::StrRead;
use serde_json::map::Entry;
use serde_json::{Map, Value};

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
    let value = read(Strict { depth: 0, tally: &tally }, &mut reader)?;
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

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: usize,
    tally: &'a Tally,
}

#[derive(Default)]
struct Tally {
    values: Cell<usize>,
    past_64_bits: Cell<bool>,
}

impl Strict<'_> {
    fn read_member<'de, A: MapAccess<'de>>(
        self,
        access: &mut A,
        key: String,
        object: &mut Object,
    ) -> Result<(), A::Error> {
        match object.entry(key) {
            Entry::Vacant(entry) => access.next_value_seed(self).map(|value| _ = entry.insert(value)),
            Entry::Occupied(entry) => Err(duplicate(entry.key())),
        }
    }

    fn deeper<E: Error>(self) -> Result<Self, E> {
        match self.depth < MAX_DEPTH {
            true => Ok(Self { depth: self.depth + 1, ..self }),
            false => Err(E::custom(format_args!("nested deeper than {MAX_DEPTH} levels"))),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        if self.tally.values.replace(self.tally.values.get() + 1) == MAX_VALUES {
            return Err(D::Error::custom(format_args!("more than {MAX_VALUES} values")));
        }
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        self.tally.past_64_bits.update(|seen| seen || value.abs() >= 2f64.powi(63));
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut object = Object::new();
        while let Some(key) = access.next_key()? {
            inner.read_member(&mut access, key, &mut object)?;
        }
        Ok(Value::Object(object))
    }
}

impl<'de> Deserialize<'de> for Rounded {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Strict { depth: 0, tally: &Tally::default() }.deserialize(reader).map(Self)
    }
}

struct Named<'a, const N: usize>(Strict<'a>, [&'a str; N]);

impl<'de, const N: usize> Visitor<'de> for Named<'_, N> {
    type Value = Fields<N>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Fields<N>, A::Error> {
        let (inner, mut fields) = (self.0.deeper()?, Fields { known: [const { None }; N], others: Object::new() });
        while let Some(Key(key)) = access.next_key()? {
            match self.1.iter().zip(&mut fields.known).find(|(name, _)| **name == key) {
                Some((_, Some(_))) => return Err(duplicate(&key)),
                Some((_, slot)) => *slot = Some(access.next_value_seed(inner)?),
                None => inner.read_member(&mut access, key.into_owned(), &mut fields.others)?,
            }
        }
        Ok(fields)
    }
}

fn duplicate<E: Error>(key: &str) -> E {
    E::custom(format_args!("duplicate key {:?}", String::from_iter(key.chars().take(100))))
}

#[cfg(test)]
mod tests;
