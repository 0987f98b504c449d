//! Finds members of the small objects that a message is made of.

use serde_json::Value;

use super::Object;

/// Up to this many keys, comparing each is several times quicker than hashing the one that is sought.
const FEW: usize = 12;

/// `get` and `get_mut`, for the path that every call takes.
pub(crate) trait Lookup {
    fn member(&self, key: &str) -> Option<&Value>;
    fn member_mut(&mut self, key: &str) -> Option<&mut Value>;
}

impl Lookup for Object {
    fn member(&self, key: &str) -> Option<&Value> {
        if self.len() > FEW { self.get(key) } else { self.iter().find(|it| it.0 == key).map(|it| it.1) }
    }

    fn member_mut(&mut self, key: &str) -> Option<&mut Value> {
        if self.len() > FEW { self.get_mut(key) } else { self.iter_mut().find(|it| it.0 == key).map(|it| it.1) }
    }
}

impl Lookup for Value {
    fn member(&self, key: &str) -> Option<&Value> {
        self.as_object()?.member(key)
    }

    fn member_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.as_object_mut()?.member_mut(key)
    }
}

/// Removes a member that is seldom there.
pub(crate) fn take(object: &mut Object, key: &str) -> Option<Value> {
    object.member(key)?;
    object.shift_remove(key)
}
