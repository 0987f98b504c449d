//! The kinds of value that an expression can have, and which of them a function takes.
//!
//! The CEL library has no type checker and no list of signatures. So a call is tried with a sample of each kind, and the
//! answer is the evaluator's own.

use std::fmt;
use std::ops::BitOr;
use std::sync::LazyLock;

use cel::common::ast::{CallExpr, Expr};
use cel::{ExecutionError, IdedExpr, Value};

use super::functions::{ENVIRONMENT, ROOT_CONTEXT};
use crate::cache::{BoundedMap, bounded_map};

/// A set of kinds, with a bit for each entry of [`KINDS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Kinds(u16);

/// Each kind's name in a message, and a sample of it.
const KINDS: [(&str, &str); 12] = [
    ("a boolean", "true"),
    ("a number", "1"),
    ("a number", "1u"),
    ("a number", "1.5"),
    ("a string", "'1'"),
    ("a list", "['1']"),
    ("an object", "{'1': '1'}"),
    ("null", "null"),
    ("bytes", "b'1'"),
    ("a timestamp", "timestamp(0)"),
    ("a duration", "duration('1s')"),
    ("an optional value", "{'1': '1'}[?'1']"),
];

/// A call with more combinations of kinds than this is not tried.
const MAX_TRIALS: usize = 200;

static SAMPLES: LazyLock<Vec<IdedExpr>> = LazyLock::new(|| {
    let compile = |(_, sample): (_, &str)| ENVIRONMENT.compile(sample).expect("a valid sample").expression().clone();
    KINDS.map(compile).into()
});

impl Kinds {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const BOOL: Self = Self(1);
    pub(crate) const INT: Self = Self(1 << 1);
    pub(crate) const UINT: Self = Self(1 << 2);
    pub(crate) const DOUBLE: Self = Self(1 << 3);
    pub(crate) const STRING: Self = Self(1 << 4);
    pub(crate) const LIST: Self = Self(1 << 5);
    pub(crate) const MAP: Self = Self(1 << 6);
    pub(crate) const NULL: Self = Self(1 << 7);
    pub(crate) const BYTES: Self = Self(1 << 8);
    pub(crate) const TIMESTAMP: Self = Self(1 << 9);
    pub(crate) const DURATION: Self = Self(1 << 10);
    pub(crate) const OPTIONAL: Self = Self(1 << 11);
    pub(crate) const NUMBER: Self = Self(Self::INT.0 | Self::UINT.0 | Self::DOUBLE.0);
    /// Whatever JSON can hold.
    pub(crate) const JSON: Self = Self((1 << 8) - 1);
    pub(crate) const ANY: Self = Self((1 << KINDS.len()) - 1);

    /// The kinds of a value that has this JSON Schema `type`.
    pub(crate) fn of_schema_type(name: &str) -> Self {
        match name {
            "boolean" => Self::BOOL,
            "integer" => Self::INT,
            "number" => Self::INT | Self::DOUBLE,
            "string" => Self::STRING,
            "array" => Self::LIST,
            "object" => Self::MAP,
            "null" => Self::NULL,
            _ => Self::JSON,
        }
    }

    pub(crate) fn of_json(value: &serde_json::Value) -> Self {
        match value {
            serde_json::Value::Null => Self::NULL,
            serde_json::Value::Bool(_) => Self::BOOL,
            serde_json::Value::Number(number) if number.is_f64() => Self::DOUBLE,
            serde_json::Value::Number(_) => Self::INT,
            serde_json::Value::String(_) => Self::STRING,
            serde_json::Value::Array(_) => Self::LIST,
            serde_json::Value::Object(_) => Self::MAP,
        }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether a value of these kinds can equal one of the `other`. Numbers of all kinds can.
    pub(crate) fn may_equal(self, other: Self) -> bool {
        self.overlaps(other) || self.overlaps(Self::NUMBER) && other.overlaps(Self::NUMBER)
    }

    /// What `call` can give for operands of these kinds, of which its target is the first. `None` if it takes none of
    /// them.
    pub(crate) fn of_call(call: &CallExpr, operands: &[Self]) -> Option<Self> {
        type Signature = (String, bool, Vec<Kinds>);
        static RESULTS: LazyLock<BoundedMap<Signature, Option<Kinds>>> = LazyLock::new(|| bounded_map(1024));
        let signature = (call.func_name.clone(), call.target.is_some(), operands.to_vec());
        *RESULTS.lock().get_or_insert(signature, || Self::try_all(call, operands))
    }

    fn try_all(call: &CallExpr, operands: &[Self]) -> Option<Self> {
        let mut combinations = vec![Vec::new()];
        for kinds in operands {
            let extend = |start: Vec<usize>| kinds.indexes().map(move |index| [&start[..], &[index]].concat());
            combinations = combinations.into_iter().flat_map(extend).collect();
            if combinations.len() > MAX_TRIALS {
                return Some(Self::ANY);
            }
        }
        combinations.iter().filter_map(|combination| try_call(call, combination)).reduce(Self::bitor)
    }

    fn indexes(self) -> impl Iterator<Item = usize> {
        (0..KINDS.len()).filter(move |index| self.0 & 1 << index != 0)
    }
}

/// `None` if the function does not take operands of these kinds.
fn try_call(call: &CallExpr, kinds: &[usize]) -> Option<Kinds> {
    let mut samples = kinds.iter().map(|index| SAMPLES[*index].clone());
    let target = call.target.as_ref().and_then(|_| samples.next()).map(Box::new);
    let trial = CallExpr { func_name: call.func_name.clone(), target, args: samples.collect() };
    match ROOT_CONTEXT.resolve(&IdedExpr { id: 0, expr: Expr::Call(trial) }) {
        Ok(Value::Bool(_)) => Some(Kinds::BOOL),
        Ok(Value::Int(_)) => Some(Kinds::INT),
        Ok(Value::UInt(_)) => Some(Kinds::UINT),
        Ok(Value::Float(_)) => Some(Kinds::DOUBLE),
        Ok(Value::String(_)) => Some(Kinds::STRING),
        Ok(Value::List(_)) => Some(Kinds::LIST),
        Ok(Value::Timestamp(_)) => Some(Kinds::TIMESTAMP),
        Ok(Value::Duration(_)) => Some(Kinds::DURATION),
        Err(
            ExecutionError::NoSuchOverload(_)
            | ExecutionError::UnsupportedBinaryOperator(..)
            | ExecutionError::ValuesNotComparable(..)
            | ExecutionError::UnexpectedType { .. }
            | ExecutionError::UnsupportedTargetType { .. }
            | ExecutionError::InvalidArgumentCount { .. },
        ) => None,
        // Any other error is about the sample's value, such as a text that is no date.
        Ok(_) | Err(_) => Some(match call.func_name.as_str() {
            "timestamp" => Kinds::TIMESTAMP,
            "duration" => Kinds::DURATION,
            _ => Kinds::ANY,
        }),
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Self> for Kinds {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        all.into_iter().fold(Self::NONE, Self::bitor)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 & Self::JSON.0 == Self::JSON.0 {
            return f.write_str("any value");
        }
        let mut names: Vec<_> = self.indexes().map(|index| KINDS[index].0).collect();
        names.dedup();
        f.write_str(&names.join(" or "))
    }
}
