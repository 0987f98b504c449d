//! Arithmetic on any JSON number.
//!
//! CEL refuses to mix whole numbers and fractions, but a caller chooses which of them an argument is. So where the two
//! meet, both count as fractions. Two whole numbers keep CEL's meaning, by which a division drops the remainder.

use std::ops::{Add, Div, Mul, Rem, Sub};

use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use cel::{ExecutionError, IdedExpr, Value};

#[derive(Clone, Copy)]
pub(super) struct Operator {
    pub written: &'static str,
    /// The function that takes its place.
    pub function: &'static str,
    standard: fn(Value, Value) -> Result<Value, ExecutionError>,
    on_fractions: fn(f64, f64) -> f64,
}

pub(super) const OPERATORS: [Operator; 5] = [
    Operator { written: operators::ADD, function: "@add", standard: Value::add, on_fractions: f64::add },
    Operator { written: operators::SUBSTRACT, function: "@subtract", standard: Value::sub, on_fractions: f64::sub },
    Operator { written: operators::MULTIPLY, function: "@multiply", standard: Value::mul, on_fractions: f64::mul },
    Operator { written: operators::DIVIDE, function: "@divide", standard: Value::div, on_fractions: f64::div },
    Operator { written: operators::MODULO, function: "@remainder", standard: Value::rem, on_fractions: f64::rem },
];

/// Replaces an arithmetic operator, unless it is sure to work on something else. The library builds the result of `map`
/// and `filter` in linear time only if it finds its own `+` there.
pub(super) fn rewrite(call: &mut CallExpr) {
    if let Some(operator) = OPERATORS.iter().find(|operator| operator.written == call.func_name)
        && call.args.iter().all(may_be_number)
    {
        operator.function.clone_into(&mut call.func_name);
    }
}

fn may_be_number(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Literal(literal) => {
            matches!(literal, LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_))
        }
        Expr::List(_) | Expr::Map(_) => false,
        Expr::Call(call) if call.func_name == operators::ADD => call.args.iter().all(may_be_number),
        Expr::Call(call) => !["bytes", "string", "timestamp", "duration"].contains(&call.func_name.as_str()),
        _ => true,
    }
}

impl Operator {
    pub(super) fn apply(self, left: Value, right: Value) -> Result<Value, ExecutionError> {
        let fractions = as_fraction(&left).zip(as_fraction(&right));
        let error = match (self.standard)(left, right) {
            Err(error @ (ExecutionError::UnsupportedBinaryOperator(..) | ExecutionError::Overflow(..))) => error,
            result => return result,
        };
        let result = fractions.map(|(left, right)| (self.on_fractions)(left, right));
        result.filter(|result| result.is_finite()).map(Value::Float).ok_or(error)
    }
}

fn as_fraction(value: &Value) -> Option<f64> {
    match value {
        Value::Int(number) => Some(*number as f64),
        Value::UInt(number) => Some(*number as f64),
        Value::Float(number) => Some(*number),
        _ => None,
    }
}
