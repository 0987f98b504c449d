//! The visitors that build values, and refuse what is ambiguous or too large.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::map::Entry;

pub(crate) type Object = serde_json::Map<String, Value>;

pub(crate) const MAX_DEPTH: usize = 64;
/// A value takes some 70 bytes of memory, however few it took on the wire.
const MAX_VALUES: usize = 500_000;

/// A value inside a larger text. Its numbers may be rounded, and it is otherwise read strictly.
pub(crate) struct Rounded(pub Value);

/// An object's key, which is copied only if it has an escape.
#[derive(serde::Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Clone, Copy)]
pub(super) struct Strict<'a> {
    depth: usize,
    tally: &'a Tally,
}

#[derive(Default)]
pub(super) struct Tally {
    values: Cell<usize>,
    pub(super) past_64_bits: Cell<bool>,
}

impl<'a> Strict<'a> {
    /// `depth` is how many objects and arrays are around the value.
    pub(super) fn new(tally: &'a Tally, depth: usize) -> Self {
        Self { depth, tally }
    }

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

    fn count<E: Error>(self) -> Result<(), E> {
        if self.tally.values.replace(self.tally.values.get() + 1) >= MAX_VALUES {
            return Err(E::custom(format_args!("more than {MAX_VALUES} values")));
        }
        Ok(())
    }

    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth >= MAX_DEPTH {
            return Err(E::custom(format_args!("nested deeper than {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        self.count()?;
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
        Strict::new(&Tally::default(), 0).deserialize(reader).map(Self)
    }
}

fn duplicate<E: Error>(key: &str) -> E {
    E::custom(format_args!("duplicate key {:?}", String::from_iter(key.chars().take(100))))
}
