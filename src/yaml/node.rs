//! A YAML value with the source position of each of its keys and values.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::problem::Position;
use crate::json::schema::violation;

pub(super) enum YamlNode {
    Scalar(Value),
    List(Vec<Spanned<YamlNode>>),
    Map(Vec<(Spanned<String>, Spanned<YamlNode>)>),
}

pub(super) struct EntryPosition {
    pub key: Position,
    pub value: Position,
}

/// The position of the entry at `pointer`. If the file lacks it, the position of its nearest ancestor's key.
pub(super) fn locate(root: &Spanned<YamlNode>, pointer: &str) -> EntryPosition {
    let mut key = root.referenced;
    let mut node = root;
    for segment in violation::segments(pointer) {
        let child = match &node.value {
            YamlNode::Map(entries) => {
                entries.iter().find(|(name, _)| name.value == segment).map(|(name, child)| (name.referenced, child))
            }
            YamlNode::List(items) => {
                segment.parse().ok().and_then(|index: usize| items.get(index)).map(|item| (item.referenced, item))
            }
            YamlNode::Scalar(_) => None,
        };
        let Some(child) = child else { return EntryPosition { key: key.into(), value: key.into() } };
        (key, node) = child;
    }
    let value = if matches!(node.value, YamlNode::Scalar(Value::Null)) { key } else { node.referenced };
    EntryPosition { key: key.into(), value: value.into() }
}

impl YamlNode {
    pub(super) fn to_value(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.value.to_value()).collect(),
            Self::Map(entries) => {
                entries.iter().map(|(key, node)| (key.value.clone(), node.value.to_value())).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for YamlNode {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = YamlNode;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<YamlNode, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(YamlNode::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<YamlNode, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect::<Result<_, _>>().map(YamlNode::Map)
    }
}
