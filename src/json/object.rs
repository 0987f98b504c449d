//! Helpers for objects that have been parsed into a tree.

use serde_json::Value;

use super::Object;

/// Up to this many keys, comparing each is several times quicker than hashing the one that is sought.
const FEW: usize = 12;

/// A quicker `get`, for the path that every call takes.
pub(crate) trait Lookup {
    fn member(&self, key: &str) -> Option<&Value>;
}

impl Lookup for Object {
    fn member(&self, key: &str) -> Option<&Value> {
        if self.len() > FEW { self.get(key) } else { self.iter().find(|it| it.0 == key).map(|it| it.1) }
    }
}

impl Lookup for Value {
    fn member(&self, key: &str) -> Option<&Value> {
        self.as_object()?.member(key)
    }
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
