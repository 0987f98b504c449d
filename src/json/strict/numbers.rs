//! Numbers as they are written. A tree holds each fraction as a 64-bit float, which forgets its spelling and
//! sometimes its last digits.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::value::RawValue;
use serde_json::{Number, Value};

/// Matches each string and each number of a valid JSON text.
pub(crate) static SCALARS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#).expect("a valid regex"));

/// A number as an integer, if it is one: `1`, `1.0` and `1e0` alike.
pub(crate) fn integer(number: &Number) -> Option<i128> {
    let is_whole = |float: &f64| float.fract() == 0.0 && float.abs() < 2f64.powi(64);
    number.as_i128().or_else(|| number.as_f64().filter(is_whole).map(|float| float as i128))
}

/// Whether `text` has an integer beyond 64 bits, other than one that is just how JavaScript prints a float.
pub(super) fn has_oversized_integer(text: &str) -> bool {
    number_literals(text).any(|literal| {
        literal.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
            && literal.parse::<i64>().is_err()
            && literal.parse::<u64>().is_err()
            && literal.parse::<f64>().is_ok_and(|float| float.to_string() != literal)
    })
}

/// The JSON pointer of the first number that `text` gives more precisely than `tree`, which was parsed from it.
pub(crate) fn find_inexact(tree: &Value, text: &[u8]) -> Option<String> {
    if !has_float(tree) {
        return None;
    }
    let text = String::from_utf8_lossy(text);
    first_inexact(tree, &mut number_literals(&text))
}

/// Writes `tree`, which was parsed from `source` and then edited. A number that is still the same is written with the
/// digits that it has there, also if `source` has it inside a string that was since converted.
pub(crate) fn write_keeping_digits(out: &mut Vec<u8>, tree: &Value, source: &[u8]) {
    if !has_float(tree) {
        return write_plain(out, tree);
    }
    if let Ok(unquoted) = serde_json::from_slice::<String>(source) {
        return write_keeping_digits(out, tree, unquoted.as_bytes());
    }
    match tree {
        Value::Number(number) if serde_json::from_slice::<Number>(source).is_ok_and(|written| written == *number) => {
            out.extend_from_slice(source.trim_ascii());
        }
        Value::Array(items) => {
            let sources: Vec<&RawValue> = serde_json::from_slice(source).unwrap_or_default();
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_keeping_digits(out, item, raw_bytes(sources.get(index).copied()));
            }
            out.push(b']');
        }
        Value::Object(members) => {
            let sources: HashMap<String, &RawValue> = serde_json::from_slice(source).unwrap_or_default();
            out.push(b'{');
            for (index, (key, member)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_plain(out, key);
                out.push(b':');
                write_keeping_digits(out, member, raw_bytes(sources.get(key).copied()));
            }
            out.push(b'}');
        }
        _ => write_plain(out, tree),
    }
}

fn raw_bytes(raw: Option<&RawValue>) -> &[u8] {
    raw.map_or(b"", |raw| raw.get().as_bytes())
}

fn write_plain(out: &mut Vec<u8>, value: &impl serde::Serialize) {
    serde_json::to_writer(out, value).expect("JSON can be written to memory");
}

/// An integer of up to 64 bits has one spelling and is held exactly, so only floats need care.
fn has_float(tree: &Value) -> bool {
    match tree {
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(members) => members.values().any(has_float),
        scalar => scalar.is_f64(),
    }
}

fn number_literals(text: &str) -> impl Iterator<Item = &str> {
    SCALARS.find_iter(text).map(|scalar| scalar.as_str()).filter(|scalar| !scalar.starts_with('"'))
}

/// `literals` are the tree's numbers as they are written, in the tree's order.
fn first_inexact<'a>(tree: &Value, literals: &mut impl Iterator<Item = &'a str>) -> Option<String> {
    match tree {
        Value::Number(number) => (!literals.next().is_some_and(|literal| is_exact(number, literal))).then(String::new),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| Some(format!("/{index}{}", first_inexact(item, literals)?))),
        Value::Object(members) => members.iter().find_map(|(key, member)| {
            let below = first_inexact(member, literals)?;
            Some(format!("/{}{below}", key.replace('~', "~0").replace('/', "~1")))
        }),
        _ => None,
    }
}

/// Whether `literal` is a faithful way to print `number`: in the fewest digits, or correctly rounded to more.
fn is_exact(number: &Number, literal: &str) -> bool {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else { return true };
    let digits = significant_digits(literal);
    // Conditions take a whole float for that very integer, so every one of its digits counts.
    if let Some(whole) = integer(number) {
        return digits == significant_digits(&whole.to_string());
    }
    let rounded = || format!("{float:.*e}", digits.len().saturating_sub(1).min(800));
    digits == significant_digits(&format!("{float:e}")) || digits == significant_digits(&rounded())
}

/// The digits of a literal without its sign, point, exponent, and leading and trailing zeros.
fn significant_digits(literal: &str) -> String {
    let mantissa = literal.split(['e', 'E']).next().unwrap_or_default();
    let digits: String = mantissa.chars().filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').to_owned()
}
