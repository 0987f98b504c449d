//! Durations, sizes and times, which files write as strings, and the file version.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

/// A length of time such as `500ms`, `10s` or `24h`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct HumanDuration(pub Duration);

/// A size such as `64MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ByteCount(pub usize);

/// An RFC 3339 time, or a date, which means its first moment in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Time(pub chrono::DateTime<chrono::FixedOffset>);

/// The `version` of a file. There is one so far.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Version(#[expect(dead_code, reason = "the shape check validates it")] u8);

impl HumanDuration {
    pub(crate) const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for HumanDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // This limit keeps every sum of a time and a duration far from overflow, in Rust and in Lua.
        const TEN_YEARS: Duration = Duration::from_secs(3660 * 24 * 3600);
        match humantime::parse_duration(&text) {
            Ok(duration) if duration <= TEN_YEARS => Ok(Self(duration)),
            _ => Err("must be a length of time such as 500ms, 10s, 5m, 24h or 7d, at most 10 years".to_owned()),
        }
    }
}

impl TryFrom<String> for ByteCount {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let size = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
        size.map(Self).ok_or_else(|| "must be a size such as 512KiB or 64MiB".to_owned())
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = if text.len() == "2026-01-31".len() { text + "T00:00:00Z" } else { text };
        let time = chrono::DateTime::parse_from_rfc3339(&text);
        time.map(Self).map_err(|_| "must be a time such as 2026-01-31T09:00:00Z, or a date".to_owned())
    }
}

/// Why `text` is invalid for the JSON Schema `format`. `None` if it is valid, or the format is not in [`FORMATS`].
pub(super) fn format_error(format: &str, text: &str) -> Option<String> {
    match format {
        "time-span" => HumanDuration::try_from(text.to_owned()).err(),
        "byte-size" => ByteCount::try_from(text.to_owned()).err(),
        "time-or-date" => Time::try_from(text.to_owned()).err(),
        _ => None,
    }
}

pub(super) const FORMATS: [&str; 3] = ["time-span", "byte-size", "time-or-date"];

macro_rules! schema {
    ($type:ident, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

schema!(HumanDuration, { "type": "string", "format": "time-span" });
schema!(ByteCount, { "type": "string", "format": "byte-size" });
schema!(Time, { "type": "string", "format": "time-or-date" });
schema!(Version, { "const": 1 });
