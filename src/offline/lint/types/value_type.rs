//! All that is known about a value before a request comes.

use serde_json::Value;

use super::path::{Step, ValuePath};
use crate::offline::lint::declared::Declared;
use crate::policy::syntax::Kinds;

#[derive(Clone, Default)]
pub(super) struct Type<'a> {
    /// The value has one of these. There is none for an item of an empty list.
    pub shapes: Vec<Shape<'a>>,
    /// `None` for a value that the expression computes.
    pub path: Option<ValuePath>,
}

#[derive(Clone)]
pub(super) enum Shape<'a> {
    /// Nothing is known but the kinds.
    Kinds(Kinds),
    Constant(Value),
    Declared(Declared<'a>),
    Caller,
    /// The variable `write`, whose only member is a timestamp.
    Write,
    /// An object whose members are all strings.
    PromptArguments,
    List(Type<'a>),
    /// The result of `.?` or `[?]`.
    Optional(Type<'a>),
}

impl<'a> From<Shape<'a>> for Type<'a> {
    fn from(shape: Shape<'a>) -> Self {
        Self { shapes: vec![shape], path: None }
    }
}

impl From<Kinds> for Type<'_> {
    fn from(kinds: Kinds) -> Self {
        Shape::Kinds(kinds).into()
    }
}

impl<'a> Type<'a> {
    pub(super) fn variable(name: &'static str, shapes: Vec<Shape<'a>>) -> Self {
        Self { shapes, path: Some(ValuePath::of(name)) }
    }

    /// A value that is either of the two.
    pub(super) fn or(mut self, other: Self) -> Self {
        self.shapes.extend(other.shapes);
        Self { shapes: self.shapes, path: self.path.xor(other.path) }
    }

    pub(super) fn kinds(&self) -> Kinds {
        if self.shapes.is_empty() { Kinds::ANY } else { self.shapes.iter().map(Shape::kinds).collect() }
    }

    /// How a message refers to the value.
    pub(super) fn name(&self) -> String {
        match (&self.path, &self.shapes[..]) {
            (Some(path), _) => format!("`{path}`"),
            (None, [Shape::Constant(value)]) => format!("`{value}`"),
            _ => "a value".to_owned(),
        }
    }

    pub(super) fn constants(&self) -> impl Iterator<Item = &Value> {
        self.shapes.iter().filter_map(|shape| if let Shape::Constant(value) = shape { Some(value) } else { None })
    }

    /// The value, if it is always the same.
    pub(super) fn constant(&self) -> Option<&Value> {
        self.constants().next().filter(|_| self.shapes.len() == 1)
    }

    pub(super) fn declarations(&self) -> impl Iterator<Item = &Declared<'a>> {
        self.shapes.iter().filter_map(|shape| if let Shape::Declared(declared) = shape { Some(declared) } else { None })
    }

    /// The only values that an argument can have. `None` for any other value, and if the schemas do not list them.
    pub(super) fn choices(&self) -> Option<Vec<&Value>> {
        self.declarations().next()?;
        let mut choices = Vec::new();
        for shape in &self.shapes {
            match shape {
                Shape::Constant(value) => choices.push(value),
                Shape::Declared(declared) => choices.extend(declared.choices()?),
                _ => return None,
            }
        }
        Some(choices)
    }

    /// What an optional value holds. `None` if the value is not one.
    pub(super) fn inside_optional(&self) -> Option<&Self> {
        if let [Shape::Optional(inner)] = &self.shapes[..] { Some(inner) } else { None }
    }

    pub(super) fn member(&self, name: &str) -> Self {
        // Where several tools are checked together, one that lacks the member says nothing about its type.
        let is_declared = self.declarations().any(|declared| declared.declares(name));
        let member_of = |shape: &Shape<'a>| match shape {
            Shape::Declared(declared) if is_declared && !declared.declares(name) => None,
            Shape::Declared(declared) => Some(Shape::Declared(declared.member(name))),
            Shape::PromptArguments => Some(Shape::Kinds(Kinds::STRING)),
            Shape::Write => Some(Shape::Kinds(Kinds::TIMESTAMP)),
            Shape::Caller => Some(match name {
                "issuer" | "subject" => Shape::Kinds(Kinds::STRING),
                "roles" | "scopes" => Shape::List(Kinds::STRING.into()),
                _ => Shape::Kinds(Kinds::MAP),
            }),
            _ => Some(Shape::Kinds(if self.path.is_some() { Kinds::JSON } else { Kinds::ANY })),
        };
        Self {
            shapes: self.shapes.iter().filter_map(member_of).collect(),
            path: self.step(Step::Member(name.to_owned())),
        }
    }

    /// An item of a list. `None` stands for any of them.
    pub(super) fn item(&self, index: Option<usize>) -> Self {
        let mut item = Self { shapes: Vec::new(), path: self.step(Step::Item) };
        for shape in &self.shapes {
            match shape {
                Shape::List(inner) => {
                    item.shapes.extend(inner.shapes.iter().cloned());
                    item.path = item.path.or_else(|| inner.path.clone());
                }
                Shape::Declared(declared) => item.shapes.push(Shape::Declared(declared.item(index))),
                _ => item.shapes.push(Shape::Kinds(Kinds::ANY)),
            }
        }
        item
    }

    fn step(&self, step: Step) -> Option<ValuePath> {
        self.path.as_ref().map(|path| path.then(step))
    }
}

impl Shape<'_> {
    fn kinds(&self) -> Kinds {
        match self {
            Self::Kinds(kinds) => *kinds,
            Self::Constant(value) => Kinds::of_json(value),
            Self::Declared(declared) => declared.kinds(),
            Self::Caller | Self::Write | Self::PromptArguments => Kinds::MAP,
            Self::List(_) => Kinds::LIST,
            Self::Optional(_) => Kinds::OPTIONAL,
        }
    }
}
