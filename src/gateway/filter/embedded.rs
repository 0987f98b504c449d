//! Finds the contents of resources inside a result, at any depth, and leaves out those that are withheld.
//!
//! Contents are an object with a `uri` and a `text` or a `blob`. All else keeps the bytes that it came as.

use std::fmt;

use bytes::Bytes;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json::{self, RawObject};
use crate::mcp::Reply;
use crate::mcp::result::text_block;

/// The member of `_meta` that says how many resources' contents were left out.
pub(super) const WITHHELD_KEY: &str = "toolgate/withheld";
const NOTE: &str = "[The contents of a resource were left out here, because the policy does not allow reading it.]";

/// Says of a URI whether its contents must be withheld.
type Judge<'a> = &'a mut dyn FnMut(&str) -> bool;

/// Returns how many resources' contents it left out.
pub(super) fn withhold(message: &mut Reply, must_withhold: Judge) -> usize {
    match message {
        Reply::Result(result) => withhold_in_result(result, must_withhold),
        Reply::Error(error) => error.data.as_mut().map_or(0, |data| withhold_in_data(data, must_withhold)),
    }
}

fn withhold_in_result(result: &mut RawObject, must_withhold: Judge) -> usize {
    let mut search = Search { must_withhold, keeps_shape: false, withheld: 0 };
    let members: Vec<_> = result.iter().map(|(key, value)| (key.to_owned(), value.clone())).collect();
    for (key, value) in members {
        // Clients hold structured content to the tool's output schema.
        search.keeps_shape = key == "structuredContent";
        if let Some(changed) = search.visit(&value, 0) {
            result.set_raw(&key, changed.into());
        }
    }
    search.withheld
}

fn withhold_in_data(data: &mut Bytes, must_withhold: Judge) -> usize {
    let mut search = Search { must_withhold, keeps_shape: false, withheld: 0 };
    if let Some(changed) = search.visit(data, 0) {
        *data = changed.into();
    }
    search.withheld
}

struct Search<'a> {
    must_withhold: Judge<'a>,
    /// Whether a content block stays one with emptied contents. Otherwise it becomes a text block.
    keeps_shape: bool,
    withheld: usize,
}

impl Search<'_> {
    /// The new text of `value`, or `None` if it stays as it is.
    fn visit(&mut self, value: &[u8], depth: usize) -> Option<Vec<u8>> {
        let is_container = value.starts_with(b"{") || value.starts_with(b"[");
        if !is_container || !may_have_uri(value) {
            return None;
        }
        let searched = if depth > json::MAX_DEPTH {
            Err(Unsearchable)
        } else if value.starts_with(b"[") {
            self.visit_array(value, depth)
        } else {
            self.visit_object(value, depth)
        };
        searched.unwrap_or_else(|Unsearchable| {
            self.withheld += 1;
            Some(b"null".to_vec())
        })
    }

    fn visit_array(&mut self, array: &[u8], depth: usize) -> Result<Option<Vec<u8>>, Unsearchable> {
        let items: Vec<&RawValue> = serde_json::from_slice(array).map_err(|_| Unsearchable)?;
        let changes: Vec<_> = items.iter().map(|item| self.visit(item.get().as_bytes(), depth + 1)).collect();
        if changes.iter().all(Option::is_none) {
            return Ok(None);
        }
        let texts = items.iter().zip(&changes).map(|(item, change)| change.as_deref().unwrap_or(item.get().as_bytes()));
        Ok(Some([b"[", &Vec::from_iter(texts).join(&b","[..])[..], b"]"].concat()))
    }

    fn visit_object(&mut self, object: &[u8], depth: usize) -> Result<Option<Vec<u8>>, Unsearchable> {
        let members = AllMembers::parse(object)?;
        if self.is_withheld(&members) {
            self.withheld += 1;
            let emptied = |(key, _): &(String, _)| match key.as_str() {
                "text" => Some(serde_json::Value::from(NOTE).to_string().into_bytes()),
                "blob" => Some(b"\"\"".to_vec()),
                _ => None,
            };
            return Ok(Some(members.write(&Vec::from_iter(members.0.iter().map(emptied)))));
        }
        let is_block = !self.keeps_shape && members.texts("type").any(|kind| kind.is_some_and(|it| it == "resource"));
        let mut changes = Vec::new();
        for (key, member) in &members.0 {
            let change = self.visit(member.get().as_bytes(), depth + 1);
            if is_block && key == "resource" && change.is_some() {
                return Ok(Some(text_block(NOTE).into()));
            }
            changes.push(change);
        }
        Ok(changes.iter().any(Option::is_some).then(|| members.write(&changes)))
    }

    fn is_withheld(&mut self, object: &AllMembers) -> bool {
        let has_contents = object.0.iter().any(|(key, _)| key == "text" || key == "blob");
        // A URI that cannot be decoded could be any.
        has_contents && object.texts("uri").any(|uri| uri.is_none_or(|uri| (self.must_withhold)(&uri)))
    }
}

/// A value that is nested too deeply, or has a key that cannot be decoded. It is left out whole.
struct Unsearchable;

/// The key may be written with escapes.
fn may_have_uri(json: &[u8]) -> bool {
    [&b"\"uri\""[..], b"\\u00"].iter().any(|needle| memchr::memmem::find(json, needle).is_some())
}

/// An object's members in order. A key may be there twice, since parsers differ on which of the two they take.
struct AllMembers<'a>(Vec<(String, &'a RawValue)>);

impl<'a> AllMembers<'a> {
    fn parse(object: &'a [u8]) -> Result<Self, Unsearchable> {
        serde_json::Deserializer::from_slice(object).deserialize_map(Self(Vec::new())).map_err(|_| Unsearchable)
    }

    /// Each string under `key`, or `None` for one that cannot be decoded.
    fn texts(&self, key: &str) -> impl Iterator<Item = Option<String>> {
        let strings = self.0.iter().filter(move |(name, value)| name == key && value.get().starts_with('"'));
        strings.map(|(_, value)| serde_json::from_str(value.get()).ok())
    }

    /// `changes` has an entry for each member.
    fn write(&self, changes: &[Option<Vec<u8>>]) -> Vec<u8> {
        let mut out = vec![b'{'];
        for (index, ((key, value), change)) in self.0.iter().zip(changes).enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend(serde_json::Value::from(key.as_str()).to_string().bytes());
            out.push(b':');
            out.extend_from_slice(change.as_deref().unwrap_or(value.get().as_bytes()));
        }
        out.push(b'}');
        out
    }
}

impl<'a> Visitor<'a> for AllMembers<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut access: A) -> Result<Self, A::Error> {
        while let Some(member) = access.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(result: &str) -> (String, usize) {
        let mut result = RawObject::parse(&result.to_owned().into()).unwrap();
        let withheld = withhold_in_result(&mut result, &mut |uri| uri == "x://secret");
        (String::from_utf8(result.to_bytes().into()).unwrap(), withheld)
    }

    #[test]
    fn a_content_block_becomes_a_note_and_its_neighbours_keep_their_bytes() {
        let block = |uri| format!(r#"{{"type":"resource","resource":{{"uri":"{uri}", "text":"a", "n":1.10}}}}"#);
        let note = String::from_utf8(text_block(NOTE).into()).unwrap();
        assert_eq!(
            filtered(&format!(r#"{{"content":[{},{}]}}"#, block("x://secret"), block("x://open"))),
            (format!(r#"{{"content":[{note},{}]}}"#, block("x://open")), 1)
        );
    }

    #[test]
    fn structured_content_keeps_its_shape() {
        let with = |blob| {
            format!(
                r#"{{"structuredContent":{{"type":"resource","resource":{{"uri":"x://secret","blob":"{blob}"}}}}}}"#
            )
        };
        assert_eq!(filtered(&with("AAAA")), (with(""), 1));
    }

    #[test]
    fn no_spelling_or_depth_hides_contents() {
        let deep = "[".repeat(100) + r#"{"uri":"x://secret","text":"canary"}"# + &"]".repeat(100);
        for contents in [
            r#"{"\u0075ri":"x:\/\/secret","text":"canary"}"#,
            r#"{"uri":"x://secret","uri":"x://open","text":"canary"}"#,
            r#"{"uri":"x://open","uri":"x://secret","text":"canary"}"#,
            r#"{"uri":"x://secret","text":"canary","\ud800":1}"#,
            &deep,
        ] {
            let (text, withheld) = filtered(&format!(r#"{{"a":{contents}}}"#));
            assert!(!text.contains("canary") && withheld == 1, "{text}");
        }
    }
}
