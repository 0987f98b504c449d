//! An object whose members stay the bytes that they arrived as.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::strict::{self, Key, Object};

/// Messages have a handful of members. The bound keeps the search for a repeated one cheap.
const MAX_MEMBERS: usize = 1024;
const REPEATED_KEY: &str = "an object has a key twice, or too many keys";

/// An object that is scanned once and forwarded without becoming a tree, so its size costs little and its
/// numbers keep their digits. Each value is valid JSON text.
#[derive(Clone, Debug, Default)]
pub(crate) struct RawObject {
    members: Vec<(String, Bytes)>,
}

impl RawObject {
    pub(crate) fn parse(bytes: &Bytes) -> Result<Self, serde_json::Error> {
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        let object = Members(bytes).deserialize(&mut reader)?;
        reader.end().map(|()| object)
    }

    /// A string member of a JSON object. An object that has a key twice has none.
    pub(crate) fn text_in(object: &Bytes, key: &str) -> Option<String> {
        Self::parse(object).ok()?.text(key).map(Cow::into_owned)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Bytes)> + Clone {
        self.members.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub(crate) fn raw(&self, key: &str) -> Option<&Bytes> {
        self.members.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// A member as a tree, to be looked at. Its numbers may be rounded, so forward [`Self::raw`] instead.
    pub(crate) fn get(&self, key: &str) -> Option<Value> {
        strict::parse_rounding(self.raw(key)?).ok()
    }

    /// The string under `key`. It is copied only if it has an escape.
    pub(crate) fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        let raw = self.raw(key)?;
        if raw.contains(&b'\\') {
            return serde_json::from_slice(raw).ok().map(Cow::Owned);
        }
        str::from_utf8(raw.strip_prefix(b"\"")?.strip_suffix(b"\"")?).ok().map(Cow::Borrowed)
    }

    /// The object under `key`.
    pub(crate) fn object(&self, key: &str) -> Option<Self> {
        Self::parse(self.raw(key)?).ok()
    }

    /// The items of the array under `key`, each as its bytes.
    pub(crate) fn items(&self, key: &str) -> Option<Vec<Bytes>> {
        let array = self.raw(key)?;
        let items: Vec<&RawValue> = serde_json::from_slice(array).ok()?;
        Some(items.into_iter().map(|item| array.slice_ref(item.get().as_bytes())).collect())
    }

    /// A copy with only those of the named members that are not null.
    pub(crate) fn non_null(&self, keys: &[&str]) -> Self {
        let kept = self.members.iter().filter(|(key, value)| keys.contains(&key.as_str()) && value != "null");
        Self { members: kept.cloned().collect() }
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.set_raw(key, value.into().to_string().into());
    }

    /// Sets a string, unless the member already is that string without any escape.
    pub(crate) fn set_text(&mut self, key: &str, text: &str) {
        let unquoted = self.raw(key).and_then(|old| old.strip_prefix(b"\"")?.strip_suffix(b"\""));
        if unquoted != Some(text.as_bytes()) || text.contains('\\') {
            self.set(key, text);
        }
    }

    pub(crate) fn set_items(&mut self, key: &str, items: &[Bytes]) {
        self.set_raw(key, [b"[", &items.join(&b","[..])[..], b"]"].concat().into());
    }

    /// `value` must be valid JSON text.
    pub(crate) fn set_raw(&mut self, key: &str, value: Bytes) {
        match self.members.iter_mut().find(|(name, _)| name == key) {
            Some((_, old)) => *old = value,
            None => self.members.push((key.to_owned(), value)),
        }
    }

    /// Sets one member of the object under `key`, which is made if it is missing or is no object.
    pub(crate) fn set_within(&mut self, key: &str, inner_key: &str, value: impl Into<Value>) {
        let mut inner = self.object(key).unwrap_or_default();
        inner.set(inner_key, value);
        self.set_raw(key, inner.to_bytes());
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Bytes> {
        let index = self.members.iter().position(|(name, _)| name == key)?;
        Some(self.members.remove(index).1)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.members.retain(|(name, _)| keep(name));
    }

    /// A copy with only the members whose keys `keep` accepts.
    pub(crate) fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self { members: self.members.iter().filter(|(key, _)| keep(key)).cloned().collect() }
    }

    /// Roughly its length as JSON.
    pub(crate) fn size(&self) -> usize {
        self.members.iter().map(|(key, value)| key.len() + value.len() + 4).sum::<usize>() + 2
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        let mut out = Vec::with_capacity(self.size());
        self.write(&mut out);
        out.into()
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        self.write_with(out, |out, value| out.extend_from_slice(value));
    }

    pub(crate) fn write_with(&self, out: &mut Vec<u8>, mut write_value: impl FnMut(&mut Vec<u8>, &Bytes)) {
        out.push(b'{');
        for (index, (key, value)) in self.members.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            serde_json::to_writer(&mut *out, key).expect("a string can be written to memory");
            out.push(b':');
            write_value(out, value);
        }
        out.push(b'}');
    }
}

impl From<Object> for RawObject {
    fn from(object: Object) -> Self {
        Self { members: object.into_iter().map(|(key, value)| (key, value.to_string().into())).collect() }
    }
}

/// Reads an object out of the bytes that the deserializer is reading.
pub(crate) struct Members<'a>(pub &'a Bytes);

/// Like [`Members`], but hands the member under `key` to the reader `inner`, so that its text is scanned only once.
pub(crate) struct MembersAround<'a, Inner> {
    pub source: &'a Bytes,
    pub key: &'static str,
    pub inner: Inner,
}

/// Reads null as `None`, and anything else with the reader inside.
pub(crate) struct OrNull<Inner>(pub Inner);

impl Members<'_> {
    fn add<E: Error>(&self, object: &mut RawObject, key: Cow<str>, value: &RawValue) -> Result<(), E> {
        if object.members.len() == MAX_MEMBERS || object.raw(&key).is_some() {
            return Err(E::custom(REPEATED_KEY));
        }
        object.members.push((key.into_owned(), self.0.slice_ref(value.get().as_bytes())));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Members<'_> {
    type Value = RawObject;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<RawObject, D::Error> {
        reader.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = RawObject;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<RawObject, A::Error> {
        let mut object = RawObject::default();
        while let Some((Key(key), value)) = access.next_entry()? {
            self.add(&mut object, key, value)?;
        }
        Ok(object)
    }
}

impl<'de, Inner: DeserializeSeed<'de>> DeserializeSeed<'de> for MembersAround<'_, Inner> {
    /// The other members, and what `inner` read unless that member is missing or null.
    type Value = (RawObject, Option<Inner::Value>);

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_map(self)
    }
}

impl<'de, Inner: DeserializeSeed<'de>> Visitor<'de> for MembersAround<'_, Inner> {
    type Value = (RawObject, Option<Inner::Value>);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        let mut others = RawObject::default();
        let mut unused_reader = Some(self.inner);
        let mut inner = None;
        while let Some(Key(key)) = access.next_key()? {
            if key == self.key {
                let reader = unused_reader.take().ok_or_else(|| A::Error::custom(REPEATED_KEY))?;
                inner = access.next_value_seed(OrNull(reader))?;
            } else {
                Members(self.source).add(&mut others, key, access.next_value()?)?;
            }
        }
        Ok((others, inner))
    }
}

impl<'de, Inner: DeserializeSeed<'de>> DeserializeSeed<'de> for OrNull<Inner> {
    type Value = Option<Inner::Value>;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_option(self)
    }
}

impl<'de, Inner: DeserializeSeed<'de>> Visitor<'de> for OrNull<Inner> {
    type Value = Option<Inner::Value>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or null")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        self.0.deserialize(reader).map(Some)
    }
}
