//! Converts the result of an expression to JSON, for the arguments of a lookup.

use cel::Value as Cel;
use cel::objects::Key;
use chrono::SecondsFormat;
use serde_json::{Number, Value};

/// A timestamp becomes RFC 3339 text in UTC.
pub(super) fn to_json(value: &Cel) -> Result<Value, String> {
    Ok(match value {
        Cel::Null => Value::Null,
        Cel::Bool(flag) => (*flag).into(),
        Cel::Int(number) => (*number).into(),
        Cel::UInt(number) => (*number).into(),
        Cel::Float(number) => Number::from_f64(*number).ok_or("the result is not a finite number")?.into(),
        Cel::String(text) => text.as_str().into(),
        Cel::Timestamp(time) => time.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true).into(),
        Cel::List(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        Cel::Map(members) => {
            let member = |(key, value): (&Key, &Cel)| match key {
                Key::String(name) => Ok((name.to_string(), to_json(value)?)),
                _ => Err("the result has a key that is not a string".to_owned()),
            };
            Value::Object(members.map.iter().map(member).collect::<Result<_, _>>()?)
        }
        other => return Err(format!("the result is of type {}, which JSON does not have", other.type_of())),
    })
}
