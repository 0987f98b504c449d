//! A YAML value that remembers where each of its parts stands.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::problem::Position;
use crate::json::schema::violation;

pub(super) enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

pub(super) struct Place {
    pub key: Position,
    pub value: Position,
}

/// Where `pointer` stands, or the nearest thing above it that the file has.
pub(super) fn locate(root: &Spanned<Node>, pointer: &str) -> Place {
    let (mut key, mut node) = (root.referenced, root);
    for segment in violation::segments(pointer) {
        let child = match &node.value {
            Node::Map(entries) => {
                entries.iter().find(|(name, _)| name.value == segment).map(|(name, child)| (name.referenced, child))
            }
            Node::List(items) => {
                segment.parse().ok().and_then(|index: usize| items.get(index)).map(|item| (item.referenced, item))
            }
            Node::Scalar(_) => None,
        };
        let Some(child) = child else { return Place { key: key.into(), value: key.into() } };
        (key, node) = child;
    }
    let value = if matches!(node.value, Node::Scalar(Value::Null)) { key } else { node.referenced };
    Place { key: key.into(), value: value.into() }
}

impl Node {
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

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
